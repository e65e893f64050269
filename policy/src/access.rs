//! Who may act for a team, and which secrets its steps can be given.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{PolicyError, Problem, excerpt};
use crate::source::{Source, Text};

/// The users and groups that a team is limited to. With neither, nobody can call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Callers {
    /// A caller that has one of these uids is let in.
    pub uids: Vec<u32>,
    /// So is one that is in any of these groups.
    pub gids: Vec<u32>,
}

impl Callers {
    /// `None`, when neither key is written, is everyone who can open the socket.
    pub(crate) fn read(uids: &Option<Vec<u32>>, gids: &Option<Vec<u32>>) -> Option<Self> {
        let list = |ids: &Option<Vec<u32>>| ids.clone().unwrap_or_default();
        (uids.is_some() || gids.is_some()).then(|| Self { uids: list(uids), gids: list(gids) })
    }

    pub(crate) fn include(&self, uid: u32, groups: &[u32]) -> bool {
        self.uids.contains(&uid) || groups.iter().any(|gid| self.gids.contains(gid))
    }
}

/// A caller is not one of a team's. The message does not name the team.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "uid {0} may not act for this connection's team; add it, or one of its groups, to the team's \
     caller_uids or caller_gids"
)]
pub struct CallerRefusal(pub(crate) u32);

/// A step named a secret that its team does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("team {team:?} has no secret {name:?}; add it to the team's secrets in the policy")]
pub struct SecretRefusal {
    pub(crate) team: String,
    pub(crate) name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ file = \"PATH\" }")]
pub(crate) struct SecretTable {
    file: Text,
}

pub(crate) fn read_secrets(
    source: &Source,
    table: &BTreeMap<Text, SecretTable>,
) -> Result<BTreeMap<String, PathBuf>, PolicyError> {
    let mut secrets = BTreeMap::new();
    for (key, secret) in table {
        let name = source.value(key, parse_variable)?;
        if secrets.insert(name.clone(), source.path(&secret.file)?).is_some() {
            return Err(source.error(key, Problem::Repeated(name)));
        }
    }
    Ok(secrets)
}

fn parse_variable(text: &str) -> Result<String, Problem> {
    let valid = (1..=128).contains(&text.len())
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if valid { Ok(text.to_owned()) } else { Err(Problem::SecretName(excerpt(text))) }
}
