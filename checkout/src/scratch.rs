//! Temporary directories, which are removed when they are dropped.
//!
//! What a crash leaves behind is removed when the runner next starts.

use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use sandstep_sandbox::remove_tree;

use crate::host_paths::random_name;
use crate::task::run_in_background;

/// A new directory with a random name.
pub(crate) struct ScratchDir(PathBuf);

impl ScratchDir {
    pub(crate) fn new(parent: &Path) -> io::Result<Self> {
        let path = parent.join(random_name());
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// The last part of its path: sixteen hexadecimal digits.
    pub(crate) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        remove_in_background(mem::take(&mut self.0));
    }
}

/// Removes a directory and all that is in it, without blocking an async worker.
pub(crate) fn remove_in_background(path: PathBuf) {
    run_in_background(move || {
        if let Err(error) = remove_tree(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot remove a directory");
        }
    });
}
