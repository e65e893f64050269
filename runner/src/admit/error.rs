//! Why a request is not admitted. `edge::errors` gives each case its code in the API.

use std::fmt::Display;

use sandstep_policy::{
    CacheRefusal, CallerRefusal, ImageRefusal, MemoryRefusal, SessionRefusal, ShareRefusal,
    UnknownConnection,
};

use super::approval::ApprovalError;
use super::credentials::CredentialError;
use super::signing_key::SigningKeyError;
use crate::secrets::SecretsError;
use crate::store::{LookupError, PatchFlaw};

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
    #[error(transparent)]
    OverShare(#[from] ShareRefusal),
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
    #[error(transparent)]
    Approval(#[from] ApprovalError),
    #[error(transparent)]
    Session(#[from] SessionRefusal),
    #[error(transparent)]
    ImageNotAllowed(#[from] ImageRefusal),
    #[error("the session has no branch; open it with \"branch\"")]
    NoBranch,
    #[error(
        "connection {0:?} now names another repository or team; close the session, and take its patch"
    )]
    ConnectionChanged(String),
}

/// Why a job's patch cannot be pushed, whatever the policy says.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("job {0} has not ended; wait for its answer")]
    NotEnded(String),
    #[error("the patch of job {0} has another SHA-256; check the job's id, and what was approved")]
    OtherDigest(String),
    #[error("the patch of job {0} {1}; apply it with `git apply`, and repair it there")]
    Flawed(String, PatchFlaw),
    #[error(
        "the patch of job {0} has no note of how it was made, as when an earlier release stored it; \
         apply it with `git apply`"
    )]
    NoNote(String),
    #[error("the connection of job {0} has moved to another team; run the step again")]
    OtherTeam(String),
}

/// The error for a field whose value is malformed or out of range.
pub(super) fn invalid(field: &'static str, problem: impl Display) -> AdmitError {
    AdmitError::InvalidField { field, problem: problem.to_string() }
}
