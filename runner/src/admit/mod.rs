//! Admission: the first stage of the pipeline, from a caller's request to an [`Admitted`] step.
//!
//! `api` calls [`admit`] with a request that is well-formed JSON and otherwise untrusted. `fields`
//! and `work` parse each field and check its range. `decision` then asks the policy. Nothing
//! outside this directory can make or change an `Admitted`, and `step` runs nothing without one.
//!
//! `delivery` checks the fields about commits and pull requests. `push` admits a stored patch.

mod admitted;
mod credentials;
mod decision;
mod delivery;
mod error;
mod fields;
mod push;
mod signing_key;
#[cfg(test)]
mod tests;
mod waiting;
mod work;

pub use admitted::Admitted;
pub use credentials::CredentialError;
pub use decision::{Admission, StepRequest, admit};
pub use error::{AdmitError, PatchError};
pub use fields::{INPUT_FILE_VARIABLE, INPUT_VARIABLE, fits_in_a_variable};
pub use push::{AdmittedPush, PushAdmission, admit_push};
pub use signing_key::{SigningKeyError, read_signing_key};
pub use waiting::{ResumeError, WaitingStep};
pub use work::{ContainerWork, ResultTransport, ShellWork, SidecarEndpoint, Work};
