//! The check that stands between a step's changes and a push.
//!
//! Only [`Approved`] can push, and only [`Changes::approve`] can make one, because its field is
//! private to this file. So every commit that the runner pushes has passed the rules below.
//!
//! The rules on branches and paths hold against a hostile step. The search for secrets does not: it
//! catches accidents. A step that splits a secret, or encodes it in a way that [`SecretMatcher`]
//! does not know, gets it into the commit.

use sandstep_policy::{PathRefusal, PushRefusal, SecretMatcher, Team, quote};

use super::collected::Changes;
use super::new_commit::NewCommit;
use super::push::push;
use crate::error::{PushError, StorageError};
use crate::keys::Pushed;
use crate::refusal::RefusedPaths;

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
}

/// Why changes may not be pushed. They can still be written as a patch.
#[derive(Debug, thiserror::Error)]
pub enum NotApproved {
    /// The step added a secret to the name, the link target or the content at this path. A secret
    /// in the path itself is shown as `***`.
    #[error("{:?} holds a secret, so nothing was pushed; write it outside the checkout", quote(.0))]
    Secret(String),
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
        team.admit_push(&target.name)?;
        target.connection.admit_push(&target.name)?;
        for edit in &self.diff.edits {
            team.admit_path(&edit.path)?;
            target.connection.admit_path(&edit.path)?;
        }
        if let Some(refused) = self.refused_paths() {
            return Err(NotApproved::UncommittablePaths(refused.clone()));
        }
        if self.is_empty() {
            return Err(NotApproved::Empty);
        }
        Ok(Approved { changes: self.clone() })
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
        push(&self.changes, commit).await
    }
}
