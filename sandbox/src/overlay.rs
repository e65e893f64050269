//! A checkout that is an overlay: shared read-only layers, under a directory of the step's own.
//!
//! Whatever the step creates, changes or deletes in the checkout leaves an entry in the upper
//! directory. So that directory is the list of candidates for a commit.

use std::any::Any;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The shared, read-only part of an overlay.
pub struct LowerLayers {
    /// Names of directories in the backend's directory of layers, with the topmost first.
    pub names: Vec<String>,
    /// No less than the disk space that the files would take as a plain directory.
    pub disk_bytes: u64,
    /// Keeps the directories from being removed. The sandbox holds it for as long as it exists.
    pub lease: Arc<dyn Any + Send + Sync>,
}

/// A mounted overlay. Everything in it is hostile.
pub struct Overlay {
    merged: OwnedFd,
    upper: PathBuf,
    /// This comes after `merged`, so that the layers outlast the mount.
    lower: LowerLayers,
}

impl Overlay {
    pub(crate) fn new(merged: OwnedFd, upper: PathBuf, lower: LowerLayers) -> Self {
        Self { merged, upper, lower }
    }

    /// See [`LowerLayers::disk_bytes`].
    pub(crate) fn lower_bytes(&self) -> u64 {
        self.lower.disk_bytes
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
    pub fn without_a_sandbox(merged: OwnedFd, upper: PathBuf, lower: LowerLayers) -> Self {
        Self::new(merged, upper, lower)
    }
}
