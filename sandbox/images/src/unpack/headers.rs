//! Bounds the headers of a tar entry. The `tar` crate reads a long name, a PAX header or the map of
//! a sparse file into memory whole, whatever size the archive claims for it.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

/// The same limit as Docker's reader has on one such header.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// How much more the archive's reader may give. `None` is no limit, while content is read.
#[derive(Default)]
pub struct HeaderLimit(Cell<Option<u64>>);

pub struct Limited<'a, R> {
    reader: R,
    limit: &'a HeaderLimit,
}

impl HeaderLimit {
    pub fn wrap<R>(&self, reader: R) -> Limited<'_, R> {
        Limited { reader, limit: self }
    }

    /// Takes the next of `entries`, and returns it with the size of its headers. Unless the archive
    /// can seek, the entry before it must have been read to its end.
    pub fn next<T>(
        &self,
        entries: &mut impl Iterator<Item = io::Result<T>>,
    ) -> io::Result<Option<(T, u64)>> {
        self.0.set(Some(MAX_HEADER_BYTES));
        let entry = entries.next().transpose()?;
        let header_bytes = MAX_HEADER_BYTES - self.0.take().unwrap_or_default();
        Ok(entry.map(|entry| (entry, header_bytes)))
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(left) = self.limit.0.get() else { return self.reader.read(buffer) };
        if left == 0 {
            return Err(io::Error::other("an entry has more than 1 MiB of headers"));
        }
        let count = self.reader.by_ref().take(left).read(buffer)?;
        self.limit.0.set(Some(left - count as u64));
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}
