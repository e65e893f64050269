//! The CRC-32 at the end of a copy's file.
//!
//! It detects accidental damage. It need not resist an attacker, since no step can reach the file.

use std::io::{self, ErrorKind, Read, Write};

use crc32fast::Hasher;

/// A reader or a writer that keeps a checksum of all the bytes that pass through it.
pub struct Checksummed<T> {
    inner: T,
    hasher: Hasher,
}

impl<T> Checksummed<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hasher: Hasher::new() }
    }

    fn checksum(&self) -> [u8; 4] {
        self.hasher.clone().finalize().to_be_bytes()
    }
}

impl<W: Write> Checksummed<W> {
    /// Writes the checksum of all that was written before, and flushes.
    pub fn append_checksum(mut self) -> io::Result<()> {
        let checksum = self.checksum();
        self.inner.write_all(&checksum)?;
        self.inner.flush()
    }
}

impl<R: Read> Checksummed<R> {
    /// Reads a checksum, and fails unless it is that of all that was read before.
    pub fn verify_checksum(&mut self) -> io::Result<()> {
        let mut stored = [0; 4];
        self.inner.read_exact(&mut stored)?;
        if stored != self.checksum() {
            return Err(io::Error::new(ErrorKind::InvalidData, "its checksum does not match"));
        }
        Ok(())
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Checksummed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
