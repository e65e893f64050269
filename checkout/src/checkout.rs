//! A checkout before and after it is handed to a step.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::Stage;
use crate::landed::{self, CommitKey};
use crate::mirror::Snapshot;
use crate::objects::Blobs;
use crate::repos::Target;
use crate::task::blocking;
use crate::tree::{Record, Tree};
use crate::{Changes, CheckoutError, CollectError, CommitLimits, Owner, Pushed, Repos, collect};

/// Files that are written but not yet where a step can see them. Dropping it deletes them.
pub struct Prepared {
    origin: Origin,
    tree: Tree,
}

/// A checkout that a step may change. Its directory is the caller's to remove.
pub struct Checkout {
    origin: Origin,
    record: Arc<Record>,
    dir: PathBuf,
    left_out: LeftOut,
    history_bytes: u64,
}

/// Paths whose real content is not in a checkout.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// Submodules, which are empty directories.
    pub submodules: Vec<String>,
    /// Git LFS files, which are pointers.
    pub lfs: Vec<String>,
}

impl LeftOut {
    /// Whether the checkout is complete.
    pub fn is_empty(&self) -> bool {
        self.submodules.is_empty() && self.lfs.is_empty()
    }
}

/// Where a checkout came from, and so where its changes go.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) repos: Repos,
    pub(crate) target: Target,
    pub(crate) snapshot: Arc<Snapshot>,
}

impl Prepared {
    pub(crate) fn new(repos: Repos, target: Target, snapshot: Arc<Snapshot>, tree: Tree) -> Self {
        Self { origin: Origin { repos, target, snapshot }, tree }
    }

    /// The commit that the files are of, in hex; `None` if the repository is empty.
    pub fn commit(&self) -> Option<String> {
        self.origin.snapshot.tip.map(|id| id.to_string())
    }

    /// The commit that [`Approved::push`](crate::Approved::push) made under `key`, if the branch had it when these
    /// files were fetched.
    pub async fn earlier_commit(&self, key: &CommitKey) -> Result<Option<Pushed>, CheckoutError> {
        let Origin { repos, target, snapshot } = &self.origin;
        landed::find(repos, target, &mut snapshot.clone(), key).await
    }

    /// Renames the files to `dest`, which must not exist, after giving them to `owner`. With
    /// `None` they stay with [`Settings::owner`](crate::Settings::owner).
    pub async fn move_to(
        self,
        dest: &Path,
        owner: Option<Owner>,
    ) -> Result<Checkout, CheckoutError> {
        let (Self { origin, tree }, dir) = (self, dest.to_owned());
        blocking(move |cancel| {
            let bytes = tree.bytes();
            let history_bytes = tree.history_bytes();
            let record = tree.hand_over(&dir, owner, cancel)?;
            origin.repos.refill(&origin.target, &origin.snapshot, bytes);
            let left_out = record.listing.left_out();
            Ok(Checkout { origin, record: Arc::new(record), dir, left_out, history_bytes })
        })
        .await
    }
}

impl Checkout {
    /// The commit that was checked out, in hex; `None` if the repository is empty.
    pub fn commit(&self) -> Option<String> {
        self.origin.snapshot.tip.map(|id| id.to_string())
    }

    /// The branch that new branches start from, if the remote has it. A checkout of the remote's
    /// own default branch has no other as its base.
    pub fn base_branch(&self) -> Option<&str> {
        self.origin.snapshot.base.as_deref()
    }

    /// The size of the packs in its `.git`, which hold all that was fetched over the connection.
    pub fn history_bytes(&self) -> u64 {
        self.history_bytes
    }

    /// The submodules and LFS files whose content is absent.
    pub fn left_out(&self) -> &LeftOut {
        &self.left_out
    }

    /// Finds what the step changed, and copies it out of the step's directory.
    ///
    /// Call this only once every process of the step is dead.
    pub async fn changes(&self, limits: CommitLimits) -> Result<Changes, CollectError> {
        let (origin, record, dir) = (self.origin.clone(), self.record.clone(), self.dir.clone());
        blocking(move |cancel| {
            let context = origin.repos.context();
            let stage = Stage::new(context)?;
            let blobs = Blobs::open(&origin.snapshot.store, context.mirror_spooler(cancel))?;
            let found = collect::find(&dir, &record, &blobs, &stage, limits, cancel)?;
            drop(blobs);
            Ok(Changes::new(origin, stage, found))
        })
        .await
    }
}
