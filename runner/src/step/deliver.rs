//! The last stages of a shell step or of a session's commit: find what was changed, store that as a
//! patch, and push it.
//!
//! The patch is stored before the push and deleted after it, so that the changes survive a crash or
//! a failed push. The push itself is in `delivery`.

use std::io;

use sandstep_checkout::{
    Changes, Checkout, CollectError, CommitLimits, NotApproved, RefusedPaths, Selection, Unselected,
};
use sandstep_policy::Policy;
use sandstep_protocol::Phase;
use sandstep_provenance::StepFacts;
use sandstep_sandbox::StoppedWorkspace;

use crate::delivery::{Destination, PushFailure, approve_and_push};
use crate::jobs::ChangedPaths;
use crate::store::{CommitPlan, Landed, Outlasts, PatchFlaw, PatchNote, StoreError};

/// Changes that are too large for a commit are still kept as a patch, up to these limits.
const MAX_KEPT_FILES: usize = 250_000;
const MAX_KEPT_BYTES: u64 = 2 << 30;

/// Where changes go, and what their commit says.
pub struct Deliverer<'a> {
    pub to: Destination<'a>,
    pub plan: &'a CommitPlan,
    pub facts: StepFacts,
}

/// The changes in a workspace, or why they are not known.
pub type Collected = Result<Changes, DeliveryError>;

/// What became of a step's changes. The paths and the errors are not masked yet.
pub struct Delivery {
    pub changed_paths: Vec<String>,
    /// The changes that `paths` or `trackedOnly` left out.
    pub unselected: Unselected,
    /// The commit, or `None` if nothing changed or the changes were only to be stored.
    pub outcome: Result<Option<Landed>, DeliveryError>,
}

impl Delivery {
    /// For changes of which nothing is known.
    pub fn failed(error: DeliveryError) -> Self {
        Self { changed_paths: Vec::new(), unselected: Unselected::default(), outcome: Err(error) }
    }
}

/// Some or all of a step's changes did not arrive where the step wanted them.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("the changes could not be collected: {0}")]
    NotCollected(CollectError),
    #[error(
        "the step changed more than {} files or {} bytes, which is over the limit for one commit \
         and too much to keep; list build output in .gitignore, or leave it out with \"paths\"",
        .0.files, .0.bytes
    )]
    TooLargeToKeep(CommitLimits),
    #[error("the patch could not be stored: {0}")]
    PatchNotStored(StoreError),
    /// Some paths can be neither committed nor put in a patch.
    #[error("{0}; the other changes are in the stored patch")]
    PathsRefused(RefusedPaths),
    #[error("{0}; the changes are stored as a patch")]
    NotPushed(PushFailure),
    /// A session's changes are neither pushed nor stored. They stay in the session.
    #[error(transparent)]
    Withheld(PushFailure),
    #[error("there were too many, so the patch has only those to files that are in the repository")]
    OnlyTracked,
    #[error("the patch leaves out {0} paths that others have changed meanwhile")]
    NotUpdated(usize),
    #[error("{0}; no patch could be stored either: {1}")]
    NeitherPushedNorStored(PushFailure, Box<StoreError>),
}

impl DeliveryError {
    /// Whether it is a rule of the policy that stands in the way.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::NotPushed(failure)
            | Self::Withheld(failure)
            | Self::NeitherPushedNorStored(failure, _) => failure.is_refusal(),
            other => matches!(other, Self::TooLargeToKeep(_)),
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::NotCollected(error) => matches!(error, CollectError::Storage(_)),
            Self::PatchNotStored(_) => true,
            Self::PathsRefused(_) | Self::TooLargeToKeep(_) | Self::Withheld(_) => false,
            Self::OnlyTracked | Self::NotUpdated(_) => false,
            Self::NotPushed(failure) | Self::NeitherPushedNorStored(failure, _) => {
                failure.is_retryable()
            }
        }
    }
}

/// Finds the changes in a stopped workspace, as far as they are within `limits`.
pub async fn collect(
    checkout: &Checkout,
    workspace: &StoppedWorkspace<'_>,
    limits: CommitLimits,
    selection: &Selection,
) -> Collected {
    checkout.changes(workspace, limits, selection).await.map_err(|error| match error {
        CollectError::TooManyFiles(_) | CollectError::TooManyBytes(_) => {
            DeliveryError::TooLargeToKeep(limits)
        }
        error => DeliveryError::NotCollected(error),
    })
}

/// The most that is kept as a patch. It is more than a commit may have.
pub fn limits_for_keeping(policy: &Policy) -> CommitLimits {
    let limits = policy.limits();
    // Retention would at once remove a patch that is larger than its own limit.
    let kept_bytes = MAX_KEPT_BYTES.min(policy.retention().patches_bytes / 2);
    CommitLimits {
        files: (limits.commit_files as usize).max(MAX_KEPT_FILES),
        bytes: limits.commit_bytes.max(kept_bytes),
    }
}

impl Deliverer<'_> {
    /// Pushes the changes, or with `push` unset only stores them for a later push.
    pub async fn deliver(&self, collected: Collected, push: bool) -> Delivery {
        self.with_changes(collected, async |changes| {
            if push {
                return self.store_patch_and_push(changes).await.map(Some);
            }
            self.store_patch_only(changes, None).await?;
            let over_limits = |error| DeliveryError::NotPushed(PushFailure::OverLimits(error));
            changes.check_limits(self.to.commit_limits()).map_err(over_limits)?;
            self.check_nothing_refused(changes)?;
            Ok(None)
        })
        .await
    }

    /// Stores the work that a session has not committed. It may be over the limits on a commit.
    /// `flaw` is set if `collected` is known to lack some of that work.
    pub async fn keep_for_later(&self, collected: Collected, flaw: Option<PatchFlaw>) -> Delivery {
        self.with_changes(collected, async |changes| {
            self.store_patch_only(changes, flaw).await?;
            self.check_nothing_refused(changes)?;
            Ok(None)
        })
        .await
    }

    /// Stores the changes of a command that has failed, for which no push waits.
    pub async fn keep_patch(&self, collected: Collected) -> Delivery {
        self.with_changes(collected, async |changes| {
            if let Some(note) = self.store_patch_only(changes, None).await? {
                note.mark_patch_as_spare(&self.to.runner.artifacts).await;
            }
            self.check_nothing_refused(changes)?;
            Ok(None)
        })
        .await
    }

    /// Calls `handle` if there are any changes.
    async fn with_changes(
        &self,
        collected: Collected,
        handle: impl AsyncFnOnce(&Changes) -> Result<Option<Landed>, DeliveryError>,
    ) -> Delivery {
        let changes = match collected {
            Ok(changes) => changes,
            Err(error) => return Delivery::failed(error),
        };
        let paths = changes.paths();
        self.to.job.set_changed_paths(ChangedPaths::of(&paths, self.to.mask));
        let outcome = if changes.is_empty() { Ok(None) } else { handle(&changes).await };
        // The limits on a commit also bound the size of the answer.
        let fits = changes.check_limits(self.to.commit_limits()).is_ok();
        let changed_paths = if fits { paths } else { Vec::new() };
        Delivery { changed_paths, unselected: changes.unselected().clone(), outcome }
    }

    async fn store_patch_only(
        &self,
        changes: &Changes,
        flaw: Option<PatchFlaw>,
    ) -> Result<Option<PatchNote>, DeliveryError> {
        let note = self.store_patch(changes, flaw).await.map_err(DeliveryError::PatchNotStored)?;
        self.sync(note.as_ref()).await;
        Ok(note)
    }

    async fn store_patch_and_push(&self, changes: &Changes) -> Result<Landed, DeliveryError> {
        let Destination { runner, job, .. } = self.to;
        // A patch that cannot be stored does not stop the push, which may still save the work.
        let stored = self.store_patch(changes, None).await;

        job.enter_phase(Phase::Push);
        let mut failure =
            match approve_and_push(self.to, changes, self.plan, &self.facts, None).await {
                Ok(landed) => {
                    runner.artifacts.discard_patch(job.id).await;
                    job.set_stored_patch(None);
                    return Ok(landed);
                }
                Err(failure) => failure,
            };

        if let Ok(note) = &stored {
            self.sync(note.as_ref()).await;
        }
        if let PushFailure::NotApproved(NotApproved::UncommittablePaths(refused)) = &mut failure {
            *refused = self.mask_paths(refused);
        }
        Err(match (failure, stored) {
            (failure, Err(error)) => DeliveryError::NeitherPushedNorStored(failure, error.into()),
            (PushFailure::NotApproved(NotApproved::UncommittablePaths(refused)), Ok(_)) => {
                DeliveryError::PathsRefused(refused)
            }
            (failure, Ok(_)) => DeliveryError::NotPushed(failure),
        })
    }

    /// Stores the changes as the job's patch, with the step's secrets masked, and returns its note.
    async fn store_patch(
        &self,
        changes: &Changes,
        flaw: Option<PatchFlaw>,
    ) -> Result<Option<PatchNote>, StoreError> {
        // If every changed path was refused, there is nothing to put in a patch.
        if changes.paths().is_empty() {
            return Ok(None);
        }
        let Destination { runner, job, .. } = self.to;
        let draft = runner.artifacts.new_draft().await?;
        let written = changes.write_patch(draft.path(), self.to.mask.matcher()).await;
        let written = written.map_err(io::Error::other)?;

        let flaw = if written.is_masked {
            Some(PatchFlaw::Masked)
        } else {
            let in_submodule = changes.first_path_in_submodule().map(|_| PatchFlaw::InSubmodule);
            changes.refused_paths().map(|_| PatchFlaw::Partial).or(flaw).or(in_submodule)
        };
        let note = PatchNote::new(written.sha256, flaw, self.facts.clone(), self.plan.clone());
        note.write(&runner.artifacts, Outlasts::Crash).await?;
        runner.artifacts.store_patch(job.id, draft).await?;
        job.set_stored_patch(Some(note.sha256.clone()));
        Ok(Some(note))
    }

    /// Makes a patch that stays outlast a power cut, with its note. Most are deleted again at once.
    async fn sync(&self, note: Option<&PatchNote>) {
        let Some(note) = note else { return };
        if let Err(error) = note.write(&self.to.runner.artifacts, Outlasts::PowerCut).await {
            tracing::warn!(%error, "the note of the patch is not synced");
        }
    }

    fn check_nothing_refused(&self, changes: &Changes) -> Result<(), DeliveryError> {
        match changes.refused_paths() {
            Some(refused) => Err(DeliveryError::PathsRefused(self.mask_paths(refused))),
            None => Ok(()),
        }
    }

    /// A message cuts a long path short. A secret that has been cut is no longer recognised, so
    /// refused paths are masked before they are put in a message.
    fn mask_paths(&self, refused: &RefusedPaths) -> RefusedPaths {
        refused.masked(|path| self.to.mask.text(path))
    }
}
