//! Finding or writing the stack of layers that a step needs, and flattening deep stacks.
//!
//! A family writes one layer at a time. So steps that arrive together share one write, and a second
//! branch gets a thin layer over the first one's, instead of a whole tree beside it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use sandstep_sandbox::{MAX_OVERLAY_LAYERS, remove_tree};
use tokio::sync::OwnedMutexGuard;

use super::choose;
use super::inventory::{Family, Forgotten, Inventory, Purpose};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::keyed_locks::KeyedLocks;
use crate::limits::MAX_STACK_DEPTH;
use crate::mirror::{Snapshot, Target};
use crate::task::{lock, run_on_own_thread, run_on_suitable_thread};
use crate::worktree::{Layer, LayerContent};

const _: () = assert!(MAX_STACK_DEPTH <= MAX_OVERLAY_LAYERS);

/// How many families can have a stack flattened at once. Any other tries again at its next commit.
const MAX_FLATTENING: usize = 4;

pub(crate) struct Layers {
    context: Arc<Context>,
    /// Holds the directory of each layer.
    dir: PathBuf,
    inventory: Mutex<Inventory>,
    write_locks: KeyedLocks<Family>,
    flattening: Mutex<HashSet<Family>>,
    /// Stops the work that no request waits for.
    stop: CancelFlag,
}

/// A stack that is wanted.
#[derive(Clone)]
pub(crate) struct LayerRequest {
    pub(crate) target: Target,
    pub(crate) content: LayerContent,
    /// A snapshot of the same commit, or of its parent. Its history shows which stacks are near.
    pub(crate) nearby: Arc<Snapshot>,
}

impl LayerRequest {
    fn family(&self) -> Family {
        Family { files: self.content.extras.key(&self.content.store), owner: self.content.owner }
    }
}

impl Layers {
    /// Takes over `dir`, and removes the layers that an earlier run left in it. This blocks.
    pub(crate) fn open(context: Arc<Context>, dir: PathBuf, stop: CancelFlag) -> io::Result<Self> {
        // The directory itself stays, because the backend may have opened it already.
        fs::create_dir_all(&dir)?;
        for entry in fs::read_dir(&dir)? {
            remove_tree(&entry?.path())?;
        }
        Ok(Self {
            context,
            dir,
            inventory: Mutex::default(),
            write_locks: KeyedLocks::default(),
            flattening: Mutex::default(),
            stop,
        })
    }

    /// Returns the topmost layer of a stack that shows what `request` asks for.
    pub(crate) async fn provide(
        self: &Arc<Self>,
        request: LayerRequest,
    ) -> Result<Arc<Layer>, CheckoutError> {
        // A stack that exists must not wait for the writing of some other one.
        if let Some(top) = self.find(&request) {
            self.keep(&request, &top);
            return Ok(top);
        }
        let permit = self.write_locks.get(request.family()).lock_owned().await;
        let layers = self.clone();
        run_on_suitable_thread(request.content.extras.lfs, move |cancel| {
            layers.find_or_write(request, permit, cancel)
        })
        .await
    }

    /// Writes a stack that a step is likely to ask for soon, unless its family is busy. This blocks.
    pub(crate) fn write_ahead(
        self: &Arc<Self>,
        request: LayerRequest,
    ) -> Result<(), CheckoutError> {
        // A stack that is too large to keep would be deleted as soon as it was written.
        if !lock(&self.inventory).keeps_any(request.family()) {
            return Ok(());
        }
        if let Ok(permit) = self.write_locks.get(request.family()).try_lock_owned() {
            self.find_or_write(request, permit, &self.stop)?;
        }
        Ok(())
    }

    /// Forgets the least recently used stacks until the rest fit in `max_bytes`.
    pub(crate) fn trim(&self, max_bytes: u64) {
        let _forgotten = lock(&self.inventory).trim(max_bytes);
    }

    fn find(&self, request: &LayerRequest) -> Option<Arc<Layer>> {
        let stacks = lock(&self.inventory).stacks_of(request.family());
        let suitable = stacks.into_iter().filter(|stack| stack.shows(&request.content));
        suitable.min_by_key(|stack| stack.depth())
    }

    fn keep(&self, request: &LayerRequest, top: &Arc<Layer>) -> Forgotten {
        let purpose = Purpose::Name(request.target.name.to_string());
        lock(&self.inventory).keep(request.family(), purpose, top.clone())
    }

    fn find_or_write(
        self: &Arc<Self>,
        request: LayerRequest,
        permit: OwnedMutexGuard<()>,
        cancel: &CancelFlag,
    ) -> Result<Arc<Layer>, CheckoutError> {
        // Whoever held the lock before may have written this very stack.
        if let Some(top) = self.find(&request) {
            self.keep(&request, &top);
            return Ok(top);
        }
        let history = &request.nearby.history;
        let stacks = lock(&self.inventory).stacks_of(request.family());
        let below = choose::nearest(stacks, history);
        let top = Layer::write(&self.context, &self.dir, &request.content, below, cancel)?;
        let top = Arc::new(top);
        let forgotten = self.keep(&request, &top);
        // Dropping a layer may delete its files on this thread, and a step must not wait for that.
        drop(permit);
        if top.depth() == MAX_STACK_DEPTH {
            self.start_flattening(request, top.clone());
        }
        drop(forgotten);
        Ok(top)
    }

    /// Starts a thread that writes what the stack `deep` shows as a stack of fewer layers.
    fn start_flattening(self: &Arc<Self>, request: LayerRequest, deep: Arc<Layer>) {
        let family = request.family();
        let mut flattening = lock(&self.flattening);
        if flattening.len() == MAX_FLATTENING || !flattening.insert(family) {
            return;
        }
        drop(flattening);

        let flattening = Flattening { layers: self.clone(), family };
        run_on_own_thread("flatten-layers", move || {
            let layers = &flattening.layers;
            let below = choose::kept_by_flattening(&deep);
            match Layer::write(&layers.context, &layers.dir, &request.content, below, &layers.stop)
            {
                Ok(flat) => {
                    let _forgotten = lock(&layers.inventory).replace(family, &deep, flat.into());
                }
                Err(_) if layers.stop.is_set() => {}
                Err(error) => {
                    let connection = &request.target.connection.name;
                    tracing::warn!(connection, %error, "cannot flatten the layers of a checkout");
                }
            }
        });
    }
}

/// A thread's entry in [`Layers::flattening`]. The entry is removed however the thread ends.
struct Flattening {
    layers: Arc<Layers>,
    family: Family,
}

impl Drop for Flattening {
    fn drop(&mut self) {
        lock(&self.layers.flattening).remove(&self.family);
    }
}
