//! Which of a step's changes its request wants committed, and the list of those that it does not.

use std::collections::BTreeSet;

use sandstep_policy::PathGlob;

use crate::limits::MAX_NAMED_UNSELECTED_PATHS;

/// A request's `paths` and `trackedOnly`. The default selects every change.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// If set, a path must match one of these.
    pub globs: Option<Vec<PathGlob>>,
    /// Whether a path must have been checked out.
    pub tracked_only: bool,
    /// Paths that are left out in any case. Bytes that are not UTF-8 are replaced in them.
    pub except: BTreeSet<String>,
}

/// The changed paths that a [`Selection`] left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unselected {
    /// The first of them in sorted order. Bytes that are not UTF-8 are replaced.
    pub named: BTreeSet<String>,
    /// How many there are in all.
    pub count: usize,
}

impl Selection {
    pub(super) fn selects(&self, path: &[u8], is_tracked: bool) -> bool {
        let matches = |globs: &Vec<PathGlob>| globs.iter().any(|glob| glob.matches(path));
        let is_excepted = self.except.contains(&*String::from_utf8_lossy(path));
        !is_excepted
            && (is_tracked || !self.tracked_only)
            && self.globs.as_ref().is_none_or(matches)
    }
}

impl Unselected {
    pub(super) fn add(&mut self, path: &[u8]) {
        self.count += 1;
        self.named.insert(String::from_utf8_lossy(path).into_owned());
        if self.named.len() > MAX_NAMED_UNSELECTED_PATHS {
            self.named.pop_last();
        }
    }
}
