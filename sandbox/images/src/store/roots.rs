//! The unpacked images, their records, and the leases that keep them while sandboxes use them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{if_present, read_json, sync_parent, try_lock};
use super::layout::{Locked, Store};
use super::scratch::Scratch;
use crate::digest::Digest;

/// What the store knows about an unpacked image. The file's time is that of the image's last use.
#[derive(Deserialize, Serialize)]
pub struct Record {
    /// What the image counts for against the store's limit.
    pub bytes: u64,
    /// The image's `ENV`, `CMD` and the like, as its configuration has them.
    pub settings: Value,
}

/// Keeps an image's root file system in the store for as long as it lives.
#[derive(Debug)]
pub struct RootLease {
    name: String,
    _locked_record: File,
}

impl RootLease {
    /// The root's name within [`crate::Images::roots_directory`]: 64 hexadecimal digits.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Store {
    pub(super) fn record_path(&self, id: Digest) -> PathBuf {
        self.records().join(id.hex())
    }

    pub fn record(&self, id: Digest) -> io::Result<Option<Record>> {
        read_json(&self.record_path(id))
    }

    /// Counts as a use of the image. Returns `None` if the store does not have it.
    pub fn lease(&self, id: Digest) -> io::Result<Option<RootLease>> {
        let Some(record) = if_present(File::open(self.record_path(id)))? else { return Ok(None) };
        // An exclusive lock is held only for an instant, in which the record may be removed.
        record.lock_shared()?;
        if record.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        // The time only orders evictions, so a step does not fail for it.
        let _ = record.set_modified(SystemTime::now());
        Ok(Some(RootLease { name: id.hex(), _locked_record: record }))
    }

    /// Moves `files`, which must be on disk already, into the store as the root of `id`.
    pub(super) fn add_root(
        &self,
        locked: &Locked,
        id: Digest,
        files: &Path,
        record: &Record,
    ) -> io::Result<()> {
        let root = self.roots().join(id.hex());
        fs::rename(files, &root)?;
        sync_parent(&root)?;
        locked.write_json(&self.record_path(id), record)
    }

    /// Moves a root to `trash`, unless it is in use. Returns whether it did.
    pub(super) fn remove_root(&self, _: &Locked, id: Digest, trash: &Scratch) -> io::Result<bool> {
        let path = self.record_path(id);
        let record = File::open(&path)?;
        if !try_lock(&record)? {
            return Ok(false);
        }
        fs::remove_file(&path)?;
        drop(record);
        sync_parent(&path)?;
        if_present(fs::rename(self.roots().join(id.hex()), trash.path().join(id.hex())))?;
        Ok(true)
    }
}
