//! Gives each of the runner's typed errors its code in the API.
//!
//! The message is the error's own text. The code decides the HTTP status and, unless a conversion
//! says otherwise, whether the error is retryable. The state directory's errors are converted in
//! `store_errors`.

use sandstep_intercept::Refusal;
use sandstep_policy::{SessionRefusal, ShareRefusal};
use sandstep_protocol::{ApiError, ErrorCode};

use super::step_errors::from_checkout_error;
use super::store_errors::{from_lookup_error, from_store_error};
use crate::admit::{AdmitError, ApprovalError, CredentialError, PatchError, ResumeError};
use crate::delivery::PatchPushError;
use crate::forward::CallError;
use crate::jobs::{JobPanicked, QueueError, StopReason, SubmitError};
use crate::secrets::SecretsError;

impl From<AdmitError> for ApiError {
    fn from(error: AdmitError) -> Self {
        let code = match error {
            AdmitError::InvalidField { .. } => ErrorCode::InvalidRequest,
            AdmitError::InputsTooLarge { .. } => ErrorCode::InputTooLarge,
            AdmitError::UnknownConnection(_) => ErrorCode::UnknownConnection,
            AdmitError::CallerNotAllowed(_) => ErrorCode::CallerNotAllowed,
            AdmitError::MemoryNotAllowed(_) => ErrorCode::LimitNotAllowed,
            AdmitError::OverShare(ShareRefusal::TotalMemory { .. }) => ErrorCode::LimitNotAllowed,
            // Release 0.1.0 gave this code when its fixed limits on CPUs and time were passed.
            AdmitError::OverShare(_) => ErrorCode::InvalidRequest,
            AdmitError::EgressNotAllowed { .. } => ErrorCode::EgressNotAllowed,
            AdmitError::CacheNotAllowed(_) => ErrorCode::CacheNotAllowed,
            AdmitError::Secrets(error) => return error.into(),
            AdmitError::Credentials(error) => return error.into(),
            AdmitError::SigningKey(_) => ErrorCode::SecretUnavailable,
            AdmitError::Approval(ApprovalError::List { .. }) => ErrorCode::SecretUnavailable,
            AdmitError::Approval(_) => ErrorCode::ApprovalRequired,
            AdmitError::Patch(error) => return error.into(),
            AdmitError::Session(SessionRefusal::NoSessions { .. }) => ErrorCode::SessionNotAllowed,
            AdmitError::Session(SessionRefusal::TooLong { .. }) => ErrorCode::LimitNotAllowed,
            AdmitError::Session(SessionRefusal::NoTerminal { .. }) => ErrorCode::TerminalNotAllowed,
            AdmitError::ImageNotAllowed(_) => ErrorCode::ImageNotAllowed,
            AdmitError::NoBranch => ErrorCode::NoCheckout,
            AdmitError::ConnectionChanged(_) => ErrorCode::SessionNotAllowed,
        };
        Self::new(code, error)
    }
}

impl From<PatchError> for ApiError {
    fn from(error: PatchError) -> Self {
        let code = match &error {
            PatchError::Lookup(error) => return from_lookup_error(error),
            PatchError::OtherDigest(_) => ErrorCode::PatchMismatch,
            _ => ErrorCode::PatchNotPushable,
        };
        Self { retryable: matches!(error, PatchError::NotEnded(_)), ..Self::new(code, error) }
    }
}

impl From<PatchPushError> for ApiError {
    fn from(error: PatchPushError) -> Self {
        match error {
            PatchPushError::Lookup(error) => from_lookup_error(&error),
            PatchPushError::Checkout(error) => from_checkout_error(&error),
            PatchPushError::FetchTimedOut(_) => {
                Self { retryable: true, ..Self::new(ErrorCode::CheckoutFailed, error) }
            }
            PatchPushError::StopRequested(reason) => reason.into(),
        }
    }
}

impl From<CredentialError> for ApiError {
    fn from(error: CredentialError) -> Self {
        let code = match error {
            CredentialError::NotAllowed(_) => ErrorCode::CredentialNotAllowed,
            CredentialError::Unusable { .. } => ErrorCode::SecretUnavailable,
            CredentialError::ThreadFailed(_) => ErrorCode::Internal,
        };
        Self::new(code, error)
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        let code = match error {
            CallError::Admit(error) => return error.into(),
            CallError::Audit(error) => return from_store_error(&error),
            CallError::Header(_) | CallError::Url(_) => ErrorCode::InvalidRequest,
            CallError::OtherHost { .. } | CallError::Forbidden { .. } | CallError::Revoked => {
                ErrorCode::RequestNotAllowed
            }
            CallError::Busy => ErrorCode::QueueFull,
            CallError::CaFile(_) => ErrorCode::SecretUnavailable,
            CallError::ThreadFailed(_) => ErrorCode::Internal,
            CallError::Unreachable { .. } | CallError::NoAnswer => ErrorCode::ServerFailed,
            CallError::Refused(refusal) => return from_refusal(&refusal),
        };
        Self::new(code, error)
    }
}

/// None of these would go better the next time, except when the audit log takes entries again.
fn from_refusal(refusal: &Refusal) -> ApiError {
    let code = match refusal {
        Refusal::NotRecorded => return ApiError::new(ErrorCode::StorageFailed, refusal),
        Refusal::ServerFailed => return ApiError::new(ErrorCode::ServerFailed, refusal),
        Refusal::CredentialUnavailable(_) => ErrorCode::SecretUnavailable,
        Refusal::ServerNotTrusted(_) | Refusal::UnreadableAnswer(_) => ErrorCode::ServerFailed,
        _ => ErrorCode::RequestNotAllowed,
    };
    ApiError { retryable: false, ..ApiError::new(code, refusal) }
}

impl From<SecretsError> for ApiError {
    fn from(error: SecretsError) -> Self {
        let code = match error {
            SecretsError::TooMany => ErrorCode::InvalidRequest,
            SecretsError::NotAllowed(_) => ErrorCode::SecretNotAllowed,
            SecretsError::Unreadable { .. }
            | SecretsError::TooShort { .. }
            | SecretsError::Unmaskable(_) => ErrorCode::SecretUnavailable,
            SecretsError::ThreadFailed(_) => ErrorCode::Internal,
        };
        Self::new(code, error)
    }
}

impl From<ResumeError> for ApiError {
    fn from(error: ResumeError) -> Self {
        match error {
            // The job has a record by now. If its error were final, every repeat under its
            // idempotency key would get that error, even after the secret's file is repaired.
            ResumeError::Secrets(error) => Self { retryable: true, ..error.into() },
            ResumeError::Store(error) => from_store_error(&error),
        }
    }
}

impl From<QueueError> for ApiError {
    fn from(error: QueueError) -> Self {
        let code = match error {
            QueueError::TooManyJobs { .. }
            | QueueError::TooManyTeamJobs { .. }
            | QueueError::Displaced { .. }
            | QueueError::TooManySessions { .. }
            | QueueError::TooManyTeamSessions { .. }
            | QueueError::BodiesTooLarge
            | QueueError::CommandsTooLarge
            | QueueError::MemoryFull => ErrorCode::QueueFull,
            QueueError::ShuttingDown => ErrorCode::ShuttingDown,
        };
        Self::new(code, error)
    }
}

impl From<SubmitError> for ApiError {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::KeyReused { .. } => Self::new(ErrorCode::IdempotencyConflict, error),
            SubmitError::Queue(error) => error.into(),
            SubmitError::Store(error) => from_store_error(&error),
            SubmitError::Panicked(error) => error.into(),
        }
    }
}

impl From<StopReason> for ApiError {
    fn from(reason: StopReason) -> Self {
        match reason {
            StopReason::Cancelled(cause) => Self::new(ErrorCode::Cancelled, cause),
            StopReason::Interrupted => sandstep_state::interrupted_error(),
        }
    }
}

impl From<JobPanicked> for ApiError {
    fn from(error: JobPanicked) -> Self {
        Self::new(ErrorCode::Internal, error)
    }
}
