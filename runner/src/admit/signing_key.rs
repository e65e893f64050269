//! Reads the key with which a connection signs its commits.

use std::io;

use sandstep_policy::Connection;
use sandstep_provenance::{KeyError, SigningKey};
use sandstep_state::blocking::run_blocking_io;

/// Why a connection's signing key cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum SigningKeyError {
    #[error(transparent)]
    Unusable(#[from] KeyError),
    /// The thread that reads the file has panicked.
    #[error("cannot read the signing key: {0}")]
    ThreadFailed(#[from] io::Error),
}

/// Reads the connection's signing key, if it has one. Admission does this so that no step runs for
/// a commit that cannot be signed. A push does it again, since the key may have been rotated.
pub async fn read_signing_key(
    connection: &Connection,
) -> Result<Option<SigningKey>, SigningKeyError> {
    let Some(file) = connection.signing_key_file.clone() else { return Ok(None) };
    run_blocking_io(move || Ok(Some(SigningKey::read(&file)?))).await
}
