//! What a stand-in knows of its one repository.

use std::collections::BTreeSet;

use openssl::pkey::{PKey, Private};

pub(super) const REPOSITORY: &str = "acme/app";
pub(super) const TOKEN: &str = "fixture-forge-token-41d7c0";
pub(super) const APP_ID: &str = "4711";
pub(super) const REPOSITORY_ID: u64 = 7;
const FORK_ID: u64 = 8;

/// A pull request, or a merge request, in a stand-in. Its number is its place in the list, from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pull {
    /// The branch with the changes.
    pub head: String,
    /// The branch to merge into.
    pub base: String,
    /// On GitLab, it includes the prefix of a draft.
    pub title: String,
    /// The description.
    pub body: String,
    /// Whether it is a draft.
    pub draft: bool,
    /// The names of its labels.
    pub labels: Vec<String>,
    /// Whether it was closed or merged.
    pub closed: bool,
    /// Whether `head` is in a fork that has the same owner.
    pub from_fork: bool,
    /// The lines that GitLab would have run as quick actions.
    pub quick_actions: Vec<String>,
}

#[derive(Default)]
pub(super) struct State {
    /// The scheme, host and port.
    pub(super) origin: String,
    pub(super) pulls: Vec<Pull>,
    /// The branches that have no commit of their own. All others have one.
    pub(super) empty_branches: BTreeSet<String>,
    /// The key of the GitHub App, once it is installed.
    pub(super) app_key: Option<PKey<Private>>,
    pub(super) app_token_seconds: i64,
    /// When each token of the app ends, in seconds since 1970.
    pub(super) app_token_ends: Vec<i64>,
}

impl Pull {
    pub(super) fn head_repository_id(&self) -> u64 {
        if self.from_fork { FORK_ID } else { REPOSITORY_ID }
    }

    pub(super) fn add_labels<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        for name in names {
            if !self.labels.iter().any(|label| label == name) {
                self.labels.push(name.to_owned());
            }
        }
    }
}

impl State {
    /// The index of the pull request whose number is written as `number`.
    pub(super) fn index_of(&self, number: &str) -> Option<usize> {
        number.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < self.pulls.len())
    }

    /// The index of the open pull request between these branches of the repository itself.
    pub(super) fn open_between(&self, head: &str, base: &str) -> Option<usize> {
        self.pulls.iter().position(|pull| {
            !pull.closed && !pull.from_fork && pull.head == head && pull.base == base
        })
    }
}
