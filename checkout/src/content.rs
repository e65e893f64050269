//! Bytes of any length, of which only a small amount is ever in memory.
//!
//! A step or a repository decides how large a file is. So whatever hashes, converts, searches or
//! packs a file reads it as a [`Content`], and writes its result to a [`Spool`]: a buffer that
//! moves to a temporary file when it grows, and that has a limit on its size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use git2::{ObjectType, Oid};
use tempfile::{SpooledData, SpooledTempFile};

use crate::cancel::CancelFlag;
use crate::host_paths::descriptor_path;

/// A spool that grows beyond this moves to a file.
const MAX_SPOOL_MEMORY_BYTES: usize = 256 << 10;
/// How much is read or written at a time.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// Bytes that no longer change. Any number of readers can go through them at once.
pub(crate) struct Content {
    storage: Storage,
    size: u64,
}

enum Storage {
    Memory(Vec<u8>),
    File(File),
}

impl Default for Content {
    fn default() -> Self {
        Self::from_bytes(Vec::new())
    }
}

impl Content {
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, storage: Storage::Memory(bytes) }
    }

    /// Nothing may write to `file` from now on.
    pub(crate) fn from_file(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), storage: Storage::File(file) })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn reader(&self) -> BufReader<RangeReader<'_>> {
        self.range_reader(0..self.size)
    }

    /// A reader of `range`, or of as much of it as there is.
    pub(crate) fn range_reader(&self, range: Range<u64>) -> BufReader<RangeReader<'_>> {
        let unread = range.start..range.end.min(self.size);
        let length = unread.end.saturating_sub(unread.start);
        BufReader::with_capacity(buffer_size_for(length), RangeReader { content: self, unread })
    }

    /// Reads `range`, or as much of it as there is, into memory. The caller bounds the range.
    pub(crate) fn read_range(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.range_reader(range).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The offset in its content of the next byte that `reader` will give.
    pub(crate) fn position(reader: &BufReader<RangeReader<'_>>) -> u64 {
        reader.get_ref().unread.start - reader.buffer().len() as u64
    }

    /// The id of the blob that holds these bytes.
    pub(crate) fn blob_id(&self) -> Result<Oid, git2::Error> {
        self.object_id(ObjectType::Blob)
    }

    /// The id of the object that holds these bytes. libgit2's SHA-1 detects known collisions.
    pub(crate) fn object_id(&self, kind: ObjectType) -> Result<Oid, git2::Error> {
        match &self.storage {
            Storage::Memory(bytes) => Oid::hash_object(kind, bytes),
            Storage::File(file) => Oid::hash_file(kind, descriptor_path(file)),
        }
    }
}

/// Reads a range of a [`Content`].
pub(crate) struct RangeReader<'a> {
    content: &'a Content,
    unread: Range<u64>,
}

impl Read for RangeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            return Ok(0);
        }
        let offset = self.unread.start;
        let length = (self.unread.end - offset).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..length];
        match &self.content.storage {
            Storage::Memory(bytes) => buffer.copy_from_slice(&bytes[offset as usize..][..length]),
            Storage::File(file) => file.read_exact_at(buffer, offset)?,
        }
        self.unread.start += length as u64;
        Ok(length)
    }
}

/// Makes [`Spool`]s.
#[derive(Clone, Copy)]
pub(crate) struct Spooler<'a> {
    /// Where their temporary files go.
    pub(crate) dir: &'a Path,
    /// How large each may grow.
    pub(crate) max_bytes: u64,
    /// Once this is set, every write fails.
    pub(crate) cancel: &'a CancelFlag,
}

impl<'a> Spooler<'a> {
    pub(crate) fn new_spool(self) -> Spool<'a> {
        let file = tempfile::spooled_tempfile_in(MAX_SPOOL_MEMORY_BYTES, self.dir);
        Spool { spooler: self, file: BufWriter::new(file), size: 0 }
    }

    /// Lets `write` fill a new spool, and returns what it wrote.
    pub(crate) fn capture<E: From<io::Error>>(
        self,
        write: impl FnOnce(&mut Spool<'a>) -> Result<(), E>,
    ) -> Result<Content, E> {
        let mut spool = self.new_spool();
        write(&mut spool)?;
        Ok(spool.finish()?)
    }

    /// Returns the same content, with none of it in memory.
    pub(crate) fn move_to_disk(self, content: Content) -> io::Result<Content> {
        let Storage::Memory(bytes) = &content.storage else { return Ok(content) };
        let mut file = tempfile::tempfile_in(self.dir)?;
        file.write_all(bytes)?;
        Content::from_file(file)
    }
}

/// Content that is being written. A write beyond [`Spooler::max_bytes`] fails with
/// [`io::ErrorKind::FileTooLarge`].
pub(crate) struct Spool<'a> {
    spooler: Spooler<'a>,
    file: BufWriter<SpooledTempFile>,
    size: u64,
}

impl Spool<'_> {
    pub(crate) fn finish(self) -> io::Result<Content> {
        let flushed = self.file.into_inner()?;
        match flushed.into_inner() {
            SpooledData::InMemory(cursor) => Ok(Content::from_bytes(cursor.into_inner())),
            SpooledData::OnDisk(file) => Content::from_file(file),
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

/// The size of a buffer for reading `length` bytes. Most files are small, and need no large one.
pub(crate) fn buffer_size_for(length: u64) -> usize {
    length.clamp(1, BUFFER_BYTES as u64) as usize
}

/// Calls `visit` with each buffer that `source` gives, until `source` ends.
pub(crate) fn for_each_chunk(
    mut source: impl BufRead,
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

/// Copies `source` to `out`, straight from the buffer that `source` already has.
pub(crate) fn copy_chunks(source: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    for_each_chunk(source, |chunk| out.write_all(chunk))
}
