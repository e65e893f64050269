//! The check that stands between a step's changes and a push.
//!
//! Only [`Approved`] can push, and only [`Changes::approve`] can make one, because its field is
//! private to this file. So every commit that the runner pushes has passed the rules below.
//!
//! The rules on branches and paths hold against a hostile step. The search for secrets does not: it
//! catches accidents. A step that splits a secret, or encodes it in a way that [`SecretMatcher`]
//! does not know, gets it into the commit.

use std::collections::BTreeSet;

use sandstep_policy::{PathRefusal, PushRefusal, SecretMatcher, Team, quote};

use super::collected::Changes;
use super::new_commit::NewCommit;
use super::push::push;
use crate::error::{CheckoutError, PushError, StorageError};
use crate::keys::Pushed;
use crate::mirror::RefLookup;
use crate::objects::{Commit, changed_paths, open_odb};
use crate::refusal::RefusedPaths;
use crate::state::Origin;
use crate::task::run_blocking;

/// Changes that add none of the secrets that their step was given, and that both the team and the
/// connection may push to this branch and these paths.
///
/// ```
/// # use sandstep_checkout::{Approved, Changes, NewCommit};
/// async fn deliver(approved: Approved) {
///     let _ = approved.push(&NewCommit::default()).await;
/// }
/// ```
///
/// Changes that have not been approved cannot be pushed:
///
/// ```compile_fail,E0599
/// # use sandstep_checkout::{Approved, Changes, NewCommit};
/// async fn deliver(changes: Changes) {
///     let _ = changes.push(&NewCommit::default()).await;
/// }
/// ```
pub struct Approved {
    changes: Changes,
    /// Why the branch may not be made at the commit that was checked out, if it may not.
    start_refusal: Option<String>,
}

/// Why changes may not be pushed. They can still be written as a patch.
#[derive(Debug, thiserror::Error)]
pub enum NotApproved {
    /// The step added a secret to the name, the link target or the content at this path. A secret
    /// in the path itself is shown as `***`.
    #[error("{:?} holds a secret, so nothing was pushed; write it outside the checkout", quote(.0))]
    Secret(String),
    /// The checkout was of a tag or a commit, and named no branch.
    #[error("there is no branch to push to")]
    NoBranch,
    /// The team or the connection may not push to the branch.
    #[error(transparent)]
    Branch(#[from] PushRefusal),
    /// One of the changed paths is among the `protected_paths` of the team or the connection.
    #[error(transparent)]
    ProtectedPath(#[from] PathRefusal),
    /// The runner cannot commit some paths for any team, such as a nested repository or Git LFS
    /// content. So it commits none of the step's work.
    #[error("nothing was pushed: {0}")]
    UncommittablePaths(RefusedPaths),
    /// The step changed a file of a submodule, which belongs to another repository.
    #[error("{:?} is in a submodule, so nothing was pushed; change it through that repository's own connection", quote(.0))]
    InSubmodule(String),
    /// There is nothing to commit.
    #[error("there are no changes to push")]
    Empty,
    /// The search for secrets could not read the runner's own files.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Changes {
    /// Checks that `team` may push these changes to the branch that was checked out, and searches
    /// what the step added for `secrets`. The search does not find a secret that the step disguised.
    pub async fn approve(
        &self,
        team: &Team,
        secrets: &SecretMatcher,
    ) -> Result<Approved, NotApproved> {
        // Secrets come first. The other refusals quote a path, and may cut it in the middle of a
        // secret, which the mask would then not recognise.
        if let Some(path) = self.first_path_with_secret(secrets).await? {
            return Err(NotApproved::Secret(path));
        }
        let target = &self.source.target;
        if target.lookup != RefLookup::BranchOrNew {
            return Err(NotApproved::NoBranch);
        }
        team.admit_push(&target.name)?;
        target.connection.admit_push(&target.name)?;
        for edit in &self.diff.edits {
            team.admit_path(&edit.path)?;
            target.connection.admit_path(&edit.path)?;
        }
        if let Some(refused) = self.refused_paths() {
            return Err(NotApproved::UncommittablePaths(refused.clone()));
        }
        if let Some(path) = self.first_path_in_submodule() {
            return Err(NotApproved::InSubmodule(path));
        }
        if self.is_empty() {
            return Err(NotApproved::Empty);
        }
        Ok(Approved { changes: self.clone(), start_refusal: self.start_refusal(team).await? })
    }

    /// A new branch gets all that its first commit's parent has changed. If that parent is from a fork,
    /// the push would carry a stranger's change to a protected path into the repository.
    async fn start_refusal(&self, team: &Team) -> Result<Option<String>, StorageError> {
        if self.source.origin != Origin::Elsewhere {
            return Ok(None);
        }
        let snapshot = self.source.snapshot.clone();
        let paths = run_blocking(move |cancel| {
            let odb = open_odb(&[&snapshot.store])?;
            let own_tree = Commit::tree_of(&odb, snapshot.start_commit)?;
            let bases = snapshot.shown.possible_merge_bases(&odb, cancel)?;
            // With no base branch, every file counts as changed.
            let mut paths = BTreeSet::new();
            for base in bases.iter().copied().map(Some).chain(bases.is_empty().then_some(None)) {
                cancel.check()?;
                paths.extend(changed_paths(&odb, Commit::tree_of(&odb, base)?, own_tree)?);
            }
            Ok(paths)
        });
        let paths = match paths.await {
            Ok(paths) => paths,
            Err(CheckoutError::Storage(error)) => return Err(error),
            Err(unknown) => return Ok(Some(unknown.to_string())),
        };
        let connection = &self.source.target.connection;
        let admit =
            |path: &Vec<u8>| team.admit_path(path).and_then(|()| connection.admit_path(path));
        Ok(paths.iter().try_for_each(admit).err().map(|refusal| refusal.to_string()))
    }
}

impl Approved {
    /// Commits the changes on the branch's current tip, as the connection's author, and pushes.
    ///
    /// With a key, nothing is pushed if the branch already has a commit that carries that key.
    /// That commit is returned instead, with [`Pushed::earlier`] set, whatever these changes are.
    ///
    /// A push cannot be called off once its pack has been sent, so it may still land after its
    /// future was dropped. Later pushes to the branch wait until it has ended.
    pub async fn push(&self, commit: &NewCommit) -> Result<Pushed, PushError> {
        self.push_if(commit, || std::future::ready(true)).await
    }

    /// The same, but each attempt is made only if `is_wanted` says so once nothing else holds it up.
    pub async fn push_if<F: Future<Output = bool>>(
        &self,
        commit: &NewCommit,
        is_wanted: impl Fn() -> F,
    ) -> Result<Pushed, PushError> {
        push(&self.changes, commit, self.start_refusal.clone(), is_wanted).await
    }
}
