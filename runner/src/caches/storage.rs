//! Restores, saves, lists and clears caches, for shell steps, the API and the runner's upkeep.
//!
//! A copy is unpacked or packed in the `partial` directory and then renamed into place, so a step
//! or a crash never sees half of one. All file work happens on blocking threads.

use std::fs::{self, File};
use std::future::pending;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandstep_protocol::{CacheCopy, CacheOrigin};
use sandstep_state::blocking::{DropInBackground, run_blocking_in_place, run_blocking_io};
use sandstep_state::caches::{CacheFilter, CacheIndex, CacheKey, CacheLimits, Header, OpenCopy};
use sandstep_state::{StoreError, with_path};
use tempfile::{NamedTempFile, TempDir};

use super::archive::{self, Owner};
use super::checksum::Checksummed;
use super::error::CacheError;
use super::home;
use super::save_permit::{SavePermit, SavePermits};
use super::transfer::{Transfer, Transfers};
use crate::lock::lock;
use crate::secrets::Mask;

const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// All of the runner's caches.
pub struct Caches {
    /// Only blocking threads take this lock, since it is held while large files are deleted.
    index: Arc<Mutex<CacheIndex>>,
    /// Callers wait for this before they take a thread, so all of them together take only one.
    caller_queue: Arc<tokio::sync::Mutex<()>>,
    permits: Arc<SavePermits>,
    transfers: Transfers,
}

/// A copy that has been unpacked, and is not yet any step's `HOME`.
struct Unpacked {
    tree: DropInBackground<TempDir>,
    header: Header,
}

impl Caches {
    /// Opens or creates the caches' directory, and deletes what a crash left half done. It blocks.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let partial_directory = directory.join("partial");
        sandstep_sandbox::remove_tree(&partial_directory)?;
        fs::create_dir_all(&partial_directory)?;
        Ok(Self {
            index: Arc::new(Mutex::new(CacheIndex::open(directory)?)),
            caller_queue: Arc::default(),
            permits: Arc::default(),
            transfers: Transfers::new(partial_directory),
        })
    }

    /// Issues the permit that a step holds from before it restores its cache until it has saved it.
    pub fn save_permit(&self, key: CacheKey) -> Arc<SavePermit> {
        self.permits.issue(key)
    }

    /// Replaces the empty directory `home` with the best copy that the step may read, if there is
    /// one. After an error, or if the future is dropped, `home` is as it was.
    pub async fn restore(
        &self,
        permit: Arc<SavePermit>,
        home: &Path,
        owner: Owner,
        limits: CacheLimits,
    ) -> Result<Option<CacheOrigin>, CacheError> {
        let index = self.index.clone();
        let unpack = move |transfer: &mut Transfer| {
            let Some(copy) = lock(&index).open_best_copy(&permit.key, &limits)? else {
                return Ok(None);
            };
            Ok(Some(unpack_or_remove(copy, owner, &index, transfer)?))
        };
        let Some(unpacked) = self.transfers.run(pending::<()>(), unpack).await? else {
            return Ok(None);
        };
        // On another thread the rename could happen after this future was dropped, while the
        // step's workspace is being removed.
        run_blocking_in_place(|| sandstep_sandbox::rename_or_copy(unpacked.tree.path(), home))?;
        Ok(Some(CacheOrigin { branch: unpacked.header.key.branch, job_id: unpacked.header.job_id }))
    }

    /// Makes `home` its branch's copy, and returns the size of the copy's file. No process of the
    /// step may still be running. Saving is given up if `stop` completes first. After an error, the
    /// branch keeps the copy that it had.
    pub async fn save(
        &self,
        permit: Arc<SavePermit>,
        home: PathBuf,
        job_id: String,
        secrets: Mask,
        limits: CacheLimits,
        stop: impl Future,
    ) -> Result<u64, CacheError> {
        let index = self.index.clone();
        let save = move |transfer: &mut Transfer| {
            let unpacked_bytes = home::inspect(&home, limits.max_copy_bytes, &secrets, transfer)?;
            let partial_directory = transfer.reserve_disk_space(unpacked_bytes)?;
            let header = Header::new(permit.key.clone(), job_id, unpacked_bytes);
            let file = NamedTempFile::new_in(partial_directory)?;
            write_copy(file.as_file(), &header, &home, transfer)?;

            // `clear` revokes permits under the same lock, so it cannot slip in after this check.
            let mut index = lock(&index);
            if permit.is_revoked() {
                return Err(CacheError::Cleared);
            }
            index.replace_copy(header, file, &limits)?.ok_or(CacheError::NoShare)
        };
        self.transfers.run(stop, save).await
    }

    /// Lists the copies that match, the most recently used first.
    pub async fn list(&self, filter: CacheFilter) -> Result<Vec<CacheCopy>, StoreError> {
        self.with_index(move |index| Ok(index.list(&filter))).await
    }

    /// Removes the copies that match and returns the list of them. Steps that are running with one
    /// of those caches will save nothing.
    pub async fn clear(&self, filter: CacheFilter) -> Result<Vec<CacheCopy>, StoreError> {
        let permits = self.permits.clone();
        self.with_index(move |index| {
            permits.revoke(&filter);
            index.clear(&filter)
        })
        .await
    }

    /// Removes copies until the rest are within `limits`.
    pub async fn trim(&self, limits: CacheLimits) -> Result<(), StoreError> {
        self.with_index(move |index| index.trim(&limits)).await
    }

    /// Runs `work` on a blocking thread, with the index locked.
    async fn with_index<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CacheIndex) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let first_in_queue = self.caller_queue.clone().lock_owned().await;
        let index = self.index.clone();
        run_blocking_io(move || {
            // The thread keeps the place in the queue, since it runs on if the caller hangs up.
            let _first_in_queue = first_in_queue;
            let mut index = lock(&index);
            Ok(work(&mut index).map_err(with_path(index.directory()))?)
        })
        .await
    }
}

/// Unpacks `copy` into a new directory. A copy that turns out to be damaged is removed, or every
/// later step would be given the same one.
fn unpack_or_remove(
    copy: OpenCopy,
    owner: Owner,
    index: &Mutex<CacheIndex>,
    transfer: &mut Transfer,
) -> Result<Unpacked, CacheError> {
    let partial_directory = transfer.reserve_disk_space(copy.header.unpacked_bytes)?;
    let tree = TempDir::new_in(partial_directory)?;
    let file = transfer.stoppable(BufReader::new(copy.file));
    match read_copy(file, tree.path(), owner) {
        Ok(()) => Ok(Unpacked { tree: DropInBackground::new(tree), header: copy.header }),
        // A transfer that is stopped also fails to read, which says nothing about the copy.
        Err(cause) if is_damage(&cause) && !transfer.is_stopped() => {
            lock(index).remove_damaged(&copy.header)?;
            Err(CacheError::Damaged(cause))
        }
        Err(cause) => Err(cause.into()),
    }
}

/// Writes a copy's header, archive and checksum to `file`, and syncs it.
fn write_copy(
    file: &File,
    header: &Header,
    home: &Path,
    transfer: &Transfer,
) -> Result<(), CacheError> {
    let mut writer = Checksummed::new(BufWriter::with_capacity(WRITE_BUFFER_BYTES, file));
    header.write(&mut writer)?;
    archive::pack(home, &mut writer, transfer)?;
    writer.append_checksum()?;
    Ok(file.sync_all()?)
}

/// Unpacks a copy's file into `tree`, and fails unless the file is whole.
fn read_copy(file: impl Read, tree: &Path, owner: Owner) -> io::Result<()> {
    let mut reader = Checksummed::new(file);
    let header = Header::read(&mut reader)?;
    archive::unpack(&mut reader, tree, owner)?;
    if header.has_checksum() {
        reader.verify_checksum()?;
    }
    let extra_bytes = reader.read(&mut [0])?;
    if extra_bytes > 0 {
        return Err(io::Error::other("it goes on after its archive's end"));
    }
    Ok(())
}

/// Whether an error of [`read_copy`] is about the file's content, and not about the host.
fn is_damage(error: &io::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | Other | UnexpectedEof)
}
