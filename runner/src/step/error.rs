//! Why a step's command never started. Whatever goes wrong later is part of the step's outcome.

use std::time::Duration;

use sandstep_checkout::CheckoutError;
use sandstep_intercept::AuthorityFailed;
use sandstep_proxy_and_ca::AuthorityError;
use sandstep_sandbox::SandboxError;

use super::services::ServiceFailure;
use crate::delivery::KeyReused;
use crate::jobs::StopReason;
use crate::store::{LookupError, StoreError};

/// The stage that failed.
#[derive(Debug)]
pub enum StepError {
    Open(OpenError),
    Exec(ExecError),
    KeyReused(KeyReused),
    /// The job was cancelled or interrupted.
    StopRequested(StopReason),
}

/// The step's sandbox or its files could not be prepared.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Checkout(#[from] CheckoutError),
    #[error(
        "cannot fetch from connection {connection:?} within {} s (limits.git_timeout); check the \
         git server",
        limit.as_secs()
    )]
    FetchTimedOut { connection: String, limit: Duration },
    #[error(
        "the checkout alone is over the workspace's limit of {0} bytes (limits.workspace_bytes); \
         each file counts as at least 4 KiB"
    )]
    CheckoutTooLarge(u64),
    #[error(transparent)]
    CaFile(#[from] AuthorityError),
    #[error(transparent)]
    Authority(#[from] AuthorityFailed),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("the patch of \"fromJob\" could not be applied: {0}")]
    PatchNotApplied(String),
}

/// The command could not be started in its sandbox.
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    /// The start could not be written to the audit log.
    #[error(transparent)]
    Audit(#[from] StoreError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Service(#[from] ServiceFailure),
    /// The job was cancelled or interrupted while it waited for its services.
    #[error("the job was told to stop")]
    StopRequested(StopReason),
}

impl From<OpenError> for StepError {
    fn from(error: OpenError) -> Self {
        Self::Open(error)
    }
}

impl From<ExecError> for StepError {
    fn from(error: ExecError) -> Self {
        Self::Exec(error)
    }
}

impl From<KeyReused> for StepError {
    fn from(error: KeyReused) -> Self {
        Self::KeyReused(error)
    }
}

impl From<StopReason> for StepError {
    fn from(reason: StopReason) -> Self {
        Self::StopRequested(reason)
    }
}
