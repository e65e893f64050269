//! A commit and its ancestors, to some depth.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;

use git2::{Odb, Oid};

use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::limits::MAX_HISTORY_COMMITS;
use crate::objects::Commit;

#[derive(Clone, Default)]
pub(crate) struct History {
    /// Each commit, and how many generations it is behind the tip.
    commits: HashMap<Oid, i32>,
    /// The commits whose parents were not followed.
    pub(crate) boundary: Vec<Oid>,
}

impl History {
    /// Walks back from `tip`, for `depth` generations.
    ///
    /// The mirror's own `shallow` file cannot be used for this. All branches share it, so it can
    /// lie further back than this branch's boundary, or cut across this branch's history.
    pub(super) fn walk(
        odb: &Odb<'_>,
        tip: Oid,
        depth: i32,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        Self::walk_until(odb, tip, depth, cancel, |_| false)
    }

    /// The same, but a commit that `is_last` is only included, and not looked into.
    pub(crate) fn walk_until(
        odb: &Odb<'_>,
        tip: Oid,
        max_depth: i32,
        cancel: &CancelFlag,
        is_last: impl Fn(Oid) -> bool,
    ) -> Result<Self, CheckoutError> {
        let mut commits = HashMap::from([(tip, 0)]);
        let mut boundary = Vec::new();
        let mut generation = vec![tip];
        let mut depth = 0;
        while !generation.is_empty() {
            depth += 1;
            for commit in mem::take(&mut generation).into_iter().filter(|commit| !is_last(*commit))
            {
                cancel.check()?;
                let parents = Commit::read(odb, commit)?.parents;
                let is_left_out = |parent: &Oid| depth == max_depth || !odb.exists(*parent);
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
                if commits.len() > MAX_HISTORY_COMMITS {
                    return Err(CheckoutError::TooLarge {
                        limit: MAX_HISTORY_COMMITS as u64,
                        unit: "commits",
                    });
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
