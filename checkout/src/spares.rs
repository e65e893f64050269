//! Checkouts written ahead of need. No step has touched one, and each is handed out once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use crate::CheckoutError;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::mirror::{Key, Snapshot};
use crate::repos::Target;
use crate::task::lock;
use crate::tree::Tree;

/// Connections that can have a full set of spares at once. Each spare's listing is in memory.
const CONNECTIONS: usize = 4;

pub(crate) struct SpareCheckouts {
    context: Arc<Context>,
    shelf: Mutex<Shelf>,
    /// The connections that have a thread making spares.
    refilling: Mutex<HashSet<Key>>,
}

#[derive(Default)]
struct Shelf {
    /// Oldest first.
    trees: VecDeque<(Key, Tree)>,
    drafts: HashMap<Key, Arc<Draft>>,
    /// The disk space that mirrors leave for spares.
    room: u64,
}

/// A spare that is being written. Its maker holds the lock, and leaves the tree there if a request
/// has claimed it.
#[derive(Default)]
struct Draft {
    claimed: CancelFlag,
    tree: Mutex<Option<Tree>>,
}

impl SpareCheckouts {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, shelf: Mutex::default(), refilling: Mutex::default() }
    }

    /// A finished spare, or else the one that is being written, as far as it has got: finishing
    /// that is quicker than starting another beside it. This blocks.
    pub(crate) fn take(&self, key: Key) -> Option<Tree> {
        let mut shelf = lock(&self.shelf);
        if let Some(index) = shelf.trees.iter().position(|(owner, _)| *owner == key) {
            return shelf.trees.remove(index).map(|(_, tree)| tree);
        }
        let draft = shelf.drafts.remove(&key)?;
        drop(shelf);
        draft.claimed.set();
        lock(&draft.tree).take()
    }

    /// Drops the oldest spares until the rest fit in `room` bytes.
    pub(crate) fn trim(&self, room: u64) {
        lock(&self.shelf).room = room;
        self.evict();
    }

    /// Makes spares of about `bytes` each on a thread of its own, unless that is under way.
    pub(crate) fn refill(
        self: &Arc<Self>,
        target: Target,
        snapshot: Arc<Snapshot>,
        bytes: u64,
        cancel: CancelFlag,
    ) {
        let key = snapshot.store.key();
        let start = |keys: &mut HashSet<Key>| keys.len() < CONNECTIONS && keys.insert(key);
        if !self.wants(key, bytes) || !start(&mut lock(&self.refilling)) {
            return;
        }
        let turn = Refilling { spares: self.clone(), key };
        let spawned = std::thread::Builder::new().name("spare-checkout".into()).spawn(move || {
            // On Linux this lowers one thread's priority: running steps come first.
            let _ = rustix::process::nice(10);
            match turn.spares.fill(&target, &snapshot, bytes, &cancel) {
                Err(error) if !cancel.is_set() => {
                    tracing::warn!(connection = target.connection.name, %error, "no spare made");
                }
                _ => {}
            }
        });
        if let Err(error) = spawned {
            tracing::warn!(%error, "cannot start a thread to make spare checkouts");
        }
    }

    fn fill(
        &self,
        target: &Target,
        snapshot: &Snapshot,
        bytes: u64,
        cancel: &CancelFlag,
    ) -> Result<(), CheckoutError> {
        let key = snapshot.store.key();
        while self.wants(key, bytes) {
            let draft = Arc::new(Draft::default());
            let mut slot = lock(&draft.tree);
            lock(&self.shelf).drafts.insert(key, draft.clone());
            let tree = Tree::draft(&self.context, target, snapshot, cancel, &draft.claimed);
            let mut shelf = lock(&self.shelf);
            match shelf.drafts.remove(&key) {
                Some(_) => shelf.trees.push_back((key, tree?)),
                None => *slot = Some(tree?),
            }
            drop((shelf, slot));
            // Going on after an eviction could have two connections evict each other for ever.
            if self.evict() {
                break;
            }
        }
        Ok(())
    }

    fn wants(&self, key: Key, bytes: u64) -> bool {
        let shelf = lock(&self.shelf);
        let held = shelf.trees.iter().filter(|(owner, _)| *owner == key).count();
        held < self.context.settings.spares && bytes.saturating_mul(held as u64 + 1) <= shelf.room
    }

    /// Enforces the limits on count and size, and says whether that took a spare.
    fn evict(&self) -> bool {
        let mut evicted = Vec::new();
        let mut shelf = lock(&self.shelf);
        while shelf.trees.len() > self.context.settings.spares.saturating_mul(CONNECTIONS)
            || shelf.trees.iter().map(|(_, tree)| tree.bytes()).sum::<u64>() > shelf.room
        {
            evicted.push(shelf.trees.pop_front());
        }
        // Dropping a tree may delete its files on this thread, so the lock goes first.
        drop(shelf);
        !evicted.is_empty()
    }
}

/// Marks a connection as being refilled until dropped.
struct Refilling {
    spares: Arc<SpareCheckouts>,
    key: Key,
}

impl Drop for Refilling {
    fn drop(&mut self) {
        lock(&self.spares.refilling).remove(&self.key);
    }
}
