//! An encrypted temporary file, which only the process that wrote it can read.
//!
//! The spool keeps a step's result in one before secrets are masked in it, and also a request with
//! its `env`. The file has no name, but its blocks outlast a crash and show in a snapshot of the
//! disk. So each file is encrypted with its own random key, which is only ever in memory. The
//! content is not authenticated: whoever can change the file could also change the runner's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;

use crate::blocking::DropInBackground;

const AES_BLOCK_BYTES: u64 = 16;
/// How much is encrypted or decrypted in one call.
const PIECE_BYTES: usize = 64 << 10;

/// An unnamed file under AES-256 in counter mode, in which any range can be decrypted by itself.
/// All of its methods block.
pub struct EncryptedFile {
    file: DropInBackground<File>,
    key: [u8; 32],
    /// Where the next bytes go. It moves on even if a write fails, because counter mode is secure
    /// only while no offset is written twice.
    next_offset: AtomicU64,
}

impl EncryptedFile {
    pub(crate) fn create(directory: &Path) -> io::Result<Self> {
        let mut key = [0; 32];
        openssl::rand::rand_bytes(&mut key)?;
        let file = DropInBackground::new(tempfile::tempfile_in(directory)?);
        Ok(Self { file, key, next_offset: AtomicU64::new(0) })
    }

    pub(crate) fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut offset = self.next_offset.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        for piece in bytes.chunks(PIECE_BYTES) {
            let mut encrypted = piece.to_vec();
            self.apply_cipher(&mut encrypted, offset)?;
            self.file.write_all_at(&encrypted, offset)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(bytes, offset)?;
        self.apply_cipher(bytes, offset)
    }

    /// Encrypts or decrypts the bytes that belong at `offset`. In counter mode the two are the
    /// same.
    fn apply_cipher(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let counter = u128::from(offset / AES_BLOCK_BYTES).to_be_bytes();
        let mut cipher = CipherCtx::new()?;
        cipher.encrypt_init(Some(Cipher::aes_256_ctr()), Some(&self.key), Some(&counter))?;

        // If `offset` is inside a block, skip the key stream that belongs to the bytes before it.
        let skipped_bytes = (offset % AES_BLOCK_BYTES) as usize;
        cipher.cipher_update_inplace(&mut [0; AES_BLOCK_BYTES as usize], skipped_bytes)?;

        for piece in bytes.chunks_mut(PIECE_BYTES) {
            cipher.cipher_update_inplace(piece, piece.len())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_reads_back_as_it_was_written_and_none_is_on_the_disk() {
        let directory = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(4);
        let mut source = vec![0; 200_000];
        rng.fill(&mut source);
        let file = EncryptedFile::create(directory.path()).unwrap();
        for piece in source.chunks(70_001) {
            file.append(piece).unwrap();
        }
        for _ in 0..100 {
            let start = rng.usize(..source.len() - 16);
            let part = &source[start..rng.usize(start + 16..=source.len())];
            let mut read = vec![0; part.len()];
            file.read_exact_at(&mut read, start as u64).unwrap();
            assert!(read == part);
            file.file.read_exact_at(&mut read, start as u64).unwrap();
            assert!(read[..16] != part[..16]);
        }
    }
}
