//! The git state that all steps of a runner share, and the one way to fetch into it.

use std::sync::Arc;

use crate::cancel::CancelOnDrop;
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::limits::HISTORY_DEPTH;
use crate::mirror::{Mirrors, Snapshot, Target, log_rebuild};
use crate::push_queue::PushQueues;
use crate::spares::{Refill, SpareCheckouts};
use crate::task::{run_blocking, run_on_network_thread};

pub(crate) struct GitState {
    pub(crate) context: Arc<Context>,
    mirrors: Mirrors,
    pub(crate) spares: Arc<SpareCheckouts>,
    pub(crate) push_queues: PushQueues,
    /// Stops the threads that write spare checkouts, once this state is dropped.
    stop_refills: CancelOnDrop,
}

/// The connection, the name and the commit that a checkout was made from. Its changes are pushed to
/// the same connection and name.
#[derive(Clone)]
pub(crate) struct CheckoutSource {
    pub(crate) state: Arc<GitState>,
    pub(crate) target: Target,
    /// What was checked out. Holding it keeps the mirror's files on disk.
    pub(crate) snapshot: Arc<Snapshot>,
}

impl GitState {
    pub(crate) fn new(context: Context, mirrors: Mirrors) -> Self {
        let context = Arc::new(context);
        Self {
            spares: Arc::new(SpareCheckouts::new(context.clone())),
            context,
            mirrors,
            push_queues: PushQueues::default(),
            stop_refills: CancelOnDrop::default(),
        }
    }

    /// Returns `target` as the remote had it at some moment after this call began.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        self.fetch_to_depth(target, HISTORY_DEPTH).await
    }

    /// [`GitState::fetch`], with `depth` commits of history in the mirror.
    pub(crate) async fn fetch_to_depth(
        self: &Arc<Self>,
        target: &Target,
        depth: i32,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        let mirror = self.mirrors.lock(&target.connection).await;
        let state = self.clone();
        let target = target.clone();
        run_on_network_thread(move |cancel| {
            let snapshot = mirror.fetch(&state.context, &target, depth, cancel)?;
            state.enforce_disk_limit(&snapshot);
            Ok(Arc::new(snapshot))
        })
        .await
    }

    /// Retires the mirror that `damaged` came from, after `error`, and fetches into a new one.
    pub(crate) async fn rebuild_mirror(
        self: &Arc<Self>,
        target: &Target,
        damaged: &Snapshot,
        error: &StorageError,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        log_rebuild(target, error);
        let store = damaged.store.clone();
        run_blocking(move |_| {
            store.retire();
            Ok::<_, StorageError>(())
        })
        .await?;
        self.fetch(target).await
    }

    /// Mirrors get the disk space first, and spare checkouts get what is left. This blocks.
    fn enforce_disk_limit(&self, just_fetched: &Snapshot) {
        let limit = self.context.settings.mirrors_bytes;
        let mirror_bytes = self.mirrors.trim(limit, just_fetched);
        self.spares.trim(limit.saturating_sub(mirror_bytes));
    }
}

impl CheckoutSource {
    /// The commit that was checked out, in hex. `None` if the repository is empty.
    pub(crate) fn commit(&self) -> Option<String> {
        self.snapshot.start_commit.map(|id| id.to_string())
    }

    /// Starts writing spare checkouts of the same commit, which takes `checkout_bytes` of disk.
    pub(crate) fn refill_spares(&self, checkout_bytes: u64) {
        self.state.spares.start_refill(Refill {
            target: self.target.clone(),
            snapshot: self.snapshot.clone(),
            checkout_bytes,
            cancel: self.state.stop_refills.flag(),
        });
    }
}
