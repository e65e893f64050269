//! One attempt at a push: build a commit on the branch's tip, and offer it to the server.
//!
//! The server is asked to move the branch only if it is still at that tip. A push never forces.

use std::collections::HashSet;
use std::io::Read;
use std::mem;
use std::sync::Arc;

use git2::{ObjectType, Odb, Oid};

use super::collected::Changes;
use super::edit_tree::EditTree;
use super::new_commit::NewCommit;
use crate::cancel::CancelFlag;
use crate::collect::Edit;
use crate::error::{PushError, RemoteError, StorageError};
use crate::limits::MAX_ADOPTED_PACK_BYTES;
use crate::mirror::{PushedCommit, Snapshot};
use crate::objects::{Commit, OutgoingPack, PackEntries, PackWriter, open_odb};
use crate::push_queue::BranchLock;
use crate::remote::{PushAnswer, RemoteClient};
use crate::state::{CheckoutSource, Origin};
use crate::task::{run_blocking, run_in_background};

/// What all the attempts of one push have in common.
pub(super) struct PendingPush {
    changes: Changes,
    commit: NewCommit,
    /// Why the branch may not be made at the commit that was checked out, if it may not.
    start_refusal: Option<String>,
    /// The step's new files, compressed.
    blobs: PackEntries,
    /// The thread of an attempt shares this struct. So the branch stays locked until the attempt
    /// has ended, even if the push's future has been dropped. This is `None` only while
    /// [`PendingPush::prepare`] waits for it.
    branch_lock: Option<BranchLock>,
}

/// A commit that was built and sent.
#[derive(Clone, Copy)]
pub(super) struct SentCommit {
    pub(super) id: Oid,
    pub(super) parent: Option<Oid>,
    /// Whether its parent is another commit than the one that the step ran on.
    pub(super) rebased: bool,
}

pub(super) struct Attempt {
    pub(super) commit: SentCommit,
    /// With an error, it is not known whether the branch was moved.
    pub(super) answer: Result<PushAnswer, RemoteError>,
}

impl PendingPush {
    /// Compresses the step's new files, and then waits for the team's other pushes to the branch.
    pub(super) async fn prepare(
        changes: &Changes,
        commit: &NewCommit,
        start_refusal: Option<String>,
    ) -> Result<Self, StorageError> {
        let to_pack = changes.clone();
        let blobs = run_blocking(move |cancel| pack_new_blobs(&to_pack, cancel)).await?;
        let mut pending = Self {
            changes: changes.clone(),
            commit: commit.clone(),
            start_refusal,
            blobs,
            branch_lock: None,
        };
        let CheckoutSource { state, target, .. } = &changes.source;
        pending.branch_lock = Some(state.push_queues.lock(target).await);
        Ok(pending)
    }

    /// Commits on what the remote had in `latest`, and sends that commit. This blocks while it
    /// waits for the server.
    ///
    /// `has_rebuilt_mirror` says that this push found a mirror damaged, and replaced it. The mirror
    /// that the step was checked out from is then no longer read.
    pub(super) fn attempt(
        &self,
        latest: &Arc<Snapshot>,
        has_rebuilt_mirror: bool,
        cancel: &CancelFlag,
    ) -> Result<Attempt, PushError> {
        let CheckoutSource { state, target, snapshot: checked_out, .. } = &self.changes.source;
        let parent = self.choose_parent(latest)?;

        // The mirror may have been replaced during the step, and only the old one is sure to have
        // the commit that was checked out.
        let mut stores = vec![&*latest.store];
        if !has_rebuilt_mirror && latest.store.dir() != checked_out.store.dir() {
            stores.push(&checked_out.store);
        }
        let mut trees_and_commit = PackWriter::new(state.context.spooler(u64::MAX, cancel));
        let commit = self.build_commit(&open_odb(&stores)?, parent, &mut trees_and_commit)?;
        let pack = OutgoingPack::new(&self.blobs, trees_and_commit.finish()?)?;

        let expected_tip = latest.branch_tip();
        let answer = RemoteClient::new(&state.context, &target.connection, cancel)
            .and_then(|client| client.push(&target.name, expected_tip, commit.id, &pack));
        if let Ok(PushAnswer::Accepted) = answer
            && let Some(pushed) = self.for_mirror(latest, commit.id, parent, &pack)
        {
            self.changes.source.prepare_next_step(pushed, latest.clone());
        }
        Ok(Attempt { commit, answer })
    }

    /// The commit `id` in the form that the mirror of `latest` can take, if it can take it.
    fn for_mirror(
        &self,
        latest: &Snapshot,
        id: Oid,
        parent: Option<Oid>,
        sent: &OutgoingPack<'_>,
    ) -> Option<PushedCommit> {
        // The pack lacks the files that were only moved, which a newer store might not have.
        let store = self.changes.source.snapshot.store.clone();
        if !Arc::ptr_eq(&store, &latest.store) || sent.size() > MAX_ADOPTED_PACK_BYTES {
            return None;
        }
        let mut pack = Vec::new();
        sent.reader().read_to_end(&mut pack).ok()?;
        let depth = self.changes.source.target.mirror_depth;
        Some(PushedCommit { id, parent: parent?, depth, pack, store })
    }

    /// The commit to build on. `None` if the repository is empty.
    fn choose_parent(&self, latest: &Snapshot) -> Result<Option<Oid>, PushError> {
        let CheckoutSource { target, snapshot: checked_out, origin, .. } = &self.changes.source;
        if let Some(tip) = latest.branch_tip() {
            return Ok(Some(tip));
        }
        if let Some(refusal) = &self.start_refusal {
            return Err(PushError::ProtectedStart(refusal.clone()));
        }
        if *origin != Origin::Branch {
            return Ok(checked_out.start_commit);
        }
        // The branch does not exist, so `latest` is of the base branch. A new branch starts where
        // the step did, but only if the base branch still has that commit. Otherwise the push would
        // bring back commits that someone has removed.
        let Some(step_started_at) = checked_out.start_commit else { return Ok(None) };
        if latest.history.contains(step_started_at) {
            return Ok(Some(step_started_at));
        }
        let base_branch_tip = latest.start_commit;
        if base_branch_tip.is_none() {
            let reason = "the branch and its base branch were deleted during the step".to_owned();
            return Err(PushError::Rejected { branch: target.name.to_string(), reason });
        }
        Ok(base_branch_tip)
    }

    /// Adds a commit of the step's edits on `parent` to `pack`, with the trees that it needs.
    fn build_commit(
        &self,
        odb: &Odb<'_>,
        parent: Option<Oid>,
        pack: &mut PackWriter<'_>,
    ) -> Result<SentCommit, PushError> {
        let CheckoutSource { target, snapshot: checked_out, .. } = &self.changes.source;
        let edits = EditTree::new(&self.changes.diff.edits);
        let parent_tree = Commit::tree_of(odb, parent)?;
        let checked_out_tree = Commit::tree_of(odb, checked_out.start_commit)?;
        let paths = edits.conflicts(odb, checked_out_tree, parent_tree)?;
        if !paths.is_empty() {
            return Err(PushError::Conflict { branch: target.name.to_string(), paths });
        }
        let tree = edits.apply(odb, parent_tree, pack)?;

        let rebased = parent != checked_out.start_commit;
        let rebased_from = if rebased { checked_out.start_commit } else { None };
        let commit = self.commit.encode(tree, parent, rebased_from, &target.connection.author)?;
        Ok(SentCommit { id: pack.add_object(ObjectType::Commit, &commit)?, parent, rebased })
    }
}

impl Drop for PendingPush {
    fn drop(&mut self) {
        // The blobs may be in a large temporary file, and closing that frees its disk space.
        let blobs = mem::take(&mut self.blobs);
        run_in_background(move || drop(blobs));
    }
}

fn pack_new_blobs(changes: &Changes, cancel: &CancelFlag) -> Result<PackEntries, StorageError> {
    let edits = &changes.diff.edits;
    // The server already has the content of a file that was only moved.
    let on_server: HashSet<Oid> = edits.iter().filter_map(Edit::old_blob).collect();
    // The limit on a commit has already bounded the size.
    let mut pack = PackWriter::new(changes.source.state.context.spooler(u64::MAX, cancel));
    for id in edits.iter().filter_map(Edit::new_blob) {
        if !on_server.contains(&id) {
            pack.add_blob(id, &changes.diff.new_blobs.content(id)?)?;
        }
    }
    Ok(pack.finish()?)
}
