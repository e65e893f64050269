//! Directories that are removed when their owner is dropped.

use std::fs::DirBuilder;
use std::io;
use std::path::{Path, PathBuf};

use crate::remove_tree;

/// A new directory with a random name. What a crash leaves behind, the next start clears.
pub(crate) struct ScratchDir(PathBuf);

impl ScratchDir {
    pub(crate) fn new(parent: &Path) -> io::Result<Self> {
        let path = parent.join(random_name());
        DirBuilder::new().create(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        discard(std::mem::take(&mut self.0));
    }
}

pub(crate) fn random_name() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Removes a tree without holding up an async task.
pub(crate) fn discard(path: PathBuf) {
    let remove = move || {
        if let Err(error) = remove_tree(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot remove a directory");
        }
    };
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(remove)),
        Err(_) => remove(),
    }
}
