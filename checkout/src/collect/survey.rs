//! A first pass, on several threads, that clears whatever the step did not touch.
//!
//! It takes one `stat` for each path that was checked out, and reads no file and no directory. It
//! only ever spares the walk work: whatever it cannot vouch for, the walk looks at.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

use bstr::ByteSlice;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::StorageError;
use crate::cancel::CancelFlag;
use crate::crew::{Crew, Queue};
use crate::tree::{ATTRIBUTES, Entry, Listing, Record, Stamp, join};

/// Entries that a thread takes at a time.
const BATCH: usize = 512;

struct Batch<'a> {
    dir: Vec<u8>,
    entries: &'a [(Box<[u8]>, Entry)],
}

/// The checked-out paths that may have changed, and every directory above one.
pub(super) fn suspects(
    root: BorrowedFd<'_>,
    record: &Record,
    cancel: &CancelFlag,
) -> Result<HashSet<Vec<u8>>, StorageError> {
    let mut batches = Vec::new();
    divide(b"", &record.listing, &mut batches);
    let queue = Queue::new(&batches);
    let work = || {
        let mut paths = Vec::new();
        while let Some(batch) = queue.next().filter(|_| !cancel.is_set()) {
            check(root, record, batch, &mut paths);
        }
        paths
    };
    let shares =
        if record.listing.count > BATCH { Crew::new().run(work, work) } else { vec![work()] };
    cancel.check()?;
    let mut suspects = HashSet::new();
    for path in shares.into_iter().flatten() {
        for slash in path.rfind_iter("/") {
            if !suspects.insert(path[..slash].to_vec()) {
                break;
            }
        }
        suspects.insert(path);
    }
    Ok(suspects)
}

fn divide<'a>(dir: &[u8], listing: &'a Listing, batches: &mut Vec<Batch<'a>>) {
    batches.extend(listing.entries.chunks(BATCH).map(|entries| Batch { dir: dir.into(), entries }));
    for (name, entry) in &listing.entries {
        if let Entry::Dir(inner) = entry {
            divide(&join(dir, name), inner, batches);
        }
    }
}

fn check(root: BorrowedFd<'_>, record: &Record, batch: &Batch<'_>, suspects: &mut Vec<Vec<u8>>) {
    let path = if batch.dir.is_empty() { b"." } else { batch.dir.as_slice() };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let no_links = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    let dir = openat2(root, path, flags, Mode::empty(), no_links).ok();
    for (name, entry) in batch.entries {
        let written = match entry {
            // Its rules add to those above it, which may have grown past what a checkout takes.
            Entry::Blob(_) if **name == *ATTRIBUTES => None,
            Entry::Blob(blob) => Some(blob.stamp),
            Entry::Dir(listing) => listing.stamp,
            Entry::Submodule(_) => None,
        };
        let now = dir.as_ref().and_then(|dir| Stamp::at(dir.as_fd(), name).ok());
        if !written.zip(now).is_some_and(|(written, now)| record.vouches(written, now)) {
            suspects.push(join(&batch.dir, name));
        }
    }
}
