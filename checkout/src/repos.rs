//! The entry point: [`Repos`] owns the mirrors, spare checkouts and layers, and prepares files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use sandstep_lfs::Cache;
use sandstep_policy::{Branch, Connection};
use sandstep_protocol::{PullRequest, PullRequestFields};
use sandstep_sandbox::remove_tree;

use crate::changes::{Changes, StoredPatch, restore};
use crate::checkout::{FreshFiles, Prepared};
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::extras::Submodule;
use crate::fetch_source::fetch_source;
use crate::keyed_locks::KeyedLocks;
use crate::libgit2;
use crate::mirror::Mirrors;
use crate::pull_request::{self, PullRequestError};
use crate::request::{CheckoutRequest, Start};
use crate::settings::{CheckoutKind, Owner, Settings};
use crate::state::{CheckoutSource, GitState};
use crate::task::{run_blocking, run_on_suitable_thread};
use crate::worktree::{FreshCheckout, FreshOverlay};

/// The repositories of all connections. Clones share them.
#[derive(Clone)]
pub struct Repos {
    state: Arc<GitState>,
}

impl Repos {
    /// Takes over `dir`. The mirrors and the LFS content of an earlier run are kept, and its other files
    /// are removed.
    /// This blocks.
    ///
    /// No other runner may be using `dir`. It must be on the same mount as the steps' workspaces,
    /// so that checkouts can be renamed into those. Layers are directories in `dir/layers`.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, StorageError> {
        libgit2::configure()?;
        fs::create_dir_all(dir)?;
        // Spare checkouts and layers belong to a step's user, who must not reach them from the host.
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        let dir = dir.canonicalize()?;

        let scratch_dir = dir.join("scratch");
        remove_tree(&scratch_dir)?;
        fs::create_dir(&scratch_dir)?;
        let mirrors = Mirrors::open(dir.join("mirrors"))?;
        let lfs_cache =
            Cache::open(dir.join("lfs"), scratch_dir.clone(), settings.mirrors_bytes / 2)?;
        let context = Context {
            settings,
            scratch_dir,
            forges: Arc::default(),
            lfs_cache,
            lfs_downloads: KeyedLocks::default(),
        };
        let state = GitState::new(context, mirrors, dir.join("layers"))?;
        Ok(Self { state: Arc::new(state) })
    }

    /// Fetches the commit that `request` asks for, and gets its files ready as a checkout of `kind`.
    ///
    /// The files go to `owner`. With none, those of a plain checkout go to [`Settings::owner`], and
    /// those of an overlay stay with the runner's user.
    pub async fn prepare(
        &self,
        request: &CheckoutRequest,
        kind: CheckoutKind,
        owner: Option<Owner>,
    ) -> Result<Prepared, CheckoutError> {
        let state = &self.state;
        let source = fetch_source(state, request, kind, owner).await?;
        // The mirror may be the last place that has the commit of an earlier step.
        let can_fetch_again = !matches!(request.start, Start::Commit(_));
        match write_files(source.clone()).await {
            // A mirror may be damaged, so there is one more try with new ones.
            Err(CheckoutError::Storage(error)) if can_fetch_again => {
                state.retire_mirror(&source.target, &source.snapshot, &error).await?;
                for Submodule { target, snapshot } in source.extras.submodules.values() {
                    state.retire_mirror(target, snapshot, &error).await?;
                }
                write_files(fetch_source(state, request, kind, owner).await?).await
            }
            result => result,
        }
    }

    /// Makes the changes of a stored patch again, to be approved and pushed. `request` names the commit
    /// that the patch was made on, and the branch that it is to go to.
    pub async fn restore(
        &self,
        request: CheckoutRequest,
        patch: StoredPatch,
    ) -> Result<Changes, CheckoutError> {
        restore(&self.state, request, patch).await
    }

    /// Makes sure that `branch` has one open pull request, with these fields. It is safe to repeat.
    pub async fn open_or_update_pull_request(
        &self,
        connection: &Arc<Connection>,
        branch: &Branch,
        fields: PullRequestFields,
    ) -> Result<PullRequest, PullRequestError> {
        let context = self.state.context.clone();
        pull_request::open_or_update(context, connection.clone(), branch.clone(), fields).await
    }
}

async fn write_files(source: CheckoutSource) -> Result<Prepared, CheckoutError> {
    match source.kind {
        CheckoutKind::Plain => write_plain(source).await,
        CheckoutKind::Overlay => write_overlay(source).await,
    }
}

/// Brings a spare checkout up to date, or writes a new checkout if there is no spare one.
async fn write_plain(source: CheckoutSource) -> Result<Prepared, CheckoutError> {
    run_on_suitable_thread(source.extras.lfs, move |cancel| {
        let CheckoutSource { state, target, snapshot, extras, .. } = &source;
        let files = match state.spares.take(extras.key(&snapshot.store)) {
            Some(spare) => spare,
            None => FreshCheckout::empty(&state.context)?,
        };
        let files = files.update(&state.context, target, snapshot, extras, cancel)?;
        Ok(Prepared::new(source, FreshFiles::Plain(files)))
    })
    .await
}

/// Finds or writes the commit's layers, and writes an upper directory for them.
async fn write_overlay(source: CheckoutSource) -> Result<Prepared, CheckoutError> {
    let top = source.state.layers.provide(source.layer_request()).await?;
    run_blocking(move |cancel| {
        let CheckoutSource { state, target, snapshot, extras, owner, .. } = &source;
        let files =
            FreshOverlay::new(&state.context, target, snapshot, extras, top, *owner, cancel)?;
        Ok(Prepared::new(source, FreshFiles::Overlay(files)))
    })
    .await
}
