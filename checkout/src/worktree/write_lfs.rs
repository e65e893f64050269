//! Replacing the LFS pointers that `write` has just put on disk with their content.
//!
//! This is a second pass, so that the server can be asked for many objects at once.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use git2::Oid;
use rustix::fs::{Mode, OFlags, openat};
use sandstep_lfs::{Objects, Pointer};

use super::listing::{Entry, Listing, NamedEntry, WrittenBlob};
use super::permissions::open_dir;
use super::stamp::Stamp;
use super::write_job::{Directory, WriteJob};
use crate::convert::read_lfs_pointer;
use crate::error::CheckoutError;
use crate::large_files::LargeFiles;
use crate::objects::Blobs;
use crate::refusal::Reason;

/// `listing` has the files in `root`. Returns it as it is afterwards.
pub(super) fn fill_pointers(
    job: &WriteJob<'_>,
    blobs: &Blobs<'_>,
    root: Directory<'_>,
    listing: Listing,
) -> Result<Listing, CheckoutError> {
    let mut found = Vec::new();
    listing.for_each_leaf(root.path, &has_pointer, &mut |path, entry| {
        found.extend(entry.version().map(|version| (path.to_vec(), version.id)));
    });
    if found.is_empty() {
        return Ok(listing);
    }

    let mut files = LargeFiles::new(job.context, job.source.connection, job.spooler.cancel);
    let mut pointers = HashMap::new();
    for (path, id) in found {
        job.spooler.cancel.check()?;
        let pointer = read_lfs_pointer(&blobs.content(id)?)?;
        let pointer = pointer.ok_or_else(|| CheckoutError::refused(&path, Reason::LfsPointer))?;
        // A pointer can claim any size, so that is checked before anything is downloaded.
        job.budget.spend_bytes(pointer.size())?;
        files.add(&path, pointer);
        pointers.insert(id, pointer);
    }
    Filler { job, pointers, objects: files.obtain()? }.fill_directory(root.fd, listing)
}

/// A submodule's pointers are left to the job that writes it.
fn has_pointer(entry: &Entry) -> bool {
    match entry {
        Entry::Blob(blob) => blob.is_lfs_pointer,
        Entry::Dir(listing) => {
            listing.has_left_out && listing.entries.iter().any(|named| has_pointer(&named.entry))
        }
        Entry::Submodule { .. } => false,
    }
}

struct Filler<'a> {
    job: &'a WriteJob<'a>,
    /// By the id of their blob.
    pointers: HashMap<Oid, Pointer>,
    objects: Objects,
}

impl Filler<'_> {
    fn fill_directory(
        &self,
        dir: BorrowedFd<'_>,
        listing: Listing,
    ) -> Result<Listing, CheckoutError> {
        let Listing { tree, gitattributes, mut entries, .. } = listing;
        for NamedEntry { name, entry } in
            entries.iter_mut().filter(|named| has_pointer(&named.entry))
        {
            self.job.spooler.cancel.check()?;
            match entry {
                Entry::Blob(blob) => self.fill_file(dir, name, blob)?,
                Entry::Dir(inner) => {
                    let fd = open_dir(dir, &**name)?;
                    *inner = Arc::new(self.fill_directory(fd.as_fd(), Listing::clone(inner))?);
                }
                Entry::Submodule { .. } => {}
            }
        }
        Ok(Listing::new(tree, gitattributes, Stamp::of_open_file(dir)?, entries))
    }

    /// Through a hard link, a step could rewrite the cache. So this must be a copy.
    fn fill_file(
        &self,
        dir: BorrowedFd<'_>,
        name: &[u8],
        blob: &mut WrittenBlob,
    ) -> io::Result<()> {
        let pointer = &self.pointers[&blob.version.id];
        // Truncating the file first would be slower, because ext4 then flushes it to disk.
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut file = File::from(openat(dir, name, flags, Mode::empty())?);
        io::copy(&mut self.objects.open(pointer)?, &mut file)?;
        file.set_len(pointer.size())?;
        file.set_modified(self.job.mtime)?;
        blob.stamp = Stamp::of_open_file(&file)?;
        blob.is_lfs_pointer = false;
        Ok(())
    }
}
