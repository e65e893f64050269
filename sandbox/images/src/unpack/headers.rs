//! Bounds the headers of a tar entry. The `tar` crate reads a long name, a PAX header or the map of
//! a sparse file into memory whole, whatever size the archive claims for it.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};

/// The same limit as Docker's reader has on one such header.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The headers that have been read of the next entry. It is `None` while content is read.
#[derive(Default)]
pub struct HeaderLimit(RefCell<Option<Vec<u8>>>);

pub struct Limited<'a, R> {
    reader: R,
    limit: &'a HeaderLimit,
}

impl HeaderLimit {
    pub fn wrap<R>(&self, reader: R) -> Limited<'_, R> {
        Limited { reader, limit: self }
    }

    /// Takes the next of `entries`, and returns it with the bytes of its headers. Unless the archive
    /// can seek, the entry before it must have been read to its end.
    pub fn next<T>(
        &self,
        entries: &mut impl Iterator<Item = io::Result<T>>,
    ) -> io::Result<Option<(T, Vec<u8>)>> {
        self.0.replace(Some(Vec::new()));
        let entry = entries.next().transpose()?;
        let headers = self.0.take().unwrap_or_default();
        Ok(entry.map(|entry| (entry, headers)))
    }
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut headers = self.limit.0.borrow_mut();
        let Some(headers) = &mut *headers else { return self.reader.read(buffer) };
        let left = MAX_HEADER_BYTES - headers.len();
        if left == 0 {
            return Err(io::Error::other("an entry has more than 1 MiB of headers"));
        }
        let count = self.reader.by_ref().take(left as u64).read(buffer)?;
        headers.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}
