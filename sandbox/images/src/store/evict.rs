//! Keeps the store within its limit, and clears what dead processes have left in it.
//!
//! Files are only moved to a scratch directory under the store's lock, and are deleted after it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::files::{paths_in, try_lock};
use super::layout::{Locked, Store};
use super::names::{Name, Origin};
use super::roots::{Record, RootLease};
use super::scratch::Scratch;
use crate::digest::Digest;
use crate::error::ImageError;

/// An image in the store, as it was when the store was listed.
pub struct Entry {
    /// Its id.
    pub id: Digest,
    /// The names that stand for it. An image whose tag has moved on may have none.
    pub names: Vec<Name>,
    /// What it counts for against the store's limit.
    pub bytes: u64,
    /// When a step or the pool last asked for it.
    pub last_used: SystemTime,
    /// Whether a sandbox has it as its root.
    pub in_use: bool,
}

impl Entry {
    /// Whether it was loaded from an archive, and so cannot be fetched again.
    pub fn is_loaded(&self) -> bool {
        self.names.iter().any(|name| name.origin == Origin::Loaded)
    }

    /// The empty image is spared, so that a runner can start on a full disk.
    fn may_be_evicted(&self) -> bool {
        !self.in_use && !self.is_loaded() && self.bytes > 0
    }
}

impl Store {
    /// Makes `files` the root of `id`, after evicting what it takes to stay within `limit`.
    pub fn admit(
        &self,
        id: Digest,
        files: &Path,
        record: &Record,
        limit: u64,
    ) -> Result<RootLease, ImageError> {
        let trash = self.new_scratch("evicted")?;
        let locked = self.lock()?;
        self.remove_unrecorded_roots(&locked, &trash)?;
        if !self.record_path(id).try_exists()? {
            let room = limit.saturating_sub(record.bytes);
            let entries = self.entries(&locked)?;
            let kept = entries.iter().filter(|entry| !entry.may_be_evicted());
            // Nothing is evicted for an image that would not fit anyway.
            let fits = kept.map(|entry| entry.bytes).sum::<u64>() <= room
                && self.evict_down_to(&locked, room, &entries, &trash)?;
            if !fits && record.bytes > 0 {
                return Err(ImageError::StoreFull(limit));
            }
            self.add_root(&locked, id, files, record)?;
        }
        Ok(self.lease(id)?.ok_or_else(|| io::Error::other("a new record has gone"))?)
    }

    /// Deletes what dead processes have left. It needs no free space to begin with.
    pub fn clear_leftovers(&self) -> io::Result<()> {
        let abandoned = self.take_abandoned(&self.lock()?)?;
        drop(abandoned);
        let trash = self.new_scratch("leftovers")?;
        let locked = self.lock()?;
        self.remove_unrecorded_roots(&locked, &trash)
    }

    /// Evicts images until the store is within `limit`, or none is left that may be evicted.
    pub fn trim(&self, limit: u64) -> io::Result<()> {
        self.clear_leftovers()?;
        let trash = self.new_scratch("evicted")?;
        let locked = self.lock()?;
        self.evict_down_to(&locked, limit, &self.entries(&locked)?, &trash).map(drop)
    }

    /// Returns whether the store now holds no more than `bytes`.
    fn evict_down_to(
        &self,
        locked: &Locked,
        bytes: u64,
        entries: &[Entry],
        trash: &Scratch,
    ) -> io::Result<bool> {
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            if total > bytes && entry.may_be_evicted() && self.remove(locked, entry, trash)? {
                tracing::info!(id = %entry.id, bytes = entry.bytes, "evicted an image");
                total -= entry.bytes;
            }
        }
        Ok(total <= bytes)
    }

    /// Removes an image and its names, unless it is in use. Returns whether it did.
    ///
    /// An engine's names stay, since they keep a registry from answering for an engine that is down.
    pub(super) fn remove(
        &self,
        locked: &Locked,
        entry: &Entry,
        trash: &Scratch,
    ) -> io::Result<bool> {
        if !self.remove_root(locked, entry.id, trash)? {
            return Ok(false);
        }
        for name in entry.names.iter().filter(|name| name.origin != Origin::Engine) {
            self.remove_name(locked, name)?;
        }
        Ok(true)
    }

    /// Lists the images, with the least recently used first.
    pub(super) fn entries(&self, locked: &Locked) -> io::Result<Vec<Entry>> {
        let mut names = self.all_names(locked)?;
        names.sort_by(|a, b| a.name.cmp(&b.name));
        let mut entries = Vec::new();
        for path in paths_in(&self.records())? {
            let Some(id) = id_in(&path) else { continue };
            let Some(record) = self.record(id)? else { continue };
            let file = File::open(&path)?;
            entries.push(Entry {
                id,
                names: names.iter().filter(|name| name.id == id).cloned().collect(),
                bytes: record.bytes,
                last_used: file.metadata()?.modified()?,
                in_use: !try_lock(&file)?,
            });
        }
        entries.sort_by_key(|entry| entry.last_used);
        Ok(entries)
    }

    fn remove_unrecorded_roots(&self, _: &Locked, trash: &Scratch) -> io::Result<()> {
        for path in paths_in(&self.roots())? {
            if let Some(id) = id_in(&path)
                && !self.record_path(id).try_exists()?
            {
                fs::rename(&path, trash.path().join(id.hex()))?;
            }
        }
        Ok(())
    }
}

fn id_in(path: &Path) -> Option<Digest> {
    Digest::from_hex(path.file_name()?.to_str()?)
}
