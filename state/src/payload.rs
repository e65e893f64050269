//! A sequence of bytes that may be in memory or in a file: a request's body, a result, an answer or
//! a stored log.
//!
//! The API sends its answers from these. A caller may read as slowly as it likes, so a file is
//! read one small piece at a time, and only when the connection has room for that piece.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};

use crate::blocking::{DropInBackground, SharedThread};
use crate::encrypted_file::EncryptedFile;
use crate::error::with_path;

/// How much is read at a time. It is small because every connection may hold a few pieces at once.
const PIECE_BYTES: u64 = 8 << 10;

/// Bytes in memory or in a file. Clones share them. A file stays readable after it is deleted.
#[derive(Clone)]
pub enum Payload {
    /// The bytes themselves.
    Memory(Bytes),
    /// A range of a stored file.
    File(Arc<DropInBackground<File>>, Range<u64>),
    /// A range of one of the spool's temporary files.
    Encrypted(Arc<EncryptedFile>, Range<u64>),
}

impl From<&'static str> for Payload {
    fn from(text: &'static str) -> Self {
        Self::Memory(text.into())
    }
}

impl Payload {
    /// Opens a file. Bytes that are appended to it later are not part of the payload.
    pub fn open_blocking(path: &Path) -> io::Result<Self> {
        let file = File::open(path).map_err(with_path(path))?;
        let length = file.metadata().map_err(with_path(path))?.len();
        Ok(Self::File(Arc::new(DropInBackground::new(file)), 0..length))
    }

    /// The size in bytes.
    pub fn length(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, range) | Self::Encrypted(_, range) => range.end - range.start,
        }
    }

    /// The bytes in `range`, which must lie within the payload.
    pub fn part(&self, range: Range<u64>) -> Self {
        let in_file = |whole: &Range<u64>| whole.start + range.start..whole.start + range.end;
        match self {
            Self::Memory(bytes) => {
                Self::Memory(bytes.slice(range.start as usize..range.end as usize))
            }
            Self::File(file, whole) => Self::File(file.clone(), in_file(whole)),
            Self::Encrypted(file, whole) => Self::Encrypted(file.clone(), in_file(whole)),
        }
    }

    /// The payload without its first `count` bytes.
    pub fn after(&self, count: usize) -> Self {
        self.part(count as u64..self.length())
    }

    /// Brings the whole payload into memory. If it may be large, first wait for the spool's
    /// `permit_to_load`.
    pub async fn load(&self) -> io::Result<Bytes> {
        if let Self::Memory(bytes) = self {
            return Ok(bytes.clone());
        }
        let payload = self.clone();
        SharedThread::acquire().await.run(move || payload.load_blocking()).await
    }

    /// Does what [`Self::load`] does, on the current thread.
    pub fn load_blocking(&self) -> io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::File(file, range) => {
                let mut bytes = vec![0; self.length() as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
            Self::Encrypted(file, range) => {
                let mut bytes = vec![0; self.length() as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
        }
    }

    /// Loads the first few kilobytes.
    pub async fn first_piece(&self) -> io::Result<Bytes> {
        let length = self.length().min(PIECE_BYTES);
        self.part(0..length).load().await
    }

    /// Loads the whole payload, a few kilobytes at a time.
    pub fn into_pieces(self) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(self, async |unread| {
            if unread.length() == 0 {
                return Ok(None);
            }
            let piece = unread.first_piece().await?;
            let rest = unread.after(piece.len());
            Ok(Some((piece, rest)))
        })
    }
}
