//! Names one copy of a cache, and decides which steps may read it.
//!
//! A step can leave anything in its cache, such as a program that a later step runs. So
//! [`CacheKey::preference_for`] is a security boundary: nothing crosses from one team, connection
//! or repository to another, and nothing that a work branch wrote reaches the base branch.

use sandstep_policy::{AllowedCache, Connection};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The cache that a step names, and the branch that the step runs on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheKey {
    /// The team that the connection belongs to.
    pub team: String,
    /// The connection's name.
    pub connection: String,
    /// The SHA-256 of the connection's URL, so that another repository gets other caches.
    url_digest: String,
    /// The cache's name.
    pub name: String,
    /// The step's branch.
    pub branch: String,
    pub(super) role: BranchRole,
}

/// Whether a branch is its connection's base branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum BranchRole {
    /// The branch that new branches start from.
    Base,
    /// Any other branch.
    Work,
    /// Neither the connection nor the remote names a base branch, so this one could be it.
    Unknown,
}

/// Which branch saved a copy that a step may start from, from the last choice to the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Preference {
    Other,
    Base,
    Own,
}

impl CacheKey {
    /// Makes the key of a step on `branch`. `base_branch` is `None` if it is not known.
    pub fn new(
        connection: &Connection,
        cache: &AllowedCache,
        branch: &str,
        base_branch: Option<&str>,
    ) -> Self {
        let role = match base_branch {
            Some(base_branch) if base_branch == branch => BranchRole::Base,
            Some(_) => BranchRole::Work,
            None => BranchRole::Unknown,
        };
        Self {
            team: connection.team.clone(),
            connection: connection.name.clone(),
            url_digest: hex::encode(Sha256::digest(connection.url.as_str())),
            name: cache.name().to_string(),
            branch: branch.to_owned(),
            role,
        }
    }

    /// The parts that all branches' copies of one cache have in common.
    fn cache_identity(&self) -> [&str; 4] {
        [&self.team, &self.connection, &self.url_digest, &self.name]
    }

    /// The name of the copy's file. No part can hold a newline, so different parts never hash
    /// alike.
    pub(super) fn file_name(&self) -> String {
        let parts = format!("{}\n{}", self.cache_identity().join("\n"), self.branch);
        hex::encode(Sha256::digest(parts))
    }

    /// Ranks the copy that a step with the key `writer` saved, as a start for a step with this key.
    /// Returns `None` if the step must not read that copy.
    pub(super) fn preference_for(&self, writer: &Self) -> Option<Preference> {
        if self.cache_identity() != writer.cache_identity() {
            return None;
        }
        let is_own_branch = self.branch == writer.branch;
        match self.role {
            // A branch that has since become the base must not read what it saved as a work branch.
            BranchRole::Base | BranchRole::Unknown => {
                let is_trusted = is_own_branch && writer.role != BranchRole::Work;
                is_trusted.then_some(Preference::Own)
            }
            BranchRole::Work if is_own_branch => Some(Preference::Own),
            BranchRole::Work if writer.role == BranchRole::Base => Some(Preference::Base),
            BranchRole::Work => Some(Preference::Other),
        }
    }
}
