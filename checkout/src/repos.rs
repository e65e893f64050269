//! The entry point: [`Repos`] owns the mirrors and spare checkouts, and prepares a step's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use sandstep_policy::{Branch, Connection};

use crate::checkout::Prepared;
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::libgit2;
use crate::mirror::{Mirrors, RefLookup, Snapshot, Target};
use crate::remove::remove_tree;
use crate::settings::Settings;
use crate::state::{CheckoutSource, GitState};
use crate::task::run_blocking;
use crate::worktree::FreshCheckout;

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
    /// because checkouts are renamed into those.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, StorageError> {
        libgit2::configure()?;
        fs::create_dir_all(dir)?;
        // Spare checkouts already belong to the steps' user, who must not reach them from the host.
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        let dir = dir.canonicalize()?;

        let scratch_dir = dir.join("scratch");
        remove_tree(&scratch_dir)?;
        fs::create_dir(&scratch_dir)?;
        let mirrors = Mirrors::open(dir.join("mirrors"))?;
        Ok(Self { state: Arc::new(GitState::new(Context { settings, scratch_dir }, mirrors)) })
    }

    /// Fetches the commit that `name` stands for, and writes out its files. `lookup` says whether
    /// `name` must be a branch, or may also be a tag or a commit's id.
    pub async fn prepare(
        &self,
        connection: &Arc<Connection>,
        name: &Branch,
        lookup: RefLookup,
    ) -> Result<Prepared, CheckoutError> {
        let target = Target { connection: connection.clone(), name: name.clone(), lookup };
        let snapshot = self.state.fetch(&target).await?;
        match self.write_files(&target, &snapshot).await {
            // The mirror may be damaged, so there is one more try with a new mirror.
            Err(CheckoutError::Storage(error)) => {
                let snapshot = self.state.rebuild_mirror(&target, &snapshot, &error).await?;
                self.write_files(&target, &snapshot).await
            }
            result => result,
        }
    }

    /// Brings a spare checkout up to `snapshot`, or writes a new checkout if there is no spare one.
    async fn write_files(
        &self,
        target: &Target,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Prepared, CheckoutError> {
        snapshot.check_usable(target)?;
        let source = CheckoutSource {
            state: self.state.clone(),
            target: target.clone(),
            snapshot: snapshot.clone(),
        };
        run_blocking(move |cancel| {
            let CheckoutSource { state, target, snapshot } = &source;
            let files = match state.spares.take(snapshot.store.id()) {
                Some(spare) => spare,
                None => FreshCheckout::empty(&state.context)?,
            };
            let files = files.update(&state.context, target, snapshot, cancel)?;
            Ok(Prepared::new(source, files))
        })
        .await
    }
}
