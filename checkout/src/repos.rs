//! The entry point: every mirror and spare checkout under one directory.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use sandstep_policy::{Branch, Connection};

use crate::cancel::CancelOnDrop;
use crate::changes::PushQueues;
use crate::context::Context;
use crate::limits::HISTORY_DEPTH;
use crate::mirror::{Mirrors, Snapshot};
use crate::settings::Settings;
use crate::spares::SpareCheckouts;
use crate::task::blocking;
use crate::tree::Tree;
use crate::{CheckoutError, Prepared, StorageError, libgit2, remove_tree};

/// Mirrors and spare checkouts. Clones share them.
#[derive(Clone)]
pub struct Repos(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    mirrors: Mirrors,
    spares: Arc<SpareCheckouts>,
    pushes: PushQueues,
    /// Stops the making of spares when the last clone goes.
    background: CancelOnDrop,
}

/// What the name in a request may stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefLookup {
    /// A branch to push to. If it does not exist yet, it starts from the base branch.
    BranchOrNew,
    /// A commit's full id, a branch or a tag, which must exist.
    Revision,
    /// The same, but a name that stands for nothing gives the base branch.
    RevisionOrBase,
}

/// A branch of a connection, or what else `lookup` lets its name stand for.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) connection: Arc<Connection>,
    pub(crate) branch: Branch,
    pub(crate) lookup: RefLookup,
}

impl Repos {
    /// Takes over `dir`, keeping the mirrors of an earlier run and clearing everything else.
    ///
    /// No other runner may be using `dir`, and it must be on the same mount as the places where
    /// checkouts are put.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, StorageError> {
        libgit2::configure()?;
        fs::create_dir_all(dir)?;
        // Spares already belong to the steps' user, who must not reach them from the host.
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        let dir = dir.canonicalize()?;
        let scratch = dir.join("scratch");
        remove_tree(&scratch)?;
        DirBuilder::new().create(&scratch)?;
        let context = Arc::new(Context { settings, scratch_dir: scratch });
        Ok(Self(Arc::new(Shared {
            mirrors: Mirrors::open(dir.join("mirrors"))?,
            spares: Arc::new(SpareCheckouts::new(context.clone())),
            pushes: PushQueues::default(),
            background: CancelOnDrop::default(),
            context,
        })))
    }

    /// Fetches what `name` stands for, and writes out its files.
    pub async fn prepare(
        &self,
        connection: &Arc<Connection>,
        name: &Branch,
        lookup: RefLookup,
    ) -> Result<Prepared, CheckoutError> {
        let target = Target { connection: connection.clone(), branch: name.clone(), lookup };
        let snapshot = self.fetch(&target).await?.fit_for(&target)?;
        match self.write(&target, snapshot.clone()).await {
            Err(CheckoutError::Storage(error)) => {
                tracing::warn!(connection = connection.name, %error, "rebuilding a mirror");
                snapshot.store.retire();
                let snapshot = self.fetch(&target).await?.fit_for(&target)?;
                self.write(&target, snapshot).await
            }
            outcome => outcome,
        }
    }

    async fn write(
        &self,
        target: &Target,
        snapshot: Arc<Snapshot>,
    ) -> Result<Prepared, CheckoutError> {
        let (repos, target) = (self.clone(), target.clone());
        blocking(move |cancel| {
            let context = repos.context();
            let tree = match repos.0.spares.take(snapshot.store.key()) {
                Some(spare) => spare,
                None => Tree::new(context)?,
            };
            let tree = tree.advance(context, &target, &snapshot, cancel)?;
            Ok(Prepared::new(repos, target, snapshot, tree))
        })
        .await
    }

    /// The remote as it was at some moment after this call began.
    pub(crate) async fn fetch(&self, target: &Target) -> Result<Arc<Snapshot>, CheckoutError> {
        self.fetch_deep(target, HISTORY_DEPTH).await
    }

    /// [`Repos::fetch`], leaving `depth` commits of the branch in the mirror.
    pub(crate) async fn fetch_deep(
        &self,
        target: &Target,
        depth: i32,
    ) -> Result<Arc<Snapshot>, CheckoutError> {
        let Shared { context, mirrors, spares, .. } = &*self.0;
        let snapshot = mirrors.fetch(context, target, depth).await?;
        let mirror_bytes = mirrors.trim(context.settings.mirrors_bytes, snapshot.store.key());
        spares.trim(context.settings.mirrors_bytes.saturating_sub(mirror_bytes));
        Ok(Arc::new(snapshot))
    }

    /// Starts making spares like the checkout that was just used, which took `bytes` of disk.
    pub(crate) fn refill(&self, target: &Target, snapshot: &Arc<Snapshot>, bytes: u64) {
        let cancel = self.0.background.flag();
        self.0.spares.refill(target.clone(), snapshot.clone(), bytes, cancel);
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn pushes(&self) -> &PushQueues {
        &self.0.pushes
    }
}
