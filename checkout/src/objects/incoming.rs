//! Taking a fetched pack into a mirror, as `git index-pack --fix-thin` does.
//!
//! libgit2's own indexer is not used, because it holds a file and its base in memory to apply a
//! delta, and a step can push files that a server will later send as deltas. The pack is hostile.
//! It has a temporary name until all of it has been checked and indexed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use git2::{ObjectType, Oid};
use tempfile::NamedTempFile;

use super::blobs::Blobs;
use super::database::{read_header, read_into_memory};
use super::pack_format::{
    CHECKSUM_BYTES, Checksum, SIGNATURE_AND_VERSION, checksum, damaged, write_entry_header,
};
use super::pack_index::{IndexEntry, write_index};
use super::resolve::Resolver;
use super::zlib::Compressor;
use crate::content::{Content, Spooler};
use crate::error::{CheckoutError, StorageError};
use crate::limits::MAX_PACK_OBJECTS;
use crate::store::MirrorStore;

/// Where a pack's header has the number of entries.
const COUNT_OFFSET: u64 = SIGNATURE_AND_VERSION.len() as u64;
const HEADER_BYTES: u64 = COUNT_OFFSET + 4;

/// A pack that is being downloaded.
///
/// It fails with [`io::ErrorKind::FileTooLarge`] if it grows beyond `max_bytes`, or if one of its
/// objects is too large for the spooler.
pub(crate) struct IncomingPack<'a> {
    store: &'a MirrorStore,
    spooler: Spooler<'a>,
    file: NamedTempFile,
    size: u64,
    max_bytes: u64,
}

impl<'a> IncomingPack<'a> {
    pub(crate) fn new(
        store: &'a MirrorStore,
        spooler: Spooler<'a>,
        max_bytes: u64,
    ) -> io::Result<Self> {
        let file = NamedTempFile::new_in(store.pack_dir())?;
        Ok(Self { store, spooler, file, size: 0, max_bytes })
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        if self.size > self.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(bytes)
    }

    /// Checks and indexes what was appended, and adds it to the mirror.
    pub(crate) fn finish(self) -> io::Result<()> {
        let received = Content::from_file(self.file.reopen()?)?;
        let entries_range = check_framing(&received)?;
        let count = read_count(&received)?;
        if count == 0 {
            return Ok(());
        }
        let mut resolver = Resolver::run(&received, entries_range.clone(), count, self.spooler)?;
        let appended_bases = self.append_missing_bases(&mut resolver, entries_range.end)?;
        if resolver.has_large_bases {
            self.store.mark_large_bases()?;
        }
        let mut entries = resolver.entries;
        entries.extend(appended_bases);
        let pack_checksum = rewrite_framing(self.file.as_file(), &entries)?;

        let pack_dir = self.store.pack_dir();
        let pack = Content::from_file(self.file.as_file().try_clone()?)?;
        let index = NamedTempFile::new_in(&pack_dir)?;
        write_index(&pack, entries, &pack_checksum, index.as_file())?;
        let name = Oid::from_bytes(&pack_checksum).map_err(io::Error::other)?;
        // The index gets its name first, because a pack that has its name is taken to be complete.
        index.persist(pack_dir.join(format!("pack-{name}.idx")))?;
        self.file.persist(pack_dir.join(format!("pack-{name}.pack")))?;
        Ok(())
    }

    /// A server leaves out the bases that the mirror already has. This copies them into the pack,
    /// from `offset` on, so that each pack can be read by itself. Returns their entries.
    fn append_missing_bases(
        &self,
        resolver: &mut Resolver<'_>,
        mut offset: u64,
    ) -> io::Result<Vec<IndexEntry>> {
        let blobs = Blobs::open(self.store, self.spooler).map_err(io::Error::other)?;
        let mut compressor = Compressor::new();
        let mut file = self.file.as_file();
        file.seek(SeekFrom::Start(offset))?;
        let mut appended = Vec::new();
        for id in resolver.missing_bases() {
            if !resolver.is_missing(id) || !blobs.odb.exists(id) {
                continue;
            }
            let (kind, content) = read_base(&blobs, id).map_err(into_io_error)?;
            write_entry_header(kind, content.size(), &mut file)?;
            compressor.compress(content.reader(), &mut file)?;
            let end = file.stream_position()?;
            if end > self.max_bytes {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            appended.push(IndexEntry { range: offset..end, id: Some(id) });
            offset = end;
            resolver.supply_base(id, kind, content)?;
        }
        Ok(appended)
    }
}

/// Checks a pack's signature and checksum, and returns the range that its entries fill.
fn check_framing(pack: &Content) -> io::Result<Range<u64>> {
    let end = pack.size().saturating_sub(CHECKSUM_BYTES as u64);
    if end < HEADER_BYTES || pack.read_range(0..COUNT_OFFSET)? != SIGNATURE_AND_VERSION {
        return Err(damaged());
    }
    if pack.read_range(end..pack.size())? != checksum(pack.range_reader(0..end))? {
        return Err(io::Error::other("it sent an incomplete pack"));
    }
    Ok(HEADER_BYTES..end)
}

/// The number of entries that a pack's header declares.
fn read_count(pack: &Content) -> io::Result<u32> {
    let mut count = [0; 4];
    pack.range_reader(COUNT_OFFSET..HEADER_BYTES).read_exact(&mut count)?;
    let count = u32::from_be_bytes(count);
    if count > MAX_PACK_OBJECTS {
        return Err(io::Error::other(format!("it sent more than {MAX_PACK_OBJECTS} objects")));
    }
    Ok(count)
}

/// Gives the pack in `file` the count and the checksum of the `entries` that it has now.
fn rewrite_framing(file: &File, entries: &[IndexEntry]) -> io::Result<Checksum> {
    let end = entries.last().map_or(HEADER_BYTES, |last| last.range.end);
    file.write_all_at(&(entries.len() as u32).to_be_bytes(), COUNT_OFFSET)?;
    file.set_len(end)?;
    let new_checksum = checksum(Content::from_file(file.try_clone()?)?.reader())?;
    file.write_all_at(&new_checksum, end)?;
    Ok(new_checksum)
}

/// Reads an object of any type out of the mirror.
fn read_base(blobs: &Blobs<'_>, id: Oid) -> Result<(ObjectType, Content), CheckoutError> {
    let kind = read_header(&blobs.odb, id)?.kind;
    let content = if kind == ObjectType::Blob {
        blobs.content(id)?
    } else {
        Content::from_bytes(read_into_memory(&blobs.odb, id, kind)?.data().to_vec())
    };
    Ok((kind, content))
}

/// An I/O error is passed on as it is, because its kind tells a full disk from a limit.
fn into_io_error(error: CheckoutError) -> io::Error {
    match error {
        CheckoutError::Storage(StorageError::Io(error)) => error,
        other => io::Error::other(other),
    }
}
