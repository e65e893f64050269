//! Checks the credentials that a request names.
//!
//! The names come from the caller, and never become paths: each is looked up in the team's table. No
//! key is kept here. The relay reads one for each request.

use std::io;

use sandstep_policy::{CredentialRefusal, KeyError, Team, TeamCredential};
use sandstep_state::blocking::run_blocking_io;

/// Why a step cannot have the credentials that it names.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    NotAllowed(#[from] CredentialRefusal),
    #[error("credential {name:?} cannot be used: {cause}")]
    Unusable { name: String, cause: KeyError },
    /// The thread that reads the files has panicked.
    #[error("cannot read the credentials: {0}")]
    ThreadFailed(#[from] io::Error),
}

/// Returns the names with no repeats. Each key is read once, so that a missing one is reported now
/// and not in the middle of the step.
pub(super) async fn admit(team: &Team, names: &[String]) -> Result<Vec<String>, CredentialError> {
    let mut credentials: Vec<TeamCredential> = Vec::new();
    for name in names {
        let credential = team.admit_credential(name)?;
        if !credentials.contains(credential) {
            credentials.push(credential.clone());
        }
    }
    if credentials.is_empty() {
        return Ok(Vec::new());
    }
    run_blocking_io(move || credentials.iter().map(name_if_usable).collect()).await
}

fn name_if_usable(credential: &TeamCredential) -> Result<String, CredentialError> {
    let name = credential.name().to_owned();
    match credential.read_key() {
        Ok(_key) => Ok(name),
        Err(cause) => Err(CredentialError::Unusable { name, cause }),
    }
}
