//! Buffers for data whose size a step or a caller decides, with a fixed limit on their memory.
//!
//! Requests, results and answers all wait in a [`Buffer`]. Small buffers share a fixed amount of
//! memory. The others spill to encrypted files that have no name, so a crash leaves nothing
//! readable. A large payload must be loaded whole to be parsed, and the single
//! [`LargeLoadPermit`] lets only one be in memory at a time.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::blocking::{SharedThread, run_blocking_in_place};
use crate::encrypted_file::EncryptedFile;
use crate::error::with_path;
use crate::payload::Payload;

/// A buffer up to this size is always in memory, so that small requests work on a full disk.
const ALWAYS_IN_MEMORY_BYTES: u64 = 4 << 10;
/// A buffer over this size is *large*, and is always in a file.
const LARGE_BYTES: u64 = 256 << 10;
/// How much memory all the buffers between those two sizes may take together.
const SHARED_MEMORY_BYTES: usize = 4 << 20;
/// How many answers may have been rendered by [`Spool::hold_with`] and not yet be in a buffer.
const MAX_RENDERED_ANSWERS: usize = 4;
/// How many lists may be in memory for [`Spool::hold_list`]. They have a limit of their own, since
/// reading a list can wait for the disk, and other answers should not wait behind that.
const MAX_LISTS_IN_MEMORY: usize = 4;

/// Gives out buffers, and the permit to load a large one. Clones share the same limits.
#[derive(Clone)]
pub struct Spool {
    directory: Arc<Path>,
    /// One permit for each byte of [`SHARED_MEMORY_BYTES`].
    shared_memory: Arc<Semaphore>,
    large_load: Arc<Semaphore>,
    rendered_answers: Arc<Semaphore>,
    lists_in_memory: Arc<Semaphore>,
}

/// The right to have a large payload in memory. There is only one; dropping it passes it on.
pub struct LargeLoadPermit {
    _permit: OwnedSemaphorePermit,
}

impl Spool {
    /// Makes a spool whose files go in `directory`.
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory: directory.into(),
            shared_memory: Arc::new(Semaphore::new(SHARED_MEMORY_BYTES)),
            large_load: Arc::new(Semaphore::new(1)),
            rendered_answers: Arc::new(Semaphore::new(MAX_RENDERED_ANSWERS)),
            lists_in_memory: Arc::new(Semaphore::new(MAX_LISTS_IN_MEMORY)),
        }
    }

    /// Makes an empty buffer.
    pub fn buffer(&self) -> Buffer {
        Buffer { spool: self.clone(), length: 0, memory: ReservedBytes::default(), file: None }
    }

    /// Keeps a copy of `bytes` for as long as a slow caller needs it. If the disk refuses the copy,
    /// it stays in memory, because a caller must learn its job's outcome even on a full disk.
    pub async fn hold(&self, bytes: &[u8]) -> Payload {
        let mut buffer = self.buffer();
        match buffer.add(bytes).await {
            Ok(()) => buffer.finish(),
            Err(_) => Payload::Memory(Bytes::copy_from_slice(bytes)),
        }
    }

    /// Does what [`Self::hold`] does, for an answer that any number of callers can ask for at once.
    /// Only a few are rendered at a time, so that they cannot pile up in memory behind the disk.
    pub async fn hold_with(&self, render: impl FnOnce() -> Vec<u8>) -> Payload {
        let _permit = self.rendered_answers.acquire().await;
        self.hold(&render()).await
    }

    /// Does what [`Self::hold_with`] does, for a list that must first be read. The reading does not
    /// begin until the list may be in memory.
    pub async fn hold_list<E>(
        &self,
        read_and_render: impl Future<Output = Result<Vec<u8>, E>>,
    ) -> Result<Payload, E> {
        let _permit = self.lists_in_memory.acquire().await;
        let rendered = read_and_render.await?;
        Ok(self.hold(&rendered).await)
    }

    /// Does what [`Self::hold`] does, on the current thread.
    pub fn hold_blocking(&self, bytes: &[u8]) -> Payload {
        let held = self.try_hold_blocking(bytes);
        held.unwrap_or_else(|_| Payload::Memory(Bytes::copy_from_slice(bytes)))
    }

    /// Keeps a copy of `bytes`, and fails if that needs a file and the disk refuses it.
    pub fn try_hold_blocking(&self, bytes: &[u8]) -> io::Result<Payload> {
        let mut buffer = self.buffer();
        if buffer.try_add_in_memory(bytes) {
            return Ok(buffer.finish());
        }
        let file = create_file(&self.directory, bytes).map_err(with_path(&self.directory))?;
        Ok(Payload::Encrypted(file, 0..bytes.len() as u64))
    }

    /// Waits until a payload of this length may be loaded. One that is not large needs no permit.
    pub async fn permit_to_load(&self, length: u64) -> Option<LargeLoadPermit> {
        if length <= LARGE_BYTES {
            return None;
        }
        let permit = self.large_load.clone().acquire_owned().await.ok()?;
        Some(LargeLoadPermit { _permit: permit })
    }
}

/// Runs `compute`, which parses or masks `length` borrowed bytes and must not touch the disk. If
/// that is long enough to hold up other tasks, they move to another thread meanwhile.
pub fn block_in_place_if_large<T>(length: u64, compute: impl FnOnce() -> T) -> T {
    if length > LARGE_BYTES { run_blocking_in_place(compute) } else { compute() }
}

/// Collects bytes as they arrive: in memory at first, and in a file once memory may not hold them.
pub struct Buffer {
    spool: Spool,
    length: u64,
    memory: ReservedBytes,
    /// Once the buffer has spilled, this file has all of the bytes and `memory` has none.
    file: Option<Arc<EncryptedFile>>,
}

/// Bytes in memory, which count against [`SHARED_MEMORY_BYTES`] until they are dropped.
#[derive(Default)]
struct ReservedBytes {
    bytes: Vec<u8>,
    reservation: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buffer {
    /// How many bytes have been added.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Appends bytes. If this fails, or is dropped before it ends, discard the buffer.
    pub async fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.try_add_in_memory(bytes) {
            return Ok(());
        }
        self.length += bytes.len() as u64;
        self.add_to_file(bytes).await.map_err(with_path(&self.spool.directory))
    }

    /// Returns all the bytes that have been added.
    pub fn finish(mut self) -> Payload {
        match self.file {
            Some(file) => Payload::Encrypted(file, 0..self.length),
            None => {
                self.memory.bytes.shrink_to_fit();
                Payload::Memory(Bytes::from_owner(self.memory))
            }
        }
    }

    /// Appends the bytes if memory may hold them, and returns whether it did.
    fn try_add_in_memory(&mut self, bytes: &[u8]) -> bool {
        let new_length = self.length + bytes.len() as u64;
        if self.file.is_some() || !self.try_reserve_memory(new_length) {
            return false;
        }
        self.memory.bytes.extend_from_slice(bytes);
        self.length = new_length;
        true
    }

    /// Grows the reservation to `length` bytes, and returns whether memory may hold that many.
    fn try_reserve_memory(&mut self, length: u64) -> bool {
        if length <= ALWAYS_IN_MEMORY_BYTES {
            return true;
        }
        if length > LARGE_BYTES {
            return false;
        }
        let reservation = &mut self.memory.reservation;
        let reserved = reservation.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let lacking = length as u32 - reserved as u32;
        let Ok(more) = self.spool.shared_memory.clone().try_acquire_many_owned(lacking) else {
            return false;
        };
        match reservation {
            Some(reservation) => reservation.merge(more),
            None => *reservation = Some(more),
        }
        true
    }

    async fn add_to_file(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.spill().await?,
        };
        for piece in bytes.chunks(LARGE_BYTES as usize) {
            // Copy only once a thread is free, so that a waiting buffer takes no extra memory.
            let thread = SharedThread::acquire().await;
            let piece = piece.to_vec();
            let file = file.clone();
            thread.run(move || file.append(&piece)).await?;
        }
        Ok(())
    }

    /// Moves the bytes that are in memory to a new file.
    async fn spill(&mut self) -> io::Result<Arc<EncryptedFile>> {
        let directory = self.spool.directory.clone();
        let in_memory = std::mem::take(&mut self.memory);
        let create = move || create_file(&directory, in_memory.as_ref());
        let file = SharedThread::acquire().await.run(create).await?;
        self.file = Some(file.clone());
        Ok(file)
    }
}

/// Makes a spool file that starts with `bytes`. It blocks.
fn create_file(directory: &Path, bytes: &[u8]) -> io::Result<Arc<EncryptedFile>> {
    let file = EncryptedFile::create(directory)?;
    file.append(bytes)?;
    Ok(Arc::new(file))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn only_a_few_lists_are_read_at_once_and_other_answers_do_not_wait_for_them() {
        let directory = tempfile::tempdir().unwrap();
        let spool = Spool::new(directory.path().into());
        let slow_disk = Semaphore::new(0);
        let reads_begun = Cell::new(0);
        let read_list = async || {
            reads_begun.set(reads_begun.get() + 1);
            slow_disk.acquire().await.map(|_permit| b"[]".to_vec())
        };
        let mut lists = pin!(join_all((0..20).map(|_| spool.hold_list(read_list()))));
        assert!(lists.as_mut().now_or_never().is_none());
        assert_eq!(reads_begun.get(), MAX_LISTS_IN_MEMORY);
        assert!(spool.hold_with(Vec::new).now_or_never().is_some());

        slow_disk.add_permits(1);
        assert!(lists.await.iter().all(Result::is_ok));
        assert_eq!(reads_begun.get(), 20);
    }

    #[tokio::test]
    async fn buffers_give_back_what_they_got_and_share_a_fixed_amount_of_memory() {
        let directory = tempfile::tempdir().unwrap();
        let spool = Spool::new(directory.path().into());
        let mut rng = fastrand::Rng::with_seed(9);
        let mut source = vec![0; 2 * LARGE_BYTES as usize];
        rng.fill(&mut source);
        let mut payloads = Vec::new();
        for _ in 0..200 {
            let bytes = &source[..rng.usize(..source.len()) >> rng.u8(..4)];
            let mut buffer = spool.buffer();
            for piece in bytes.chunks(rng.usize(1000..90_000)) {
                buffer.add(piece).await.unwrap();
            }
            let payload = buffer.finish();
            assert!(payload.load().await.unwrap() == bytes);
            payloads.push(payload);
        }
        let in_memory = payloads.iter().filter(|payload| matches!(payload, Payload::Memory(_)));
        let lengths = in_memory.map(Payload::length);
        let shared: u64 = lengths.filter(|length| *length > ALWAYS_IN_MEMORY_BYTES).sum();
        let expected = SHARED_MEMORY_BYTES / 2..=SHARED_MEMORY_BYTES;
        assert!(expected.contains(&(shared as usize)), "{shared}");
        drop(payloads);
        assert_eq!(spool.shared_memory.available_permits(), SHARED_MEMORY_BYTES);
    }
}
