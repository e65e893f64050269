//! `push_branches` and `protected_paths`, which both a team and a connection can have.
//!
//! A push must pass the rules of both. So a connection can narrow what its team may do, and never
//! widen it.

use std::fmt;

use crate::branch::Branch;
use crate::error::PolicyError;
use crate::patterns::{Pattern, written_forms};
use crate::quote::{excerpt, quote_list};
use crate::source::{Source, Text};

/// Where commits may go, and which paths they may not change. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PushRules {
    pub(crate) protected_paths: Vec<Pattern>,
    /// `None` allows every branch, and an empty list allows none.
    pub(crate) push_branches: Option<Vec<Pattern>>,
}

/// Whose rules they are, for a refusal's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RuleOwner {
    Team(String),
    Connection(String),
}

/// A branch is outside `push_branches`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{owner} may not push to branch {branch:?}; use one that matches push_branches: {}",
    quote_list(allowed)
)]
pub struct PushRefusal {
    owner: RuleOwner,
    branch: String,
    allowed: Vec<String>,
}

/// A change touches one of the `protected_paths`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "path {path:?} is protected for {owner} by protected_paths entry {pattern:?}; \
     leave it unchanged, or have a person apply the change"
)]
pub struct PathRefusal {
    owner: RuleOwner,
    path: String,
    pattern: String,
}

impl fmt::Display for RuleOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Team(name) => write!(f, "team {name:?}"),
            Self::Connection(name) => write!(f, "connection {name:?}"),
        }
    }
}

impl PushRules {
    pub(crate) fn read(
        source: &Source,
        protected_paths: &[Text],
        push_branches: Option<&[Text]>,
    ) -> Result<Self, PolicyError> {
        let protected_paths = source.parse_each(protected_paths, Pattern::path)?;
        let push_branches = match push_branches {
            Some(patterns) => Some(source.parse_each(patterns, Pattern::branch)?),
            None => None,
        };
        Ok(Self { protected_paths, push_branches })
    }

    /// The entries of `protected_paths`, as they are written.
    pub fn protected_paths(&self) -> Vec<String> {
        written_forms(&self.protected_paths)
    }

    /// The entries of `push_branches`, as they are written. `None` allows every branch.
    pub fn push_branches(&self) -> Option<Vec<String>> {
        self.push_branches.as_deref().map(written_forms)
    }

    pub(crate) fn admit_push(
        &self,
        branch: &Branch,
        owner: impl FnOnce() -> RuleOwner,
    ) -> Result<(), PushRefusal> {
        let Some(allowed) = &self.push_branches else { return Ok(()) };
        if allowed.iter().any(|pattern| pattern.matches(branch.as_str().as_bytes())) {
            return Ok(());
        }
        let allowed = written_forms(allowed);
        Err(PushRefusal { owner: owner(), branch: branch.to_string(), allowed })
    }

    pub(crate) fn admit_path(
        &self,
        path: &[u8],
        owner: impl FnOnce() -> RuleOwner,
    ) -> Result<(), PathRefusal> {
        let Some(pattern) = self.protected_paths.iter().find(|pattern| pattern.matches(path))
        else {
            return Ok(());
        };
        Err(PathRefusal {
            owner: owner(),
            path: excerpt(&String::from_utf8_lossy(path)),
            pattern: excerpt(pattern.written()),
        })
    }
}
