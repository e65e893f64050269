//! What a step was given, to compare with what it leaves behind.
//!
//! The manifest stays in the runner's memory, so the step cannot alter it, as it could the index in
//! its `.git`.

use std::collections::HashSet;
use std::sync::Arc;

use super::listing::Listing;
use super::stamp::{FileTime, Stamp};

/// The file system's clock advances only every few milliseconds. This is 10 ms.
const CLOCK_TICK: FileTime = 10_000_000;

pub(crate) struct Manifest {
    pub(crate) root: Arc<Listing>,
    /// The file system's clock just before the step got the files.
    pub(super) handed_over_at: FileTime,
    /// The paths whose entries `relist` has replaced, with the directories above them. No first pass
    /// can rule them out.
    pub(crate) relisted: HashSet<Vec<u8>>,
    /// The stamps are those of another checkout of the same commit.
    pub(super) is_of_other_files: bool,
}

impl Manifest {
    pub(super) fn new(root: Arc<Listing>, handed_over_at: FileTime) -> Self {
        Self { root, handed_over_at, relisted: HashSet::new(), is_of_other_files: false }
    }

    /// The same listing, for the files of another checkout of the same commit.
    pub(crate) fn for_other_files(&self) -> Self {
        Self {
            root: self.root.clone(),
            relisted: self.relisted.clone(),
            is_of_other_files: true,
            ..*self
        }
    }

    /// Whether a file whose stamp is not `as_written` must have been written again since.
    pub(crate) fn knows_stamp(&self, as_written: Stamp) -> bool {
        !self.is_of_other_files && !as_written.is_unknown()
    }

    /// Whether two stamps are enough to prove that a file, or the list of names in a directory, is
    /// still as it was written. If they are not, it has to be read.
    pub(crate) fn proves_unchanged(&self, as_written: Stamp, now: Stamp) -> bool {
        // A step's edit in the same tick of the clock as the runner's write leaves the same ctime.
        let step_came_later = as_written.ctime.saturating_add(CLOCK_TICK) < self.handed_over_at;
        now == as_written && step_came_later
    }
}
