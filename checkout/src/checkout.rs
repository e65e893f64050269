//! A checkout before and after it is handed to a step.
//!
//! The files of a [`Prepared`] are the runner's own. Those of a [`Checkout`] are hostile, and only
//! [`Checkout::changes`] reads them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandstep_sandbox::StoppedWorkspace;

use crate::changes::Changes;
use crate::collect::find_changes;
use crate::error::{CheckoutError, CollectError};
use crate::keys::{CommitKey, Pushed, find_earlier_commit};
use crate::limits::CommitLimits;
use crate::settings::Owner;
use crate::state::CheckoutSource;
use crate::task::run_blocking;
use crate::worktree::{FreshCheckout, LeftOut, Manifest};

/// A commit's files, written where no step can see them yet. Dropping this deletes them.
pub struct Prepared {
    source: CheckoutSource,
    files: FreshCheckout,
}

impl Prepared {
    pub(crate) fn new(source: CheckoutSource, files: FreshCheckout) -> Self {
        Self { source, files }
    }

    /// The id of the commit, in hex. `None` if the repository is empty.
    pub fn commit(&self) -> Option<String> {
        self.source.commit()
    }

    /// The commit that an earlier [push](crate::Approved::push) made under `key`, if the branch had
    /// it when these files were fetched.
    pub async fn earlier_commit(&self, key: &CommitKey) -> Result<Option<Pushed>, CheckoutError> {
        let CheckoutSource { state, target, snapshot } = &self.source;
        let mut snapshot = snapshot.clone();
        find_earlier_commit(state, target, &mut snapshot, key).await
    }

    /// Gives the files to `owner`, and renames their directory to `dir`, which must not exist.
    ///
    /// With no `owner`, the files stay with [`Settings::owner`](crate::Settings::owner).
    pub async fn move_to(
        self,
        dir: &Path,
        owner: Option<Owner>,
    ) -> Result<Checkout, CheckoutError> {
        let Self { source, files } = self;
        let dir = dir.to_owned();
        run_blocking(move |cancel| {
            let disk_bytes = files.disk_bytes();
            let history_bytes = files.history_bytes();
            let manifest = files.hand_over(&dir, owner, cancel)?;
            source.refill_spares(disk_bytes);
            let left_out = LeftOut::find(&manifest.root);
            Ok(Checkout { source, manifest: Arc::new(manifest), dir, left_out, history_bytes })
        })
        .await
    }
}

/// A checkout that a step may change. The caller removes its directory.
pub struct Checkout {
    source: CheckoutSource,
    manifest: Arc<Manifest>,
    dir: PathBuf,
    left_out: LeftOut,
    history_bytes: u64,
}

impl Checkout {
    /// The id of the commit that was checked out, in hex. `None` if the repository is empty.
    pub fn commit(&self) -> Option<String> {
        self.source.commit()
    }

    /// The branch that new branches start from, if the remote has it.
    ///
    /// This is `None` for a checkout of the remote's default branch, if the connection names some
    /// other branch as its base.
    pub fn base_branch(&self) -> Option<&str> {
        self.source.snapshot.base_branch.as_deref()
    }

    /// The size of the packs in the checkout's `.git`. They hold everything that was fetched over
    /// the connection, including other branches.
    pub fn history_bytes(&self) -> u64 {
        self.history_bytes
    }

    /// The submodules and LFS files whose content is absent.
    pub fn left_out(&self) -> &LeftOut {
        &self.left_out
    }

    /// Finds what the step changed, and copies it out of the step's directory.
    ///
    /// `workspace` must be the one that the files were moved into. Only a stopped sandbox gives it,
    /// which proves that no process of the step can change the files while they are read.
    pub async fn changes(
        &self,
        workspace: &StoppedWorkspace<'_>,
        limits: CommitLimits,
    ) -> Result<Changes, CollectError> {
        if self.dir.parent() != Some(workspace.path()) {
            return Err(CollectError::WrongWorkspace);
        }
        let source = self.source.clone();
        let manifest = self.manifest.clone();
        let dir = self.dir.clone();
        run_blocking(move |cancel| {
            let context = &source.state.context;
            let store = &source.snapshot.store;
            let diff = find_changes(&dir, &manifest, store, context, limits, cancel)?;
            Ok(Changes::new(source, diff))
        })
        .await
    }
}
