//! Spare checkouts: checkouts that are written ahead of need, because writing files is slow.
//!
//! Each time that a step gets a checkout, a background thread writes more of the same commit. The
//! next request for that connection takes one, and only rewrites the files that differ. No step
//! has touched a spare checkout, and each is handed out once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::extras::{Extras, FilesKey};
use crate::mirror::{Snapshot, Target};
use crate::task::lock;
use crate::worktree::FreshCheckout;

/// How many connections can have all their spare checkouts at once. Each spare checkout keeps a
/// list of its files in memory.
const MAX_CONNECTIONS: usize = 4;

/// The `nice` value of a thread that writes spare checkouts. Running steps come first.
const REFILL_NICENESS: i32 = 10;

pub(crate) struct SpareCheckouts {
    context: Arc<Context>,
    inventory: Mutex<Inventory>,
}

#[derive(Default)]
struct Inventory {
    /// The oldest comes first.
    finished: VecDeque<Spare>,
    unfinished: HashMap<FilesKey, Arc<Unfinished>>,
    /// The keys for which a thread is writing spare checkouts.
    refilling: HashSet<FilesKey>,
    /// The disk space that the mirrors leave for spare checkouts.
    max_bytes: u64,
}

struct Spare {
    key: FilesKey,
    files: FreshCheckout,
}

/// A spare checkout that is being written. A request can claim it.
#[derive(Default)]
struct Unfinished {
    /// A request sets this to make the writing thread stop early.
    claimed: CancelFlag,
    /// The writing thread holds this lock while it writes. If the checkout was claimed, the thread
    /// puts it here before it unlocks.
    files: Mutex<Option<FreshCheckout>>,
}

/// What to write spare checkouts of.
pub(crate) struct Refill {
    pub(crate) target: Target,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) extras: Extras,
    /// The disk space that one checkout takes.
    pub(crate) checkout_bytes: u64,
    pub(crate) cancel: CancelFlag,
}

impl Refill {
    fn key(&self) -> FilesKey {
        self.extras.key(&self.snapshot.store)
    }
}

impl SpareCheckouts {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, inventory: Mutex::default() }
    }

    /// Takes a finished spare checkout, or else the one that is being written, as far as it has
    /// got. Finishing that one is quicker than starting another beside it. This blocks.
    pub(crate) fn take(&self, key: FilesKey) -> Option<FreshCheckout> {
        let mut inventory = lock(&self.inventory);
        if let Some(index) = inventory.finished.iter().position(|spare| spare.key == key) {
            return inventory.finished.remove(index).map(|spare| spare.files);
        }
        let unfinished = inventory.unfinished.remove(&key)?;
        drop(inventory);
        unfinished.claimed.set();
        // This waits until the writing thread has stopped.
        lock(&unfinished.files).take()
    }

    /// Deletes the oldest spare checkouts until the rest fit in `max_bytes`. This blocks.
    pub(crate) fn trim(&self, max_bytes: u64) {
        lock(&self.inventory).max_bytes = max_bytes;
        self.evict_excess();
    }

    /// Starts a thread that writes spare checkouts, unless there are enough or one is running.
    pub(crate) fn start_refill(self: &Arc<Self>, refill: Refill) {
        let mut inventory = lock(&self.inventory);
        let may_start = self.needs_another(&inventory, &refill)
            && inventory.refilling.len() < MAX_CONNECTIONS
            && !inventory.refilling.contains(&refill.key());
        if !may_start {
            return;
        }
        inventory.refilling.insert(refill.key());
        drop(inventory);

        let refilling = Refilling { spares: self.clone(), key: Some(refill.key()) };
        let started = thread::Builder::new().name("spare-checkout".into()).spawn(move || {
            // On Linux, this lowers the priority of the calling thread alone.
            let _ = rustix::process::nice(REFILL_NICENESS);
            if let Err(error) = refilling.run(&refill)
                && !refill.cancel.is_set()
            {
                tracing::warn!(connection = refill.target.connection.name, %error, "no spare made");
            }
        });
        if let Err(error) = started {
            tracing::warn!(%error, "cannot start a thread to make spare checkouts");
        }
    }

    /// Whether its key should have one more spare checkout, and there is room for it.
    fn needs_another(&self, inventory: &Inventory, refill: &Refill) -> bool {
        let count = inventory.finished.iter().filter(|spare| spare.key == refill.key()).count();
        let bytes_with_another = refill.checkout_bytes.saturating_mul(count as u64 + 1);
        count < self.context.settings.spares && bytes_with_another <= inventory.max_bytes
    }

    /// Writes one spare checkout. It goes to the inventory, or to the request that claimed it.
    fn write_one(&self, refill: &Refill) -> Result<(), CheckoutError> {
        let key = refill.key();
        let unfinished = Arc::new(Unfinished::default());
        let mut for_claimant = lock(&unfinished.files);
        lock(&self.inventory).unfinished.insert(key, unfinished.clone());

        let written = FreshCheckout::write_spare(
            &self.context,
            &refill.target,
            &refill.snapshot,
            &refill.extras,
            &refill.cancel,
            &unfinished.claimed,
        );

        let mut inventory = lock(&self.inventory);
        let was_claimed = inventory.unfinished.remove(&key).is_none();
        let files = written?;
        if was_claimed {
            *for_claimant = Some(files);
        } else {
            inventory.finished.push_back(Spare { key, files });
        }
        Ok(())
    }

    /// Enforces the limits on number and size. Returns whether that deleted a spare checkout.
    fn evict_excess(&self) -> bool {
        let max_count = self.context.settings.spares.saturating_mul(MAX_CONNECTIONS);
        let mut evicted = Vec::new();
        let mut inventory = lock(&self.inventory);
        while inventory.finished.len() > max_count || inventory.bytes() > inventory.max_bytes {
            evicted.push(inventory.finished.pop_front());
        }
        // Dropping a checkout may delete its files on this thread, so the lock is released first.
        drop(inventory);
        !evicted.is_empty()
    }
}

impl Inventory {
    fn bytes(&self) -> u64 {
        self.finished.iter().map(|spare| spare.files.disk_bytes()).sum()
    }
}

/// A thread's entry in [`Inventory::refilling`]. The entry is removed however the thread ends.
struct Refilling {
    spares: Arc<SpareCheckouts>,
    /// `None` once the entry has been removed.
    key: Option<FilesKey>,
}

impl Refilling {
    fn run(mut self, refill: &Refill) -> Result<(), CheckoutError> {
        loop {
            let mut inventory = lock(&self.spares.inventory);
            if !self.spares.needs_another(&inventory, refill) {
                // This happens under the same lock as the check. Otherwise a request could take a
                // spare checkout in between, and count on this thread to replace it.
                inventory.refilling.remove(&refill.key());
                self.key = None;
                return Ok(());
            }
            drop(inventory);
            self.spares.write_one(refill)?;
            // If the thread went on, two connections could evict each other's checkouts for ever.
            if self.spares.evict_excess() {
                return Ok(());
            }
        }
    }
}

impl Drop for Refilling {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            lock(&self.spares.inventory).refilling.remove(&key);
        }
    }
}
