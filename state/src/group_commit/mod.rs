//! Lets the tasks that want something on disk at the same time share one sync.
//!
//! The audit log and the job records both write through here. An item that arrives while the disk
//! is busy joins the next *batch*, which is written and synced as a whole. Nothing waits for a batch
//! to fill, so a lone item is written at once. A caller hears only of the batch that held its item.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};

use crate::error::StoreError;

/// This bounds the memory of a batch, and the time for which it holds its target.
const MAX_BATCH_ITEMS: usize = 32;

/// Writes all of a batch to the target and syncs it, or fails as a whole. It may block.
type WriteBatch<Target, Item> =
    dyn Fn(&mut Target, Vec<Item>) -> Result<(), StoreError> + Send + Sync;

/// Writes items to a target in batches, in the order in which they arrive.
pub struct GroupCommit<Target, Item> {
    /// Its owner may lock this for other work too, which then takes turns with the batches.
    target: Arc<AsyncMutex<Target>>,
    write_batch: Arc<WriteBatch<Target, Item>>,
    waiting: Mutex<VecDeque<Waiting<Item>>>,
}

/// An item that is not in a batch yet.
struct Waiting<Item> {
    item: Item,
    caller: oneshot::Sender<Result<(), Arc<StoreError>>>,
}

impl<Target: Send + 'static, Item: Send + 'static> GroupCommit<Target, Item> {
    /// `write_batch` runs on a blocking thread. It must return `Ok` only once every item is on disk.
    pub fn new(
        target: Arc<AsyncMutex<Target>>,
        write_batch: impl Fn(&mut Target, Vec<Item>) -> Result<(), StoreError> + Send + Sync + 'static,
    ) -> Self {
        Self { target, write_batch: Arc::new(write_batch), waiting: Mutex::default() }
    }

    /// Returns once `item` is on disk. If this is dropped before the item is in a batch, the item is
    /// not written.
    pub async fn write(&self, item: Item) -> Result<(), StoreError> {
        let (caller, mut outcome) = oneshot::channel();
        self.waiting().push_back(Waiting { item, caller });
        // Whoever gets the target starts the next batch, for everyone who is waiting.
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut outcome => break outcome,
                target = self.target.clone().lock_owned() => self.start_batch(target),
            }
        };
        match outcome {
            Ok(written) => written.map_err(StoreError::Shared),
            Err(_writer_is_gone) => Err(io::Error::other("the writing thread panicked").into()),
        }
    }

    /// The batch runs to its end even if every caller gives up.
    fn start_batch(&self, mut target: OwnedMutexGuard<Target>) {
        let batch = self.take_batch();
        if batch.is_empty() {
            return;
        }
        let write_batch = self.write_batch.clone();
        tokio::task::spawn_blocking(move || {
            let (items, callers): (Vec<_>, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.item, waiting.caller)).unzip();
            let outcome = write_batch(&mut target, items).map_err(Arc::new);
            for caller in callers {
                // This fails only if the caller has given up.
                let _ = caller.send(outcome.clone());
            }
        });
    }

    fn take_batch(&self) -> Vec<Waiting<Item>> {
        let mut waiting = self.waiting();
        waiting.retain(|waiting| !waiting.caller.is_closed());
        let count = waiting.len().min(MAX_BATCH_ITEMS);
        waiting.drain(..count).collect()
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Waiting<Item>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests;
