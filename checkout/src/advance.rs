//! Moves a session's checkout on to the commit that was just made of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use git2::Oid;

use crate::checkout::Checkout;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::mirror::Snapshot;
use crate::objects::{Blobs, Commit, CommitPaths, changed_paths, open_odb};
use crate::task::run_blocking;
use crate::worktree::{FileUpdates, relist};

/// A checkout after a commit, and the files that it must be given to match that commit.
pub struct Advanced {
    /// From now on, the changes are those since the commit.
    pub checkout: Checkout,
    /// What other people had pushed before the commit. There is nothing unless it was rebased. Until
    /// these files are written, the checkout's changes would undo that work.
    pub others_work: FileUpdates,
    /// What `git status` and `git log` need to know of the commit. The runner does not rely on it.
    pub dot_git: FileUpdates,
}

impl Checkout {
    /// `commit`, in hex, must be a pushed commit of this checkout's changes. Nothing is written here.
    pub async fn advance_to(&self, commit: &str) -> Result<Advanced, CheckoutError> {
        let mut checkout = self.clone();
        let new = self.source.state.fetch_as_of(&self.source.target, Some(commit)).await?;
        let commit = Oid::from_str(commit)?;
        run_blocking(move |cancel| {
            let source = &checkout.source;
            let context = &source.state.context;
            let blobs = Blobs::open(&new.store, context.mirror_spooler(cancel))?;
            // This comes first, since it checks the names and the sizes.
            let manifest =
                relist(&checkout.manifest, commit, &blobs, context.settings.checkout_bytes)?;
            let others_work = others_work(context, &blobs, &source.snapshot, &new, commit)?;
            let dot_git = FileUpdates::of_dot_git(
                context,
                &source.target,
                &source.snapshot,
                &new,
                &manifest,
            )?;
            drop(blobs);

            checkout.manifest = Arc::new(manifest);
            checkout.source.snapshot = new;
            Ok(Advanced { checkout, others_work, dot_git })
        })
        .await
    }
}

/// The files that changed between what was checked out and the parent of `commit`.
fn others_work(
    context: &Context,
    blobs: &Blobs<'_>,
    old: &Snapshot,
    new: &Snapshot,
    commit: Oid,
) -> Result<FileUpdates, CheckoutError> {
    // The mirror may have been replaced, and only the old one is sure to have the old commit.
    let odb = open_odb(&[&new.store, &old.store])?;
    let parent = Commit::read(&odb, commit)?.parents.first().copied();
    let old_tree = Commit::tree_of(&odb, old.start_commit)?;

    let mut in_commit = CommitPaths::new(&odb, Some(commit))?;
    let mut versions = BTreeMap::new();
    for path in changed_paths(&odb, old_tree, Commit::tree_of(&odb, parent)?)? {
        let version = in_commit.find(&path)?.version;
        versions.insert(path, version);
    }
    FileUpdates::of_versions(context, blobs, Some(commit), &versions, &|id| blobs.content(id))
}
