//! The mirrors of all connections: locking one for a fetch, and evicting unused ones.
//!
//! Only one fetch at a time runs in a mirror, because a fetch rewrites its `shallow` file. Requests
//! that wait meanwhile share the next answer of the server.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sandstep_sandbox::remove_tree;
use tokio::sync::OwnedMutexGuard;

use super::fetch::{Fetch, RefListing};
use super::pushed::PushedCommit;
use super::snapshot::Snapshot;
use super::target::{Purpose, Target};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::store::{MirrorId, MirrorStore, StoredPack, total_bytes};
use crate::task::lock;

pub(crate) struct Mirrors {
    /// Holds the directory of each store.
    dir: PathBuf,
    entries: Mutex<HashMap<MirrorId, CacheEntry>>,
}

struct CacheEntry {
    mirror: Arc<tokio::sync::Mutex<Mirror>>,
    last_used: Instant,
    bytes: u64,
}

struct Mirror {
    /// `None` before the first fetch.
    store: Option<Arc<MirrorStore>>,
    last_listing: Option<RefListing>,
}

/// The right to fetch into one mirror.
pub(crate) struct LockedMirror {
    mirror: OwnedMutexGuard<Mirror>,
    id: MirrorId,
    mirrors_dir: PathBuf,
    /// When the request began to wait for the lock.
    requested_at: Instant,
}

impl CacheEntry {
    fn new(store: Option<Arc<MirrorStore>>, bytes: u64) -> Self {
        let mirror = tokio::sync::Mutex::new(Mirror { store, last_listing: None });
        Self { mirror: Arc::new(mirror), last_used: Instant::now(), bytes }
    }

    /// The mirror that an earlier run left in `dir`. `None` if it is not worth keeping.
    fn reopen(dir: &Path) -> Option<(MirrorId, Self)> {
        let store = MirrorStore::reopen(dir)?;
        let bytes = total_bytes(&store.packs().ok()?);
        Some((store.id(), Self::new(Some(Arc::new(store)), bytes)))
    }

    /// Any second reference to the mirror belongs to a fetch that is running or waiting.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.mirror) == 1
    }

    /// Retires the store of an idle mirror.
    fn retire(self) {
        let Some(mirror) = Arc::into_inner(self.mirror) else { return };
        if let Some(store) = mirror.into_inner().store {
            store.retire();
        }
    }
}

impl Mirrors {
    /// Keeps the mirrors that an earlier run left in `dir`, and removes anything else. This blocks.
    pub(crate) fn open(dir: PathBuf) -> Result<Self, StorageError> {
        fs::create_dir_all(&dir)?;
        let mut entries = HashMap::new();
        for child in fs::read_dir(&dir)? {
            let path = child?.path();
            match CacheEntry::reopen(&path) {
                Some((id, entry)) if !entries.contains_key(&id) => {
                    entries.insert(id, entry);
                }
                _ => remove_tree(&path)?,
            }
        }
        Ok(Self { dir, entries: Mutex::new(entries) })
    }

    /// Waits until no other fetch is running in the target's mirror.
    pub(crate) async fn lock(&self, target: &Target) -> LockedMirror {
        let requested_at = Instant::now();
        let id = target.mirror_id();
        let mirror = {
            let mut entries = lock(&self.entries);
            let entry = entries.entry(id).or_insert_with(|| CacheEntry::new(None, 0));
            entry.last_used = requested_at;
            entry.mirror.clone()
        };
        let mirror = mirror.lock_owned().await;
        LockedMirror { mirror, id, mirrors_dir: self.dir.clone(), requested_at }
    }

    /// Whether anything has been fetched into the target's mirror.
    pub(crate) fn has(&self, target: &Target) -> bool {
        lock(&self.entries).get(&target.mirror_id()).is_some_and(|entry| entry.bytes > 0)
    }

    /// Locks the mirror `id` if no fetch is running in it or waiting for it.
    pub(crate) fn try_lock(&self, id: MirrorId) -> Option<LockedMirror> {
        let mirror = lock(&self.entries).get(&id)?.mirror.clone().try_lock_owned().ok()?;
        let requested_at = Instant::now();
        Some(LockedMirror { mirror, id, mirrors_dir: self.dir.clone(), requested_at })
    }

    /// Notes the new size of the mirror that was `just_fetched`. Then retires other mirrors, the
    /// least recently used first, until the rest fit in `max_bytes`. Returns the size of the rest.
    /// This blocks.
    pub(crate) fn trim(&self, max_bytes: u64, just_fetched: &Snapshot) -> u64 {
        let in_use = just_fetched.store.id();
        let mut entries = lock(&self.entries);
        if let Some(entry) = entries.get_mut(&in_use) {
            entry.bytes = total_bytes(&just_fetched.packs);
        }
        let mut bytes = entries.values().map(|entry| entry.bytes).sum();
        let mut evicted = Vec::new();
        while bytes > max_bytes {
            let candidates = entries.iter().filter(|(id, entry)| **id != in_use && entry.is_idle());
            let Some((&oldest, _)) = candidates.min_by_key(|(_, entry)| entry.last_used) else {
                break;
            };
            if let Some(entry) = entries.remove(&oldest) {
                bytes -= entry.bytes;
                evicted.push(entry);
            }
        }
        // Async workers take this lock, so it must not be held while a file is removed.
        drop(entries);
        for entry in evicted {
            entry.retire();
        }
        bytes
    }
}

impl LockedMirror {
    /// Brings `target` up to date, in a new store if the old one is damaged or full. This blocks
    /// while it waits for the server.
    pub(crate) fn fetch(
        mut self,
        context: &Context,
        target: &Target,
        purpose: Purpose,
        cancel: &CancelFlag,
    ) -> Result<Snapshot, CheckoutError> {
        let Mirror { store, last_listing } = &mut *self.mirror;
        // A listing that was asked for before this request arrived may be out of date for it.
        last_listing.take_if(|listing| listing.asked_at < self.requested_at);
        let mut fetch = Fetch::new(context, target, purpose, last_listing, cancel);

        if let Some(store) = store
            && store.can_grow(context.settings.mirrors_bytes)
        {
            match fetch.run(store) {
                Err(CheckoutError::Storage(error)) if !cancel.is_set() => {
                    log_rebuild(target, &error);
                }
                result => return result,
            }
        }
        if let Some(old_store) = store.take() {
            old_store.retire();
        }
        let new_store = Arc::new(MirrorStore::create(&self.mirrors_dir, self.id)?);
        *store = Some(new_store.clone());
        fetch.run(&new_store)
    }

    /// Adds a commit that the remote has accepted. Returns the store's packs, or `None` if the
    /// commit is left for a fetch to get. This blocks.
    pub(crate) fn add_pushed(
        self,
        context: &Context,
        commit: &PushedCommit,
        cancel: &CancelFlag,
    ) -> Result<Option<Vec<StoredPack>>, StorageError> {
        match &self.mirror.store {
            Some(store) if Arc::ptr_eq(store, &commit.store) => {
                commit.add_to_store(context, cancel)
            }
            _ => Ok(None),
        }
    }
}

/// Logs that the target's mirror is being replaced because of `error`.
pub(crate) fn log_rebuild(target: &Target, error: &StorageError) {
    tracing::warn!(connection = target.connection.name, %error, "rebuilding a mirror");
}
