//! Limits the threads, the time and the disk space that restoring and saving caches can take.
//!
//! A *transfer* is the packing or the unpacking of one copy. Steps decide how much work that is,
//! and all teams share the runner's disk. So only a few transfers run at once, each has a deadline,
//! and each reserves its disk space before it writes.

use std::io::{self, Read};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandstep_sandbox::RESERVE;
use sandstep_state::blocking::run_blocking_io;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::error::CacheError;
use crate::store::free_bytes_blocking;

const MAX_RUNNING_TRANSFERS: usize = 4;
/// How long a transfer may take, including its wait for a free slot.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(300);
const STOPPED: CacheError = CacheError::Stopped { time_limit: TRANSFER_TIMEOUT };

/// Runs transfers, within the limits that they share.
pub struct Transfers {
    /// Where a copy is while it is being packed or unpacked.
    partial_directory: PathBuf,
    slots: Arc<Semaphore>,
    /// The disk space that all running transfers have reserved.
    total_reserved_bytes: Arc<AtomicU64>,
}

/// One running transfer, as its blocking thread sees it. Dropping it releases its disk space.
pub struct Transfer {
    partial_directory: PathBuf,
    stop: CancellationToken,
    total_reserved_bytes: Arc<AtomicU64>,
    own_reserved_bytes: u64,
}

impl Transfers {
    pub fn new(partial_directory: PathBuf) -> Self {
        Self {
            partial_directory,
            slots: Arc::new(Semaphore::new(MAX_RUNNING_TRANSFERS)),
            total_reserved_bytes: Arc::default(),
        }
    }

    /// Waits for a slot, and runs `work` on a blocking thread. The transfer is told to stop when
    /// its time is up, when `stop_signal` completes, or when this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        stop_signal: impl Future,
        work: impl FnOnce(&mut Transfer) -> Result<T, CacheError> + Send + 'static,
    ) -> Result<T, CacheError> {
        let stop = CancellationToken::new();
        let _stop_on_drop = stop.clone().drop_guard();
        let mut running = pin!(self.run_in_slot(stop.clone(), work));
        tokio::select! {
            outcome = &mut running => return outcome,
            _ = timeout(TRANSFER_TIMEOUT, stop_signal) => stop.cancel(),
        }
        // A thread cannot be killed, so wait until it notices. It may yet have finished its work.
        running.await.map_err(|_| STOPPED)
    }

    async fn run_in_slot<T: Send + 'static>(
        &self,
        stop: CancellationToken,
        work: impl FnOnce(&mut Transfer) -> Result<T, CacheError> + Send + 'static,
    ) -> Result<T, CacheError> {
        let Some(slot) = stop.run_until_cancelled(self.slots.clone().acquire_owned()).await else {
            return Err(STOPPED);
        };
        let mut transfer = Transfer {
            partial_directory: self.partial_directory.clone(),
            stop,
            total_reserved_bytes: self.total_reserved_bytes.clone(),
            own_reserved_bytes: 0,
        };
        run_blocking_io(move || {
            // The thread holds the slot, since it can outlive this future.
            let _slot = slot;
            work(&mut transfer)
        })
        .await
    }
}

impl Transfer {
    /// Reserves `bytes` of disk space, and returns the directory to write them in. Running steps
    /// are stopped when less than [`RESERVE`] is free, so transfers leave twice that much.
    pub fn reserve_disk_space(&mut self, bytes: u64) -> Result<PathBuf, CacheError> {
        let usable_bytes =
            free_bytes_blocking(&self.partial_directory)?.saturating_sub(2 * RESERVE);
        let add_if_it_fits =
            |reserved: u64| reserved.checked_add(bytes).filter(|total| *total <= usable_bytes);
        self.total_reserved_bytes
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, add_if_it_fits)
            .map_err(|_| CacheError::NoDiskSpace { bytes })?;
        self.own_reserved_bytes += bytes;
        Ok(self.partial_directory.clone())
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn fail_if_stopped(&self) -> io::Result<()> {
        if self.is_stopped() { Err(io::Error::other(STOPPED)) } else { Ok(()) }
    }

    /// Wraps `source` in a reader that fails once the transfer is told to stop.
    pub fn stoppable(&self, source: impl Read) -> impl Read {
        StoppableReader { transfer: self, source }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.total_reserved_bytes.fetch_sub(self.own_reserved_bytes, Ordering::SeqCst);
    }
}

struct StoppableReader<'a, R> {
    transfer: &'a Transfer,
    source: R,
}

impl<R: Read> Read for StoppableReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer.fail_if_stopped()?;
        self.source.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    fn read_until_stopped(transfer: &Transfer) -> Result<u64, CacheError> {
        Ok(io::copy(&mut transfer.stoppable(io::repeat(0)), &mut io::sink())?)
    }

    #[tokio::test]
    async fn disk_space_that_one_transfer_has_reserved_is_refused_to_another() {
        let transfers = Transfers::new(std::env::temp_dir());
        let free_bytes = free_bytes_blocking(&transfers.partial_directory).unwrap();
        let two_thirds = (free_bytes - 2 * RESERVE) / 3 * 2;
        let reserve = || {
            transfers.run(pending::<()>(), move |transfer| transfer.reserve_disk_space(two_thirds))
        };
        let (report_reserved, has_reserved) = oneshot::channel();
        let meanwhile = async {
            has_reserved.await.unwrap();
            assert!(matches!(reserve().await, Err(CacheError::NoDiskSpace { .. })));
        };
        let first = transfers.run(meanwhile, move |transfer| {
            transfer.reserve_disk_space(two_thirds)?;
            report_reserved.send(()).unwrap();
            read_until_stopped(transfer)
        });
        assert!(matches!(first.await, Err(CacheError::Stopped { .. })));
        reserve().await.unwrap();
    }

    #[tokio::test]
    async fn a_transfer_whose_future_is_dropped_frees_its_slot() {
        let transfers = Transfers::new(std::env::temp_dir());
        for _ in 0..=MAX_RUNNING_TRANSFERS {
            let (report_begun, has_begun) = oneshot::channel();
            let work = transfers.run(pending::<()>(), move |transfer| {
                report_begun.send(()).unwrap();
                read_until_stopped(transfer)
            });
            tokio::select! {
                outcome = work => panic!("it got no slot: {outcome:?}"),
                begun = has_begun => begun.unwrap(),
            }
        }
    }
}
