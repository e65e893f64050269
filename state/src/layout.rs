//! The names of the files and directories in a state directory.
//!
//! The runner and the `sandstep` command both find their way through this one list. The names are
//! part of the stored format.

use std::path::{Path, PathBuf};

/// The name of [`Layout::runner_id_file`].
pub(crate) const RUNNER_ID_FILE: &str = "runner-id";

/// The paths in one state directory.
#[derive(Clone)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    /// The layout of the state directory `root`.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// The state directory itself.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The file that holds the runner's id. A runner keeps it locked for as long as it lives.
    pub(crate) fn runner_id_file(&self) -> PathBuf {
        self.root.join(RUNNER_ID_FILE)
    }

    /// The SQLite file of the job records.
    pub fn records(&self) -> PathBuf {
        self.root.join("jobs.sqlite")
    }

    /// The directory of logs, patches and large results.
    pub fn artifacts(&self) -> PathBuf {
        self.root.join("artifacts")
    }

    /// The directory of the audit log.
    pub fn audit(&self) -> PathBuf {
        sandstep_audit::directory(&self.root)
    }

    /// The directory of dependency caches.
    pub fn caches(&self) -> PathBuf {
        self.root.join("caches")
    }

    /// The directory of git mirrors.
    pub fn git(&self) -> PathBuf {
        self.root.join("git")
    }
}
