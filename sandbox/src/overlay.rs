//! A checkout that is an overlay: shared read-only layers, under a directory of the step's own.
//!
//! Whatever the step creates, changes or deletes in the checkout leaves an entry in the upper
//! directory. So that directory is the list of candidates for a commit.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// A mounted overlay. Everything in it is hostile.
pub struct Overlay {
    merged: OwnedFd,
    upper: PathBuf,
}

impl Overlay {
    pub(crate) fn new(merged: OwnedFd, upper: PathBuf) -> Self {
        Self { merged, upper }
    }

    /// The root of the files as the step sees them. It is an `O_PATH` descriptor.
    ///
    /// The overlay is mounted only in the sandbox, so the host has no path to it.
    pub fn merged(&self) -> BorrowedFd<'_> {
        self.merged.as_fd()
    }

    /// The host's path of the upper directory. The step cannot replace any part of this path.
    pub fn upper(&self) -> &Path {
        &self.upper
    }

    /// Stands in for a sandbox's overlay in the tests of crates that read one.
    #[cfg(feature = "test-support")]
    pub fn without_a_sandbox(merged: OwnedFd, upper: PathBuf) -> Self {
        Self::new(merged, upper)
    }
}
