//! Moves a session's checkout on to the commit that was just made of it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use git2::{Odb, Oid};

use crate::checkout::{Checkout, DotGitContent};
use crate::error::CheckoutError;
use crate::keys::{CommitKey, Pushed, find_earlier_commit};
use crate::limits::HISTORY_DEPTH;
use crate::mirror::History;
use crate::objects::{Blobs, Commit, CommitPaths, GitMode, HistoryPack, changed_paths, open_odb};
use crate::state::{CheckoutSource, Origin};
use crate::task::run_on_suitable_thread;
use crate::worktree::{FileUpdates, relist};

/// A checkout after a commit, and the files that it must be given to match that commit.
pub struct Advanced {
    /// From now on, the changes are those since the commit.
    pub checkout: Checkout,
    /// What other people had pushed before the commit. There is nothing unless it was rebased. Until
    /// these files are written, the checkout's changes would undo that work.
    pub others_work: FileUpdates,
    /// What `git status` and `git log` need to know of the commit. The runner does not rely on it.
    pub dot_git: Result<FileUpdates, CheckoutError>,
}

impl Checkout {
    /// Asks the remote for the commit that a push made under `key`, if the branch has one now.
    pub async fn commit_with_key(&self, key: &CommitKey) -> Result<Option<Pushed>, CheckoutError> {
        let source = &self.source;
        let mut latest = source.state.fetch(&source.target).await?;
        find_earlier_commit(&source.state, &source.target, &mut latest, key).await
    }

    /// Notes that [`Advanced::dot_git`] was written. Until then, each later one has its objects too.
    pub fn note_dot_git_written(&mut self) {
        let DotGitContent { snapshot, commits, unwritten } = &mut self.in_dot_git;
        Arc::make_mut(commits).extend(unwritten.drain());
        *snapshot = self.source.snapshot.clone();
    }

    /// `commit`, in hex, must be a pushed commit of this checkout's changes. Nothing is written here.
    pub async fn advance_to(&self, commit: &str) -> Result<Advanced, CheckoutError> {
        let mut checkout = self.clone();
        let target = &self.source.target;
        let new =
            self.source.state.fetch_as_of(target, Some(commit), target.commits_only()).await?;
        let commit = Oid::from_str(commit)?;
        run_on_suitable_thread(self.source.extras.lfs, move |cancel| {
            let source = &checkout.source;
            let context = &source.state.context;
            let blobs = Blobs::open(&new.store, context.mirror_spooler(cancel))?;
            // This comes first, since it checks the names and the sizes.
            let manifest =
                relist(&checkout.manifest, commit, &blobs, context.settings.checkout_bytes)?;
            // The mirror may have been replaced, and only the old one is sure to have the old commit.
            let old = &source.snapshot;
            let DotGitContent { snapshot: last_written, commits: in_dot_git, .. } =
                checkout.in_dot_git.clone();
            let odb = open_odb(&[&new.store, &old.store, &last_written.store])?;
            let others_work = others_work(source, &blobs, &odb, commit)?;

            let unsent = History::walk_until(&odb, commit, HISTORY_DEPTH, cancel, |id| {
                in_dot_git.contains(&id)
            })?;
            checkout.boundary.extend(&unsent.boundary);
            let recent: HashSet<Oid> = unsent.commits().collect();
            let dot_git = HistoryPack::of_commits(
                &odb,
                &recent,
                &in_dot_git,
                last_written.start_commit,
                cancel,
            )
            .and_then(|pack| {
                let Checkout { source, boundary, .. } = &checkout;
                FileUpdates::of_dot_git(
                    context,
                    &source.target,
                    &blobs,
                    pack,
                    boundary,
                    commit,
                    &manifest,
                )
            });
            let is_rebased =
                Commit::read(&odb, commit)?.parents.first() != old.start_commit.as_ref();
            drop((odb, blobs));

            checkout.in_dot_git.unwritten = recent;
            checkout.manifest = Arc::new(manifest);
            checkout.source.snapshot = new;
            checkout.source.origin = Origin::Branch;
            checkout.source.extras.may_be_outdated |= is_rebased;
            Ok(Advanced { checkout, others_work, dot_git })
        })
        .await
    }
}

/// The files that changed between what was checked out and the parent of `commit`.
fn others_work(
    source: &CheckoutSource,
    blobs: &Blobs<'_>,
    odb: &Odb<'_>,
    commit: Oid,
) -> Result<FileUpdates, CheckoutError> {
    let parent = Commit::read(odb, commit)?.parents.first().copied();
    let old_tree = Commit::tree_of(odb, source.snapshot.start_commit)?;

    let mut in_commit = CommitPaths::new(odb, Some(commit))?;
    let mut versions = BTreeMap::new();
    for path in changed_paths(odb, old_tree, Commit::tree_of(odb, parent)?)? {
        let version = in_commit.find(&path)?.version;
        // A submodule keeps the files that it was checked out with.
        let is_submodule = version.is_some_and(|version| version.mode == GitMode::Submodule);
        if !(is_submodule && source.extras.submodules.contains_key(&path)) {
            versions.insert(path, version);
        }
    }
    let context = &source.state.context;
    FileUpdates::of_versions(
        context,
        blobs,
        Some(commit),
        &versions,
        &|id| blobs.content(id),
        source.lfs_connection(),
    )
}
