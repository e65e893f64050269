//! What a process holds while it works on an image: a scratch directory, and a claim on the work.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandstep_sandbox::remove_tree;

use super::files::{if_present, open_or_create, paths_in, try_lock};
use super::layout::{Locked, Store};
use crate::digest::Digest;

/// A directory on the store's disk. Dropping it deletes it, which blocks.
pub struct Scratch {
    path: PathBuf,
    /// Its lock tells other processes that the directory is no leftover.
    _locked: File,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns `None` if the directory is gone, or a living process holds it.
    fn take(path: PathBuf) -> io::Result<Option<Self>> {
        let Some(directory) = if_present(File::open(&path))? else { return Ok(None) };
        if !try_lock(&directory)? {
            return Ok(None);
        }
        Ok(Some(Self { path, _locked: directory }))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove an image's files");
        }
    }
}

/// The right to fetch one image. Other processes wait for it, and then find the image there.
pub struct Claim {
    path: PathBuf,
    _locked: File,
}

impl Claim {
    fn take(path: PathBuf) -> io::Result<Option<Self>> {
        let file = open_or_create(&path)?;
        // The last holder may have removed the file between the opening and the locking.
        if !try_lock(&file)? || file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        Ok(Some(Self { path, _locked: file }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Store {
    /// Makes a scratch directory. `owner` starts its name, for an operator who finds it.
    pub fn new_scratch(&self, owner: &str) -> io::Result<Scratch> {
        self.new_scratch_under(&self.lock()?, owner)
    }

    /// The store's lock keeps others from taking the directory before it has its own lock.
    pub(super) fn new_scratch_under(&self, _: &Locked, owner: &str) -> io::Result<Scratch> {
        let prefix = format!("{owner}-");
        let path = tempfile::Builder::new().prefix(&prefix).tempdir_in(self.scratch())?.keep();
        Scratch::take(path)?.ok_or_else(|| io::Error::other("a new scratch directory was taken"))
    }

    /// Returns `None` while someone else holds the claim on this piece of `work`.
    pub fn try_claim(&self, work: Digest) -> io::Result<Option<Claim>> {
        Claim::take(self.claims().join(work.hex()))
    }

    /// Removes the claims of dead processes, and returns their scratch directories.
    pub(super) fn take_abandoned(&self, _: &Locked) -> io::Result<Vec<Scratch>> {
        for path in paths_in(&self.claims())? {
            drop(Claim::take(path)?);
        }
        let mut abandoned = Vec::new();
        for path in paths_in(&self.scratch())? {
            abandoned.extend(Scratch::take(path)?);
        }
        Ok(abandoned)
    }
}
