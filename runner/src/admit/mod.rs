//! Admission: the first stage of the pipeline, from a caller's request to an [`Admitted`] step.
//!
//! `api` calls [`admit`] with a request that is well-formed JSON and otherwise untrusted. `fields`
//! and `work` parse each field and check its range. `decision` then asks the policy. Nothing
//! outside this directory can make or change an `Admitted`, and `step` runs nothing without one.
//!
//! `delivery` checks the fields about commits and pull requests, and `services` a step's services. `push` admits a stored patch,
//! and `approval` checks who has signed for it.
//! `session` admits a session, and `in_session` what is asked of one that is open.

mod admitted;
mod approval;
mod credentials;
mod decision;
mod delivery;
mod error;
mod fields;
mod in_session;
mod push;
mod services;
mod session;
mod signing_key;
#[cfg(test)]
mod tests;
mod waiting;
mod work;

pub use admitted::Admitted;
pub use approval::{ApprovalError, check_may_push_at_once, verify_approvals};
pub use credentials::CredentialError;
pub use decision::{Admission, StepRequest, admit};
pub use error::{AdmitError, PatchError};
pub use fields::{INPUT_FILE_VARIABLE, INPUT_VARIABLE, fits_in_a_variable};
pub use in_session::{
    AdmittedCommand, AdmittedCommit, Program, admit_command, admit_commit, admit_keys, admit_use,
    check_path,
};
pub use push::{AdmittedPush, PushAdmission, admit_push};
pub use services::{AdmittedService, MAX_SERVICE_READY_TIME};
pub use session::admit_session;
pub use signing_key::{SigningKeyError, read_signing_key};
pub use waiting::{ResumeError, WaitingStep};
pub use work::{
    ContainerWork, ResultTransport, SessionWork, ShellWork, SidecarEndpoint, StartingPoint, Work,
};
