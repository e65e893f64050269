//! The commits that a step sees: its tip, and [`HISTORY_DEPTH`] generations in all.

use std::collections::HashSet;
use std::mem;

use git2::{Odb, Oid};

use crate::error::CheckoutError;
use crate::limits::HISTORY_DEPTH;
use crate::objects::Commit;

#[derive(Default)]
pub(crate) struct History {
    commits: HashSet<Oid>,
    /// The commits whose parents are left out. They become the checkout's `.git/shallow`.
    pub(crate) boundary: Vec<Oid>,
}

impl History {
    /// Walks back from `tip`.
    ///
    /// The mirror's own `shallow` file cannot be used for this. All branches share it, so it can
    /// lie further back than this branch's boundary, or cut across this branch's history.
    pub(super) fn walk(odb: &Odb<'_>, tip: Oid) -> Result<Self, CheckoutError> {
        let mut commits = HashSet::from([tip]);
        let mut boundary = Vec::new();
        let mut generation = vec![tip];
        for depth in 1..=HISTORY_DEPTH {
            for commit in mem::take(&mut generation) {
                let parents = Commit::read(odb, commit)?.parents;
                let is_left_out = |parent: &Oid| depth == HISTORY_DEPTH || !odb.exists(*parent);
                if parents.iter().any(is_left_out) {
                    boundary.push(commit);
                    continue;
                }
                for parent in parents {
                    if commits.insert(parent) {
                        generation.push(parent);
                    }
                }
            }
        }
        Ok(Self { commits, boundary })
    }

    pub(crate) fn contains(&self, commit: Oid) -> bool {
        self.commits.contains(&commit)
    }

    pub(super) fn commits(&self) -> impl Iterator<Item = Oid> {
        self.commits.iter().copied()
    }
}
