//! Why a request is not admitted. `edge::errors` gives each case its code in the API.

use std::fmt::Display;

use sandstep_policy::{CacheRefusal, CallerRefusal, MemoryRefusal, UnknownConnection};

use super::credentials::CredentialError;
use super::delivery::SigningKeyError;
use super::push::PatchError;
use crate::secrets::SecretsError;

/// Why a request does not become a job.
#[derive(Debug, thiserror::Error)]
pub enum AdmitError {
    #[error("{field}: {problem}")]
    InvalidField { field: &'static str, problem: String },
    #[error(
        "inputs: {bytes} bytes do not fit in CONTAINER_STEP_INPUT, which holds just under 128 KiB; \
         set \"inputFile\": true and read the file named by CONTAINER_STEP_INPUT_FILE"
    )]
    InputsTooLarge { bytes: usize },
    #[error(transparent)]
    UnknownConnection(#[from] UnknownConnection),
    #[error(transparent)]
    CallerNotAllowed(#[from] CallerRefusal),
    #[error(transparent)]
    MemoryNotAllowed(#[from] MemoryRefusal),
    #[error("team {team:?} has no egress; leave \"network\" out, or give the team an egress list")]
    EgressNotAllowed { team: String },
    #[error(transparent)]
    CacheNotAllowed(#[from] CacheRefusal),
    #[error(transparent)]
    Secrets(#[from] SecretsError),
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    SigningKey(#[from] SigningKeyError),
    #[error(transparent)]
    Patch(#[from] PatchError),
}

/// The error for a field whose value is malformed or out of range.
pub(super) fn invalid(field: &'static str, problem: impl Display) -> AdmitError {
    AdmitError::InvalidField { field, problem: problem.to_string() }
}
