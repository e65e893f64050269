//! Gives the errors of a step's stages their codes in the API.

use sandstep_checkout::CheckoutError;
use sandstep_policy::format_size;
use sandstep_protocol::{ApiError, ErrorCode};
use sandstep_sandbox::{RESERVE, SandboxError, SignatureError};

use super::exit_code;
use super::store_errors::{from_lookup_error, from_store_error};
use crate::step::services::ServiceFailure;
use crate::step::{ExecError, Interruption, NdjsonError, OpenError, ResultError, StepError};

pub fn from_step_error(error: &StepError) -> ApiError {
    match error {
        StepError::Open(error) => from_open_error(error),
        StepError::Exec(ExecError::Audit(error)) => from_store_error(error),
        StepError::Exec(ExecError::Sandbox(error)) => from_sandbox_error(error),
        StepError::Exec(ExecError::Service(failure)) => from_service_failure(failure),
        StepError::KeyReused(error) => ApiError::new(ErrorCode::IdempotencyConflict, error),
        StepError::StopRequested(reason) | StepError::Exec(ExecError::StopRequested(reason)) => {
            ApiError::from(*reason)
        }
    }
}

fn from_open_error(error: &OpenError) -> ApiError {
    match error {
        OpenError::Sandbox(error) => from_sandbox_error(error),
        OpenError::Checkout(error) => from_checkout_error(error),
        OpenError::FetchTimedOut { .. } => {
            ApiError { retryable: true, ..ApiError::new(ErrorCode::CheckoutFailed, error) }
        }
        OpenError::CheckoutTooLarge(_) => ApiError::new(ErrorCode::CheckoutFailed, error),
        OpenError::CaFile(error) => ApiError::new(ErrorCode::SecretUnavailable, error),
        OpenError::Authority(error) => ApiError::new(ErrorCode::Internal, error),
        OpenError::Lookup(error) => from_lookup_error(error),
        OpenError::PatchNotApplied(_) => ApiError::new(ErrorCode::CheckoutFailed, error),
    }
}

pub fn from_checkout_error(error: &CheckoutError) -> ApiError {
    let code = match error {
        CheckoutError::Storage(_) => ErrorCode::StorageFailed,
        CheckoutError::DamagedPatch(_) => ErrorCode::PatchNotPushable,
        _ => ErrorCode::CheckoutFailed,
    };
    ApiError { retryable: error.retryable(), ..ApiError::new(code, error) }
}

pub fn from_sandbox_error(error: &SandboxError) -> ApiError {
    let code = match error {
        SandboxError::BackendDown(_) => ErrorCode::DockerUnavailable,
        SandboxError::Storage(_) => ErrorCode::StorageFailed,
        SandboxError::ImageUnavailable { .. } => ErrorCode::ImageUnavailable,
        SandboxError::Signature(error) => match error {
            SignatureError::NotSigned { .. } => ErrorCode::ImageNotAllowed,
            SignatureError::Unchecked { .. } => ErrorCode::ImageUnavailable,
            SignatureError::UnusableKey(_) => ErrorCode::SecretUnavailable,
        },
        _ => ErrorCode::SandboxFailed,
    };
    let exit_code = counts_as_a_failed_step(error).then(|| sandbox_exit_code(error));
    ApiError { exit_code, retryable: error.is_retryable(), ..ApiError::new(code, error) }
}

/// Whether the error concerns this step's own sandbox, and so is reported with an exit code.
/// The others mean that the runner can serve no step at all, or none of this team's.
pub fn counts_as_a_failed_step(error: &SandboxError) -> bool {
    !matches!(
        error,
        SandboxError::BackendDown(_)
            | SandboxError::Storage(_)
            | SandboxError::Signature(SignatureError::UnusableKey(_))
    )
}

/// An image with no signature is refused like one that is not on the allowlist. The audit log knows
/// a refusal by this exit code.
pub fn sandbox_exit_code(error: &SandboxError) -> i32 {
    match error {
        SandboxError::Signature(SignatureError::NotSigned { .. }) => exit_code::IMAGE_REFUSED,
        _ => exit_code::SANDBOX_FAILED,
    }
}

pub fn from_service_failure(failure: &ServiceFailure) -> ApiError {
    let error = ApiError::new(ErrorCode::ServiceFailed, failure.with_output());
    ApiError {
        exit_code: Some(exit_code::SANDBOX_FAILED),
        retryable: failure.is_retryable(),
        ..error
    }
}

pub fn from_result_error(error: &ResultError) -> ApiError {
    let code = match error {
        ResultError::Buffer(error) => return from_store_error(error),
        ResultError::NotJson(_) | ResultError::Ndjson(NdjsonError::InvalidEvent { .. }) => {
            ErrorCode::InvalidResult
        }
        ResultError::TooLarge { .. } | ResultError::Ndjson(_) => ErrorCode::ResultTooLarge,
    };
    ApiError::new(code, error)
}

/// Returns the error for an interruption whose cause does not depend on how the command ended.
/// For the other kinds, the answer is built from the command's exit and output.
pub fn from_interruption(interruption: &Interruption) -> Option<ApiError> {
    match interruption {
        Interruption::TimedOut | Interruption::WorkspaceFull | Interruption::Sidecar(_) => None,
        Interruption::DiskFull => {
            let reserve = format_size(RESERVE);
            let message = format!(
                "the step was stopped: the state directory's disk has under {reserve} left"
            );
            Some(ApiError::new(ErrorCode::StorageFailed, message))
        }
        Interruption::StopRequested(reason) => Some(ApiError::from(*reason)),
        Interruption::Sandbox(error) => Some(from_sandbox_error(error)),
        Interruption::Service(failure) => Some(from_service_failure(failure)),
        Interruption::Log(error) => Some(from_store_error(error)),
        Interruption::Result(error) => Some(from_result_error(error)),
    }
}
