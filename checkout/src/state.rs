//! The git state that all steps of a runner share, and the one way to fetch into it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use git2::Oid;
use sandstep_policy::{Branch, Connection};

use crate::cancel::{CancelFlag, CancelOnDrop};
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::extras::Extras;
use crate::layers::{LayerRequest, Layers};
use crate::limits::MIRROR_DEPTHS;
use crate::mirror::{
    Mirrors, Purpose, PushedCommit, RecentSnapshots, RefLookup, RevisionKind, Snapshot, Target,
    log_rebuild,
};
use crate::objects::{Blobs, open_odb, parse_full_id};
use crate::push_queue::PushQueues;
use crate::settings::{CheckoutKind, Owner};
use crate::spares::{Refill, SpareCheckouts};
use crate::store::MirrorId;
use crate::task::{run_blocking, run_on_network_thread, run_on_own_thread};
use crate::worktree::LayerContent;

pub(crate) struct GitState {
    pub(crate) context: Arc<Context>,
    mirrors: Mirrors,
    pub(crate) spares: Arc<SpareCheckouts>,
    pub(crate) layers: Arc<Layers>,
    pub(crate) push_queues: PushQueues,
    pub(crate) recent_submodules: RecentSnapshots,
    /// When each deep mirror was last found to be too large or too slow to fetch for a merge base.
    pub(crate) failed_deepenings: Mutex<HashMap<MirrorId, Instant>>,
    /// Stops the threads that write spare checkouts and layers, once this state is dropped.
    stop_background_work: CancelOnDrop,
}

/// The connection, the name and the commit that a checkout was made from. Its changes are pushed to
/// the same connection and name.
#[derive(Clone)]
pub(crate) struct CheckoutSource {
    pub(crate) state: Arc<GitState>,
    pub(crate) target: Target,
    /// What was checked out. Holding it keeps the mirror's files on disk.
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) origin: Origin,
    pub(crate) extras: Extras,
    pub(crate) kind: CheckoutKind,
    /// Who gets the files. With `None`, a plain checkout's stay with the owner in the settings.
    pub(crate) owner: Option<Owner>,
}

/// Where the commit of a checkout was found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// On the checkout's own branch, or on the base branch in its place.
    Branch,
    /// The request's `ref` names it, and a branch or a tag is at it.
    BranchOrTag,
    /// The request's `ref` names it, and it may be from someone who cannot push, as a pull request from
    /// a fork is.
    Elsewhere,
}

impl GitState {
    pub(crate) fn new(context: Context, mirrors: Mirrors, layers_dir: PathBuf) -> io::Result<Self> {
        let context = Arc::new(context);
        let stop_background_work = CancelOnDrop::default();
        let layers = Layers::open(context.clone(), layers_dir, stop_background_work.flag())?;
        Ok(Self {
            layers: Arc::new(layers),
            spares: Arc::new(SpareCheckouts::new(context.clone())),
            context,
            mirrors,
            push_queues: PushQueues::default(),
            recent_submodules: RecentSnapshots::default(),
            failed_deepenings: Mutex::default(),
            stop_background_work,
        })
    }

    /// Returns `target` as the remote had it at some moment after this call began.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        self.fetch_to_depth(target, target.mirror_depth).await
    }

    /// [`GitState::fetch`], with `depth` commits of history in the mirror.
    pub(crate) async fn fetch_to_depth(
        self: &Arc<Self>,
        target: &Target,
        depth: i32,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        self.fetch_for(target, Purpose::Commits { depth }).await
    }

    pub(crate) async fn fetch_for(
        self: &Arc<Self>,
        target: &Target,
        purpose: Purpose,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        let mirror = self.mirrors.lock(target).await;
        let state = self.clone();
        let target = target.clone();
        run_on_network_thread(move |cancel| {
            let snapshot = mirror.fetch(&state.context, &target, purpose, cancel)?;
            state.enforce_disk_limit(&snapshot);
            Ok(Arc::new(snapshot))
        })
        .await
    }

    /// Returns a snapshot whose mirror has `commit`. It usually has it still, from an earlier step.
    pub(crate) async fn fetch_with_commit(
        self: &Arc<Self>,
        target: &Target,
        commit: Option<Oid>,
        purpose: Purpose,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        let latest = self.fetch_for(target, purpose).await?;
        latest.check_usable(target)?;
        let Some(commit) = commit else { return Ok(latest) };
        if has_commit(&latest, commit).await? {
            return Ok(latest);
        }
        // The step that had the commit may have used another mirror, and the server may no longer send it.
        for depth in MIRROR_DEPTHS.into_iter().filter(|depth| *depth != target.mirror_depth) {
            let other = Target { mirror_depth: depth, ..target.clone() };
            if self.mirrors.has(&other) {
                let snapshot = self.fetch_for(&other, purpose.in_mirror_of(&other)).await?;
                if has_commit(&snapshot, commit).await? {
                    return Ok(snapshot);
                }
            }
        }
        let name = Branch::parse(&commit.to_string()).map_err(|_| no_commit(target, commit))?;
        self.fetch_for(&Target { name, lookup: RefLookup::Revision, ..target.clone() }, purpose)
            .await
    }

    /// Returns `target` as if it were at `commit`, which is in hex. `None` stands for no files at all.
    pub(crate) async fn fetch_as_of(
        self: &Arc<Self>,
        target: &Target,
        commit: Option<&str>,
        purpose: Purpose,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        let parse = |hex: &str| parse_full_id(hex.as_bytes()).ok_or_else(|| no_commit(target, hex));
        let commit = commit.map(parse).transpose()?;
        let latest = self.fetch_with_commit(target, commit, purpose).await?;
        let is_of_a_branch = matches!(latest.kind, RevisionKind::Branch | RevisionKind::BaseBranch);
        if is_of_a_branch && latest.start_commit == commit {
            return Ok(latest);
        }
        let target = target.clone();
        run_blocking(move |cancel| latest.with_history_of(&target, commit, cancel).map(Arc::new))
            .await
    }

    /// Retires the mirror that `damaged` came from, after `error`. The next fetch goes into a new one.
    pub(crate) async fn retire_mirror(
        &self,
        target: &Target,
        damaged: &Snapshot,
        error: &StorageError,
    ) -> Result<(), StorageError> {
        log_rebuild(target, error);
        let store = damaged.store.clone();
        run_blocking(move |_| {
            store.retire();
            Ok(())
        })
        .await
    }

    /// LFS content and mirrors get the disk space first. What is left goes to spare checkouts or to
    /// layers: a runner makes only one kind of checkout. This blocks.
    fn enforce_disk_limit(&self, just_fetched: &Snapshot) {
        let limit =
            self.context.settings.mirrors_bytes.saturating_sub(self.context.lfs_cache.bytes());
        let mirror_bytes = self.mirrors.trim(limit, just_fetched);
        self.recent_submodules.forget_retired();
        let bytes_left = limit.saturating_sub(mirror_bytes);
        self.spares.trim(bytes_left);
        self.layers.trim(bytes_left);
    }
}

async fn has_commit(snapshot: &Snapshot, commit: Oid) -> Result<bool, CheckoutError> {
    let store = snapshot.store.clone();
    run_blocking(move |_| Ok(open_odb(&[&store])?.exists(commit))).await
}

fn no_commit(target: &Target, id: impl ToString) -> CheckoutError {
    CheckoutError::NoRevision { connection: target.connection.name.clone(), name: id.to_string() }
}

impl CheckoutSource {
    /// The commit that was checked out, in hex. `None` if the repository is empty.
    pub(crate) fn commit(&self) -> Option<String> {
        self.snapshot.start_commit.map(|id| id.to_string())
    }

    /// The blobs of the commit, and those of its submodules.
    pub(crate) fn blobs<'a>(&'a self, cancel: &'a CancelFlag) -> Result<Blobs<'a>, git2::Error> {
        let stores = self.extras.stores_with(&self.snapshot.store);
        Blobs::open_all(stores, self.state.context.mirror_spooler(cancel))
    }

    /// The connection to get LFS content from, if the checkout has any.
    pub(crate) fn lfs_connection(&self) -> Option<&Connection> {
        self.extras.lfs.then_some(&*self.target.connection)
    }

    /// Starts writing spare checkouts of the same commit, which takes `checkout_bytes` of disk.
    pub(crate) fn refill_spares(&self, checkout_bytes: u64) {
        self.state.spares.start_refill(Refill {
            target: self.target.clone(),
            snapshot: self.snapshot.clone(),
            extras: self.extras.clone(),
            checkout_bytes,
            cancel: self.state.stop_background_work.flag(),
        });
    }

    /// What a stack of layers must show for this checkout.
    pub(crate) fn layer_request(&self) -> LayerRequest {
        let content = LayerContent {
            connection: self.target.connection.clone(),
            extras: self.extras.clone(),
            store: self.snapshot.store.clone(),
            packs: self.snapshot.packs_for(&self.target).to_vec(),
            commit: self.snapshot.start_commit,
            owner: self.owner,
        };
        LayerRequest { target: self.target.clone(), content, nearby: self.snapshot.clone() }
    }

    /// Starts to get ready for a step on a commit that the remote has just accepted: the commit goes
    /// into the mirror, and gets its layer. `latest` is what it was built on.
    pub(crate) fn prepare_next_step(&self, pushed: PushedCommit, latest: Arc<Snapshot>) {
        // The lock is taken before the push is answered, so that the next fetch finds the commit.
        let Some(mirror) = self.state.mirrors.try_lock(pushed.store.id()) else { return };
        let context = self.state.context.clone();
        // A commit that was rebased may have other submodules than this checkout has.
        let is_rebased =
            self.extras.may_be_outdated || self.snapshot.start_commit != Some(pushed.parent);
        let has_same_extras = self.extras.submodules.is_empty() || !is_rebased;
        let layers = (self.kind == CheckoutKind::Overlay && has_same_extras)
            .then(|| self.state.layers.clone());
        let extras = self.extras.clone();
        let stop = self.state.stop_background_work.flag();
        let target = self.target.clone();
        let owner = self.owner;
        run_on_own_thread("after-push", move || {
            let connection = target.connection.clone();
            let prepare = || {
                let Some(packs) = mirror.add_pushed(&context, &pushed, &stop)? else {
                    return Ok(());
                };
                let Some(layers) = layers else { return Ok(()) };
                let packs = if connection.isolate_history { Vec::new() } else { packs };
                let commit = Some(pushed.id);
                let content = LayerContent {
                    connection: connection.clone(),
                    extras,
                    store: pushed.store,
                    packs,
                    commit,
                    owner,
                };
                layers.write_ahead(LayerRequest { target, content, nearby: latest })
            };
            if let Err(error) = prepare()
                && !stop.is_set()
            {
                tracing::warn!(connection = connection.name, %error, "cannot prepare a pushed commit");
            }
        });
    }
}
