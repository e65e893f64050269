//! A checkout before and after it is handed to a step.
//!
//! The files of a [`Prepared`] are the runner's own. Those of a [`Checkout`] are hostile, and only
//! [`Checkout::changes`] reads them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::Oid;
use sandstep_policy::{Author, Connection};
use sandstep_sandbox::{LowerLayers, StoppedWorkspace};

use crate::changes::{Changes, StoredPatch, read_on};
use crate::collect::{Selection, StepTree, find_changes};
use crate::error::{CheckoutError, CollectError};
use crate::keys::{CommitKey, Pushed, find_earlier_commit};
use crate::limits::CommitLimits;
use crate::mirror::Snapshot;
use crate::objects::{Commit, open_odb};
use crate::state::{CheckoutSource, Origin};
use crate::task::run_blocking;
use crate::worktree::{FileUpdates, FreshCheckout, FreshOverlay, Layer, LeftOut, Manifest};

/// A commit's files, written where no step can see them yet. Dropping this deletes them.
pub struct Prepared {
    source: CheckoutSource,
    files: FreshFiles,
}

pub(crate) enum FreshFiles {
    Plain(FreshCheckout),
    Overlay(FreshOverlay),
}

impl Prepared {
    pub(crate) fn new(source: CheckoutSource, files: FreshFiles) -> Self {
        Self { source, files }
    }

    /// The id of the commit, in hex. `None` if the repository is empty.
    pub fn commit(&self) -> Option<String> {
        self.source.commit()
    }

    /// The names of the connections that its submodules come from, sorted.
    pub fn submodule_connections(&self) -> Vec<String> {
        let names =
            self.source.extras.submodules.values().map(|it| it.target.connection.name.clone());
        BTreeSet::from_iter(names).into_iter().collect()
    }

    /// The size of the packs in the checkout's `.git`. Unless the connection isolates history, they hold
    /// other branches too.
    pub fn history_bytes(&self) -> u64 {
        match &self.files {
            FreshFiles::Plain(files) => files.history_bytes(),
            FreshFiles::Overlay(files) => files.history_bytes(),
        }
    }

    /// Gets the files ready that apply a stored patch, which was made on this commit.
    pub async fn files_of_patch(&self, patch: StoredPatch) -> Result<FileUpdates, CheckoutError> {
        read_on(self.source.clone(), patch).await?.to_file_updates().await
    }

    /// The commit that an earlier [push](crate::Approved::push) made under `key`, if the branch had
    /// it when these files were fetched.
    pub async fn earlier_commit(&self, key: &CommitKey) -> Result<Option<Pushed>, CheckoutError> {
        let CheckoutSource { state, target, snapshot, origin, .. } = &self.source;
        let mut snapshot = match origin {
            Origin::Branch => snapshot.clone(),
            Origin::BranchOrTag | Origin::Elsewhere => state.fetch(target).await?,
        };
        find_earlier_commit(state, target, &mut snapshot, key).await
    }

    /// Moves the step's own directory to `dir`, which must not exist. To another file system, it is copied.
    ///
    /// For an overlay, that is the upper directory. The caller then mounts it over
    /// [`Checkout::lower_layers`].
    pub async fn move_to(self, dir: &Path) -> Result<Checkout, CheckoutError> {
        let Self { source, files } = self;
        let dir = dir.to_owned();
        run_blocking(move |cancel| {
            let top_layer;
            let manifest;
            match files {
                FreshFiles::Plain(files) => {
                    let disk_bytes = files.disk_bytes();
                    top_layer = None;
                    manifest = files.hand_over(&dir, source.owner, cancel)?;
                    source.refill_spares(disk_bytes);
                }
                FreshFiles::Overlay(files) => {
                    top_layer = Some(files.top.clone());
                    manifest = files.hand_over(&dir)?;
                }
            }
            let left_out = LeftOut::find(&manifest.root);
            let manifest = Arc::new(manifest);
            let boundary = source.snapshot.shown.boundary.clone();
            let snapshot = source.snapshot.clone();
            let in_dot_git = DotGitContent {
                commits: snapshot.shown.commits.clone(),
                snapshot,
                unwritten: HashSet::new(),
            };
            Ok(Checkout { source, in_dot_git, manifest, boundary, dir, top_layer, left_out })
        })
        .await
    }
}

/// A checkout that a step may change. The caller removes its directory.
#[derive(Clone)]
pub struct Checkout {
    pub(crate) source: CheckoutSource,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) in_dot_git: DotGitContent,
    /// The commits whose parents its `.git` lacks.
    pub(crate) boundary: BTreeSet<Oid>,
    /// The checkout's root, or the upper directory of its overlay.
    dir: PathBuf,
    /// `None` for a plain checkout.
    top_layer: Option<Arc<Layer>>,
    left_out: LeftOut,
}

/// What a checkout's `.git` has been given.
#[derive(Clone)]
pub(crate) struct DotGitContent {
    /// That of the commit which it was last put on.
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) commits: Arc<HashSet<Oid>>,
    /// The commits of the update that it has yet to be given.
    pub(crate) unwritten: HashSet<Oid>,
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

    /// Whether the connection's author made the branch's last commit. `None` if the remote had no
    /// such branch.
    pub async fn is_own_branch(&self) -> Result<Option<bool>, CheckoutError> {
        let CheckoutSource { state, mut snapshot, target, origin, .. } = self.source.clone();
        if origin != Origin::Branch {
            snapshot = state.fetch(&target).await?;
        }
        run_blocking(move |_| {
            let Some(tip) = snapshot.branch_tip() else { return Ok(None) };
            let committer = Commit::read(&open_odb(&[&snapshot.store])?, tip)?.committer;
            let Author { name, email } = &target.connection.author;
            Ok(Some(committer.starts_with(format!("{name} <{email}> ").as_bytes())))
        })
        .await
    }

    /// The layers that hold the files, if this checkout is an overlay.
    pub fn lower_layers(&self) -> Option<LowerLayers> {
        self.top_layer.as_ref().map(Layer::to_lower_layers)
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
        selection: &Selection,
    ) -> Result<Changes, CollectError> {
        let tree = self.find_in(workspace)?;
        let source = self.source.clone();
        let manifest = self.manifest.clone();
        let selection = selection.clone();
        run_blocking(move |cancel| {
            let diff = find_changes(&tree, &manifest, &source, limits, &selection, cancel)?;
            Ok(Changes::new(source, diff))
        })
        .await
    }

    /// The same checkout, whose changes are pushed under the rules and with the keys of `connection`.
    /// That must name the same repository.
    pub fn on_connection(&self, connection: &Arc<Connection>) -> Self {
        let mut checkout = self.clone();
        checkout.source.target.connection = connection.clone();
        checkout
    }

    /// Takes the files in `dir` for these, after a session's work. They must be of the same kind, and
    /// have begun as a checkout of the same commit.
    pub fn found_at(self, dir: PathBuf) -> Self {
        let manifest = Arc::new(self.manifest.for_other_files());
        Self { dir, manifest, ..self }
    }

    fn find_in(&self, workspace: &StoppedWorkspace<'_>) -> Result<StepTree, CollectError> {
        let dir = self.dir.clone();
        match (&self.top_layer, workspace.overlay()) {
            (None, None) if dir.parent() == Some(workspace.path()) => Ok(StepTree::Plain(dir)),
            (Some(_), Some(overlay)) if overlay.upper() == dir => {
                let merged = overlay.merged().try_clone_to_owned()?;
                Ok(StepTree::Overlay { merged, upper: dir })
            }
            _ => Err(CollectError::WrongWorkspace),
        }
    }
}
