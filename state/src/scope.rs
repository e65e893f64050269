//! The set of teams whose jobs and caches a caller may see.
//!
//! The runner works it out from the policy and the caller's uid and groups. Every lookup and list
//! takes one, and treats whatever lies outside it as if it did not exist.

use std::collections::BTreeSet;

/// A set of teams, by name.
#[derive(Clone)]
pub enum Scope {
    /// Only these teams.
    Only(BTreeSet<String>),
    /// Every team but these. That includes teams that are no longer in the policy.
    AllBut(BTreeSet<String>),
}

impl Scope {
    /// Every team.
    pub fn everything() -> Self {
        Self::AllBut(BTreeSet::new())
    }

    /// Whether `team` is in the set.
    pub fn includes(&self, team: &str) -> bool {
        match self {
            Self::Only(included) => included.contains(team),
            Self::AllBut(excluded) => !excluded.contains(team),
        }
    }
}
