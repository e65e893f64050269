//! [`Changes`]: what a step changed, before anyone has decided whether it may be pushed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use git2::Oid;
use sandstep_policy::SecretMatcher;

use super::patch::{self, Hashing};
use super::secrets::SecretSearch;
use crate::collect::{Diff, Unselected};
use crate::error::{CheckoutError, CollectError, StorageError};
use crate::keys::Pushed;
use crate::limits::CommitLimits;
use crate::mirror::Snapshot;
use crate::objects::{CommitPaths, open_odb};
use crate::refusal::RefusedPaths;
use crate::state::CheckoutSource;
use crate::task::{run_blocking, run_on_suitable_thread};
use crate::worktree::FileUpdates;

/// What a step changed. This holds copies of the new files, so the step's directory may be removed.
/// Clones share those copies.
#[derive(Clone)]
pub struct Changes {
    pub(super) source: CheckoutSource,
    pub(super) diff: Arc<Diff>,
}

/// What there is to know about a patch, once it is written.
#[derive(Debug)]
pub struct WrittenPatch {
    /// The SHA-256 of its bytes, in hex.
    pub sha256: String,
    /// Whether it has `***` in place of a secret, so that it is not quite the step's change.
    pub is_masked: bool,
}

impl Changes {
    pub(crate) fn new(source: CheckoutSource, diff: Diff) -> Self {
        Self { source, diff: Arc::new(diff) }
    }

    /// The paths that were added, changed or deleted, sorted, for people to read. Bytes that are
    /// not UTF-8 are replaced. Refused paths are not among them.
    pub fn paths(&self) -> Vec<String> {
        self.diff.edits.iter().map(|edit| edit.path.to_str_lossy().into_owned()).collect()
    }

    /// Whether the step left everything as it was: nothing changed, and nothing was refused.
    pub fn is_empty(&self) -> bool {
        self.diff.edits.is_empty() && self.refused_paths().is_none()
    }

    /// The paths that cannot be committed. If there are any, the changes are not approved, and the
    /// patch holds only the other paths.
    pub fn refused_paths(&self) -> Option<&RefusedPaths> {
        let refused = &self.diff.refused;
        (refused.count > 0).then_some(refused)
    }

    /// The first changed path that is inside a submodule. If there is one, the changes are not approved.
    /// The patch has it all the same.
    pub fn first_path_in_submodule(&self) -> Option<String> {
        let edit = self.diff.edits.iter().find(|edit| edit.is_in_submodule)?;
        Some(edit.path.to_str_lossy().into_owned())
    }

    /// The changed paths that the request did not want committed.
    pub fn unselected(&self) -> &Unselected {
        &self.diff.unselected
    }

    /// Checks that the changes fit in a commit. They may have been collected under higher limits.
    pub fn check_limits(&self, limits: CommitLimits) -> Result<(), CollectError> {
        self.diff.check_limits(limits)
    }

    /// Writes the changes to `path` as a patch, with `***` for each secret that the step added.
    pub async fn write_patch(
        &self,
        path: &Path,
        secrets: &SecretMatcher,
    ) -> Result<WrittenPatch, StorageError> {
        let changes = self.clone();
        let secrets = secrets.clone();
        let path = path.to_owned();
        run_blocking(move |cancel| {
            let search = SecretSearch::new(&secrets, &changes.source, &changes.diff, cancel)?;
            let mut file = BufWriter::new(Hashing::new(File::create(path)?));
            let is_masked = patch::write(&search, &mut file)?;
            file.flush()?;
            Ok(WrittenPatch { sha256: file.get_ref().sha256(), is_masked })
        })
        .await
    }

    /// Gets the files ready that make these changes in a checkout of the commit that they were made on.
    pub(crate) async fn to_file_updates(&self) -> Result<FileUpdates, CheckoutError> {
        let Self { source, diff } = self.clone();
        run_on_suitable_thread(source.extras.lfs, move |cancel| {
            let blobs = source.blobs(cancel)?;
            // A change of the mode alone has no new blob.
            let content_of = |id| diff.new_blobs.content(id).or_else(|_| blobs.content(id));
            let commit = source.snapshot.start_commit;
            let lfs = source.lfs_connection();
            FileUpdates::of_versions(
                &source.state.context,
                &blobs,
                commit,
                &diff.new_versions(),
                &content_of,
                lfs,
            )
        })
        .await
    }

    /// The branch that new branches start from, if the remote has it.
    pub fn base_branch(&self) -> Option<&str> {
        self.source.snapshot.base_branch.as_deref()
    }

    /// Whether `commit`, which is in the mirror of `snapshot`, makes exactly these changes.
    pub(super) async fn are_those_of(
        &self,
        commit: &Pushed,
        snapshot: &Snapshot,
    ) -> Result<bool, CheckoutError> {
        let mut its_paths = commit.paths.clone();
        let mut our_paths = self.paths();
        its_paths.sort();
        our_paths.sort();
        if its_paths != our_paths {
            return Ok(false);
        }
        let id = Oid::from_str(&commit.sha)?;
        let store = snapshot.store.clone();
        let diff = self.diff.clone();
        run_blocking(move |_| {
            let odb = open_odb(&[&store])?;
            let mut committed = CommitPaths::new(&odb, Some(id))?;
            for edit in &diff.edits {
                if committed.find(&edit.path)?.version != edit.new {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await
    }

    /// See [`SecretSearch::first_path_with_secret`].
    pub(super) async fn first_path_with_secret(
        &self,
        secrets: &SecretMatcher,
    ) -> Result<Option<String>, StorageError> {
        let changes = self.clone();
        let secrets = secrets.clone();
        run_blocking(move |cancel| {
            let search = SecretSearch::new(&secrets, &changes.source, &changes.diff, cancel)?;
            search.first_path_with_secret()
        })
        .await
    }
}
