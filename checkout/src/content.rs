//! Bytes of any length, of which only a small amount is ever in memory.
//!
//! A step or a repository decides how large a file is. So whatever hashes, converts, searches or
//! packs a file reads it as a [`Content`], and writes what it makes to a [`Spool`].

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use git2::{ObjectType, Oid};
use tempfile::{SpooledData, SpooledTempFile};

use crate::cancel::CancelFlag;

/// More than this is kept in a file.
const MEMORY_BYTES: usize = 256 << 10;
/// How much is read or written at a time.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// Bytes that no longer change. Any number of readers can go through them at once.
pub(crate) struct Content {
    place: Place,
    size: u64,
}

enum Place {
    Memory(Vec<u8>),
    File(File),
}

impl Content {
    pub(crate) fn of_bytes(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, place: Place::Memory(bytes) }
    }

    /// Nothing may write to `file` from now on.
    pub(crate) fn of_file(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), place: Place::File(file) })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn reader(&self) -> BufReader<Part<'_>> {
        self.part(0..self.size)
    }

    /// Reads `range`, or as much of it as there is.
    pub(crate) fn part(&self, range: Range<u64>) -> BufReader<Part<'_>> {
        let rest = range.start..range.end.min(self.size);
        let length = rest.end.saturating_sub(rest.start);
        let capacity = length.clamp(1, BUFFER_BYTES as u64) as usize;
        BufReader::with_capacity(capacity, Part { content: self, rest })
    }

    /// [`Content::part`] in memory. The caller bounds the range.
    pub(crate) fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.part(range).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// How far into its content a reader has got.
    pub(crate) fn position(reader: &BufReader<Part<'_>>) -> u64 {
        reader.get_ref().rest.start - reader.buffer().len() as u64
    }

    /// The id that git gives these bytes as a file's.
    pub(crate) fn blob_id(&self) -> Result<Oid, git2::Error> {
        self.id(ObjectType::Blob)
    }

    /// The id of an object of these bytes. libgit2's hash detects known collisions.
    pub(crate) fn id(&self, kind: ObjectType) -> Result<Oid, git2::Error> {
        match &self.place {
            Place::Memory(bytes) => Oid::hash_object(kind, bytes),
            Place::File(file) => Oid::hash_file(kind, descriptor_path(file)),
        }
    }
}

/// Reads a range of a [`Content`].
pub(crate) struct Part<'a> {
    content: &'a Content,
    rest: Range<u64>,
}

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            return Ok(0);
        }
        let length = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..length];
        match &self.content.place {
            Place::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[self.rest.start as usize..][..length]);
            }
            Place::File(file) => file.read_exact_at(buffer, self.rest.start)?,
        }
        self.rest.start += length as u64;
        Ok(length)
    }
}

/// Where new content is kept, how large it may grow, and when it is no longer wanted.
#[derive(Clone, Copy)]
pub(crate) struct Spooler<'a> {
    pub(crate) dir: &'a Path,
    pub(crate) max_bytes: u64,
    pub(crate) cancel: &'a CancelFlag,
}

impl<'a> Spooler<'a> {
    pub(crate) fn start(self) -> Spool<'a> {
        let file = BufWriter::new(tempfile::spooled_tempfile_in(MEMORY_BYTES, self.dir));
        Spool { spooler: self, file, size: 0 }
    }

    /// The same content, none of which is in memory.
    pub(crate) fn put_on_disk(self, content: Content) -> io::Result<Content> {
        let Place::Memory(bytes) = &content.place else { return Ok(content) };
        let mut file = tempfile::tempfile_in(self.dir)?;
        file.write_all(bytes)?;
        Content::of_file(file)
    }

    /// Collects what `fill` writes.
    pub(crate) fn collect<E: From<io::Error>>(
        self,
        fill: impl FnOnce(&mut Spool<'a>) -> Result<(), E>,
    ) -> Result<Content, E> {
        let mut spool = self.start();
        fill(&mut spool)?;
        Ok(spool.finish()?)
    }
}

/// Content that is being written. Past its limit, a write fails with
/// [`io::ErrorKind::FileTooLarge`].
pub(crate) struct Spool<'a> {
    spooler: Spooler<'a>,
    file: BufWriter<SpooledTempFile>,
    size: u64,
}

impl Spool<'_> {
    pub(crate) fn finish(self) -> io::Result<Content> {
        match self.file.into_inner()?.into_inner() {
            SpooledData::InMemory(cursor) => Ok(Content::of_bytes(cursor.into_inner())),
            SpooledData::OnDisk(file) => Content::of_file(file),
        }
    }
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spooler.cancel.check_io()?;
        if self.size + bytes.len() as u64 > self.spooler.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let written = self.file.write(bytes)?;
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Calls `visit` with each buffer that `source` gives.
pub(crate) fn for_each_chunk(
    mut source: impl io::BufRead,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let chunk = source.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(());
        }
        visit(chunk)?;
        source.consume(length);
    }
}

/// A path to exactly the file that is open.
pub(crate) fn descriptor_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
