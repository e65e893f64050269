//! Why a commit or a pull request did not come about. The messages are not masked yet.

use std::time::Duration;

use sandstep_checkout::{
    CheckoutError, CollectError, InvalidBranchTip, NotApproved, PullRequestError, PushError,
};
use sandstep_policy::PushRefusal;

use crate::admit::{ApprovalError, SigningKeyError};
use crate::jobs::{CONFIRMATION_TIMEOUT, CancelCause};

/// Why there is no new commit on the branch.
#[derive(Debug, thiserror::Error)]
pub enum PushFailure {
    #[error(transparent)]
    OverLimits(CollectError),
    #[error(transparent)]
    NotApproved(#[from] NotApproved),
    #[error("nothing was pushed: {0}")]
    SigningKey(#[from] SigningKeyError),
    #[error("nothing was pushed: {0}")]
    Approval(#[from] ApprovalError),
    #[error(
        "{}, since {cause}",
        if *.may_still_land { "an attempt may still land, but no other was made" } else { "nothing was pushed" }
    )]
    Unwanted { cause: Unwanted, may_still_land: bool },
    #[error(transparent)]
    Git(#[from] PushError),
    #[error(
        "the push was not confirmed within {} s (limits.git_timeout), and may still land",
        .0.as_secs()
    )]
    TimedOut(Duration),
    #[error(transparent)]
    KeyReused(#[from] KeyReused),
    #[error("nothing was pushed, since the stored expectedSha is damaged")]
    InvalidExpectedSha(InvalidBranchTip),
    #[error("another try of its step has landed as commit {0}, with other changes")]
    OtherTryLanded(String),
    #[error(
        "nothing was pushed, since it would undo what others have pushed to {0:?}; restore that file \
         with `git checkout`, take a diff, and then make the change again"
    )]
    NotUpToDate(String),
    #[error(
        "nothing was pushed, since {0:?} is the branch that the pull request would be merged into; \
         push to another branch"
    )]
    ToTheBase(String),
    #[error("nothing was pushed, since {0}")]
    Banned(CancelCause),
}

/// Why a job did not go ahead with an attempt that it was ready to make.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unwanted {
    #[error("the job was cancelled")]
    Cancelled,
    #[error("the runner is stopping")]
    Interrupted,
    /// It holds the text of an [`ApprovalError`].
    #[error("{0}")]
    NoLongerApproved(String),
    #[error(
        "no caller followed the job and confirmed the push within {} s",
        CONFIRMATION_TIMEOUT.as_secs()
    )]
    Unconfirmed,
}

/// The branch has a commit that was made under this step's idempotency key, by a different request.
#[derive(Debug, thiserror::Error)]
#[error("the Idempotency-Key was used for commit {commit}, with another request; use a new key")]
pub struct KeyReused {
    pub commit: String,
}

/// Why the branch does not have the pull request that was asked for.
#[derive(Debug, thiserror::Error)]
pub enum PullRequestFailure {
    #[error(transparent)]
    Branch(#[from] PushRefusal),
    #[error(transparent)]
    Forge(#[from] PullRequestError),
    #[error("the branch's last commit is not by the connection's author, so it is someone else's")]
    NotOurBranch,
    #[error(transparent)]
    Banned(CancelCause),
    #[error(transparent)]
    Unwanted(Unwanted),
    #[error(transparent)]
    Checkout(#[from] CheckoutError),
    #[error("the forge did not confirm it within {} s (limits.git_timeout)", .0.as_secs())]
    TimedOut(Duration),
}

impl PushFailure {
    /// Whether it is a rule of the policy that stands in the way.
    pub fn is_refusal(&self) -> bool {
        use NotApproved::{Branch, ProtectedPath, Secret};
        match self {
            Self::NotApproved(refusal) => {
                matches!(refusal, Branch(_) | ProtectedPath(_) | Secret(_))
            }
            Self::Git(error) => matches!(error, PushError::ProtectedStart(_)),
            Self::Approval(_) => !self.is_retryable(),
            Self::Banned(cause) => matches!(cause, CancelCause::Revoked),
            Self::OverLimits(_) => true,
            Self::SigningKey(_)
            | Self::Unwanted { .. }
            | Self::TimedOut(_)
            | Self::KeyReused(_)
            | Self::InvalidExpectedSha(_)
            | Self::OtherTryLanded(_)
            | Self::NotUpToDate(_)
            | Self::ToTheBase(_) => false,
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::NotApproved(refusal) => matches!(refusal, NotApproved::Storage(_)),
            Self::Git(error) => error.retryable(),
            Self::Approval(error) => matches!(error, ApprovalError::List { .. }),
            Self::Unwanted { cause, .. } => *cause != Unwanted::Cancelled,
            // The key could be read when the job was admitted, so it may be in mid-rotation.
            Self::TimedOut(_) | Self::SigningKey(_) => true,
            Self::OverLimits(_)
            | Self::KeyReused(_)
            | Self::InvalidExpectedSha(_)
            | Self::OtherTryLanded(_)
            | Self::NotUpToDate(_)
            | Self::Banned(_)
            | Self::ToTheBase(_) => false,
        }
    }
}

impl PullRequestFailure {
    /// Whether it is a rule of the policy that stands in the way.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Branch(_) | Self::Banned(CancelCause::Revoked))
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Branch(_) | Self::NotOurBranch | Self::Banned(_) => false,
            Self::Unwanted(cause) => *cause != Unwanted::Cancelled,
            Self::Checkout(error) => error.retryable(),
            Self::Forge(error) => error.retryable(),
            Self::TimedOut(_) => true,
        }
    }
}
