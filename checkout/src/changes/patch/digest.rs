//! The digest by which a patch is approved.

use std::io::{self, Write};

use openssl::sha::Sha256;

/// Hashes what it passes on to another writer.
pub(in crate::changes) struct Hashing<W> {
    out: W,
    hash: Sha256,
}

impl<W> Hashing<W> {
    pub(in crate::changes) fn new(out: W) -> Self {
        Self { out, hash: Sha256::new() }
    }

    /// The SHA-256 of what has been written, in hex.
    pub(in crate::changes) fn sha256(&self) -> String {
        hex::encode(self.hash.clone().finish())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
