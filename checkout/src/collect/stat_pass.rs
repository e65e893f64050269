//! A quick first pass, on several threads, that rules out the paths that the step did not touch.
//!
//! It makes one `stat` for each path that was checked out, and reads no file and no directory. It
//! can only save the walk work: any path that it cannot prove unchanged is left to the walk. A new
//! file is not missed, because adding it changed the stamp of its directory.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

use bstr::ByteSlice;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::cancel::CancelFlag;
use crate::error::StorageError;
use crate::paths::{GITATTRIBUTES, join};
use crate::workers::{WorkQueue, Workers};
use crate::worktree::{Entry, Listing, Manifest, NamedEntry, Stamp};

/// How many entries a thread takes at a time.
const BATCH_SIZE: usize = 512;

/// Some of the entries of one directory.
struct Batch<'a> {
    dir: Vec<u8>,
    entries: &'a [NamedEntry],
}

/// The checked-out paths that may have changed, and every directory above one of them.
pub(super) fn possibly_changed(
    root: BorrowedFd<'_>,
    manifest: &Manifest,
    cancel: &CancelFlag,
) -> Result<HashSet<Vec<u8>>, StorageError> {
    let mut batches = Vec::new();
    split_into_batches(b"", &manifest.root, &mut batches);
    let queue = WorkQueue::new(&batches);
    let work = || {
        let mut paths = Vec::new();
        while !cancel.is_set()
            && let Some(batch) = queue.next()
        {
            check_batch(root, manifest, batch, &mut paths);
        }
        paths
    };
    let paths_by_thread = if manifest.root.total_entries > BATCH_SIZE {
        Workers::new().run(work, work)
    } else {
        vec![work()]
    };
    cancel.check()?;

    let mut with_parents = HashSet::new();
    for path in paths_by_thread.into_iter().flatten() {
        for slash in path.rfind_iter("/") {
            // A directory that is in the set already has all its own parents there.
            if !with_parents.insert(path[..slash].to_vec()) {
                break;
            }
        }
        with_parents.insert(path);
    }
    Ok(with_parents)
}

fn split_into_batches<'a>(dir: &[u8], listing: &'a Listing, batches: &mut Vec<Batch<'a>>) {
    for entries in listing.entries.chunks(BATCH_SIZE) {
        batches.push(Batch { dir: dir.to_vec(), entries });
    }
    for NamedEntry { name, entry } in &listing.entries {
        if let Some(inner) = entry.listing() {
            split_into_batches(&join(dir, name), inner, batches);
        }
    }
}

/// Adds the entries that may have changed to `paths`.
fn check_batch(
    root: BorrowedFd<'_>,
    manifest: &Manifest,
    batch: &Batch<'_>,
    paths: &mut Vec<Vec<u8>>,
) {
    let dir_path = if batch.dir.is_empty() { b"." } else { batch.dir.as_slice() };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let no_links = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    // If the step has deleted or replaced the directory, none of its entries is ruled out.
    let dir = openat2(root, dir_path, flags, Mode::empty(), no_links).ok();
    for entry in batch.entries {
        if !dir.as_ref().is_some_and(|dir| is_unchanged(dir.as_fd(), entry, manifest)) {
            paths.push(join(&batch.dir, &entry.name));
        }
    }
}

fn is_unchanged(dir: BorrowedFd<'_>, named: &NamedEntry, manifest: &Manifest) -> bool {
    let as_written = match &named.entry {
        // The walk must see every `.gitattributes`. The step may have enlarged one further up, so
        // that the two together are over the limit, and no later step could check them out.
        Entry::Blob(_) if *named.name == *GITATTRIBUTES => None,
        Entry::Blob(blob) => Some(blob.stamp),
        other => other.listing().and_then(|listing| listing.stamp),
    };
    let Some(as_written) = as_written else { return false };
    Stamp::of_entry(dir, &named.name).is_ok_and(|now| manifest.proves_unchanged(as_written, now))
}
