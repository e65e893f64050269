//! The commits that a step sees: its tip, and [`HISTORY_DEPTH`] generations in all.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;

use git2::{Odb, Oid};

use crate::error::CheckoutError;
use crate::limits::HISTORY_DEPTH;
use crate::objects::Commit;

#[derive(Default)]
pub(crate) struct History {
    /// Each commit, and how many generations it is behind the tip.
    commits: HashMap<Oid, i32>,
    /// The commits whose parents are left out. They become the checkout's `.git/shallow`.
    pub(crate) boundary: Vec<Oid>,
}

impl History {
    /// Walks back from `tip`.
    ///
    /// The mirror's own `shallow` file cannot be used for this. All branches share it, so it can
    /// lie further back than this branch's boundary, or cut across this branch's history.
    pub(super) fn walk(odb: &Odb<'_>, tip: Oid) -> Result<Self, CheckoutError> {
        let mut commits = HashMap::from([(tip, 0)]);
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
                    if let Entry::Vacant(unseen) = commits.entry(parent) {
                        unseen.insert(depth);
                        generation.push(parent);
                    }
                }
            }
        }
        Ok(Self { commits, boundary })
    }

    pub(crate) fn contains(&self, commit: Oid) -> bool {
        self.commits.contains_key(&commit)
    }

    /// How many generations `commit` is behind the tip. `None` if it is not in this history.
    pub(crate) fn distance(&self, commit: Oid) -> Option<i32> {
        self.commits.get(&commit).copied()
    }

    pub(crate) fn commits(&self) -> impl Iterator<Item = Oid> {
        self.commits.keys().copied()
    }
}
