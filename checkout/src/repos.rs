//! The entry point: [`Repos`] owns the mirrors, spare checkouts and layers, and prepares files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use sandstep_policy::{Branch, Connection};
use sandstep_protocol::{History, PullRequest, PullRequestFields};
use sandstep_sandbox::remove_tree;

use crate::changes::{Changes, StoredPatch, restore};
use crate::checkout::{FreshFiles, Prepared};
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::libgit2;
use crate::merge_base::{At, fetch_for_checkout};
use crate::mirror::{Mirrors, Purpose, RefLookup, Target};
use crate::pull_request::{self, PullRequestError};
use crate::settings::{CheckoutKind, Owner, Settings};
use crate::state::{CheckoutSource, GitState};
use crate::task::run_blocking;
use crate::worktree::{FileUpdates, FreshCheckout, FreshOverlay};

/// The repositories of all connections. Clones share them.
#[derive(Clone)]
pub struct Repos {
    state: Arc<GitState>,
}

impl Repos {
    /// Takes over `dir`. The mirrors of an earlier run are kept, and its other files are removed.
    /// This blocks.
    ///
    /// No other runner may be using `dir`. It must be on the same mount as the steps' workspaces,
    /// because checkouts are renamed into those. Layers are directories in `dir/layers`.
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
        let context = Context { settings, scratch_dir, forges: Arc::default() };
        let state = GitState::new(context, mirrors, dir.join("layers"))?;
        Ok(Self { state: Arc::new(state) })
    }

    /// Fetches the commit that `name` stands for, and gets its files ready as a checkout of `kind`.
    /// `lookup` says whether `name` must be a branch, or may also be a tag or a commit's id.
    ///
    /// The files go to `owner`. With none, those of a plain checkout go to [`Settings::owner`], and
    /// those of an overlay stay with the runner's user.
    pub async fn prepare(
        &self,
        connection: &Arc<Connection>,
        name: &Branch,
        lookup: RefLookup,
        history: Option<History>,
        kind: CheckoutKind,
        owner: Option<Owner>,
    ) -> Result<Prepared, CheckoutError> {
        let state = &self.state;
        let target = Target::new(connection, name, lookup, history);
        let (target, snapshot) = fetch_for_checkout(state, target, At::Tip).await?;
        snapshot.check_usable(&target)?;
        let source = CheckoutSource { state: state.clone(), target, snapshot, kind, owner };
        match write_files(source.clone()).await {
            // The mirror may be damaged, so there is one more try with a new mirror.
            Err(CheckoutError::Storage(error)) => {
                let snapshot = state
                    .rebuild_mirror(&source.target, &source.snapshot, &error, Purpose::Checkout)
                    .await?;
                snapshot.check_usable(&source.target)?;
                write_files(CheckoutSource { snapshot, ..source }).await
            }
            result => result,
        }
    }

    /// Does what [`Self::prepare`] does for the branch `name`, but with the files of `commit`, which is
    /// in hex. With `None`, there are no files.
    pub async fn prepare_as_of(
        &self,
        connection: &Arc<Connection>,
        name: &Branch,
        commit: Option<&str>,
        history: Option<History>,
        kind: CheckoutKind,
        owner: Option<Owner>,
    ) -> Result<Prepared, CheckoutError> {
        let target = Target::new(connection, name, RefLookup::BranchOrNew, history);
        let (target, snapshot) =
            fetch_for_checkout(&self.state, target, At::Commit(commit)).await?;
        write_files(CheckoutSource { state: self.state.clone(), target, snapshot, kind, owner })
            .await
    }

    /// Makes the changes of a stored patch again, to be approved and pushed to `branch`.
    pub async fn restore(
        &self,
        connection: &Arc<Connection>,
        branch: &Branch,
        patch: StoredPatch,
    ) -> Result<Changes, CheckoutError> {
        let target = Target::new(connection, branch, RefLookup::BranchOrNew, None);
        restore(&self.state, target, patch).await
    }

    /// Gets the files ready that apply a stored patch to a checkout of its base. `name` and `lookup` are
    /// those of that checkout.
    pub async fn files_of_patch(
        &self,
        connection: &Arc<Connection>,
        name: &Branch,
        lookup: RefLookup,
        patch: StoredPatch,
    ) -> Result<FileUpdates, CheckoutError> {
        let target = Target::new(connection, name, lookup, None);
        restore(&self.state, target, patch).await?.to_file_updates().await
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
    run_blocking(move |cancel| {
        let CheckoutSource { state, target, snapshot, .. } = &source;
        let files = match state.spares.take(snapshot.store.id()) {
            Some(spare) => spare,
            None => FreshCheckout::empty(&state.context)?,
        };
        let files = files.update(&state.context, target, snapshot, cancel)?;
        Ok(Prepared::new(source, FreshFiles::Plain(files)))
    })
    .await
}

/// Finds or writes the commit's layers, and writes an upper directory for them.
async fn write_overlay(source: CheckoutSource) -> Result<Prepared, CheckoutError> {
    let top = source.state.layers.provide(source.layer_request()).await?;
    run_blocking(move |cancel| {
        let CheckoutSource { state, target, snapshot, owner, .. } = &source;
        let files = FreshOverlay::new(&state.context, target, snapshot, top, *owner, cancel)?;
        Ok(Prepared::new(source, FreshFiles::Overlay(files)))
    })
    .await
}
