//! The last stages of a shell step: find what it changed, store that as a patch, and push it.
//!
//! The patch is stored before the push and deleted after it, so that the changes survive a crash or
//! a failed push. The checks that a push must pass are in the checkout crate's `Changes::approve`.

use std::io;
use std::time::Duration;

use sandstep_checkout::{
    Changes, Checkout, CollectError, CommitLimits, NotApproved, PushError, Pushed, RefusedPaths,
};
use sandstep_protocol::Phase;
use sandstep_sandbox::StoppedWorkspace;
use tokio::time::timeout;

use super::commit_message;
use super::context::StepContext;
use super::error::KeyReused;
use crate::admit::ShellWork;
use crate::store::StoreError;

/// What became of a step's changes. The paths and the errors are not masked yet.
pub struct Delivery {
    pub changed_paths: Vec<String>,
    /// The commit, or `None` if nothing changed or the step asked only for a patch.
    pub outcome: Result<Option<Pushed>, DeliveryError>,
}

/// Some or all of a step's changes did not arrive where the step wanted them.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("the changes could not be collected: {0}")]
    NotCollected(CollectError),
    #[error("the patch could not be stored: {0}")]
    PatchNotStored(StoreError),
    /// Some paths can be neither committed nor put in a patch.
    #[error("{0}; the other changes are in the stored patch")]
    PathsRefused(RefusedPaths),
    #[error("{0}; the changes are stored as a patch")]
    NotPushed(PushFailure),
    #[error("{0}; no patch could be stored either: {1}")]
    NeitherPushedNorStored(PushFailure, Box<StoreError>),
}

/// Why there is no new commit on the branch.
#[derive(Debug, thiserror::Error)]
pub enum PushFailure {
    #[error(transparent)]
    NotApproved(#[from] NotApproved),
    #[error(transparent)]
    Git(#[from] PushError),
    #[error(
        "the push was not confirmed within {} s (limits.git_timeout), and may still land",
        .0.as_secs()
    )]
    TimedOut(Duration),
    #[error(transparent)]
    KeyReused(#[from] KeyReused),
}

impl DeliveryError {
    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::NotCollected(error) => matches!(error, CollectError::Storage(_)),
            Self::PatchNotStored(_) => true,
            Self::PathsRefused(_) => false,
            Self::NotPushed(failure) | Self::NeitherPushedNorStored(failure, _) => match failure {
                PushFailure::NotApproved(refusal) => matches!(refusal, NotApproved::Storage(_)),
                PushFailure::Git(error) => error.retryable(),
                PushFailure::TimedOut(_) => true,
                PushFailure::KeyReused(_) => false,
            },
        }
    }
}

pub async fn deliver(
    context: StepContext<'_>,
    work: &ShellWork,
    checkout: &Checkout,
    workspace: &StoppedWorkspace<'_>,
) -> Delivery {
    context.job.enter_phase(Phase::Collect);
    let limits = context.limits();
    let limits = CommitLimits { files: limits.commit_files as usize, bytes: limits.commit_bytes };
    let changes = match checkout.changes(workspace, limits).await {
        Ok(changes) => changes,
        Err(error) => {
            let outcome = Err(DeliveryError::NotCollected(error));
            return Delivery { changed_paths: Vec::new(), outcome };
        }
    };

    let outcome = if changes.is_empty() {
        Ok(None)
    } else if work.push {
        store_patch_and_push(context, &changes).await.map(Some)
    } else {
        store_patch_only(context, &changes).await.map(|()| None)
    };
    let changed_paths = match &outcome {
        // The commit may be that of an earlier try, whose changes could differ from these.
        Ok(Some(pushed)) => pushed.paths.clone(),
        _ => changes.paths(),
    };
    Delivery { changed_paths, outcome }
}

async fn store_patch_only(
    context: StepContext<'_>,
    changes: &Changes,
) -> Result<(), DeliveryError> {
    store_patch(context, changes).await.map_err(DeliveryError::PatchNotStored)?;
    match changes.refused_paths() {
        Some(refused) => Err(DeliveryError::PathsRefused(mask_paths(context, refused))),
        None => Ok(()),
    }
}

async fn store_patch_and_push(
    context: StepContext<'_>,
    changes: &Changes,
) -> Result<Pushed, DeliveryError> {
    // A patch that cannot be stored does not stop the push, which may still save the work.
    let stored = store_patch(context, changes).await;

    context.job.enter_phase(Phase::Push);
    let mut failure = match approve_and_push(context, changes).await {
        Ok(pushed) => {
            context.runner.artifacts.discard_patch(context.job.id).await;
            context.job.set_has_patch(false);
            return Ok(pushed);
        }
        Err(failure) => failure,
    };

    if let PushFailure::NotApproved(NotApproved::UncommittablePaths(refused)) = &mut failure {
        *refused = mask_paths(context, refused);
    }
    Err(match (failure, stored) {
        (failure, Err(error)) => DeliveryError::NeitherPushedNorStored(failure, error.into()),
        (PushFailure::NotApproved(NotApproved::UncommittablePaths(refused)), Ok(())) => {
            DeliveryError::PathsRefused(refused)
        }
        (failure, Ok(())) => DeliveryError::NotPushed(failure),
    })
}

async fn approve_and_push(
    context: StepContext<'_>,
    changes: &Changes,
) -> Result<Pushed, PushFailure> {
    let approved = changes.approve(context.step.team(), context.mask().matcher()).await?;

    let message = commit_message::build(context);
    let key = commit_message::commit_key(context);
    let limit = context.limits().git_timeout;
    let pushed = match timeout(limit, approved.push(&message, key.as_ref())).await {
        Ok(outcome) => outcome?,
        Err(_elapsed) => return Err(PushFailure::TimedOut(limit)),
    };

    // If the branch already had a commit with this key, that commit was returned.
    commit_message::check_same_request(context, &pushed)?;
    Ok(pushed)
}

/// Stores the changes as the job's patch, with the step's secrets masked.
async fn store_patch(context: StepContext<'_>, changes: &Changes) -> Result<(), StoreError> {
    // If every changed path was refused, there is nothing to put in a patch.
    if changes.paths().is_empty() {
        return Ok(());
    }
    let artifacts = &context.runner.artifacts;
    let draft = artifacts.new_draft().await?;
    changes.write_patch(draft.path(), context.mask().matcher()).await.map_err(io::Error::other)?;
    artifacts.store_patch(context.job.id, draft).await?;
    context.job.set_has_patch(true);
    Ok(())
}

/// A message cuts a long path short. A secret that has been cut is no longer recognised, so refused
/// paths are masked before they are put in a message.
fn mask_paths(context: StepContext<'_>, refused: &RefusedPaths) -> RefusedPaths {
    refused.masked(|path| context.mask().text(path))
}
