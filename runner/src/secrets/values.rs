//! Reads the secrets that a step names from the files that the policy gives its team.
//!
//! The names come from the caller, and never become paths: each is looked up in the team's table.
//! The files are read anew for every step, so a rotated secret needs no reload of the policy.

use std::io;
use std::sync::Arc;

use sandstep_policy::{
    MIN_SECRET_BYTES, Secret, SecretError, SecretRefusal, Team, read_step_secret,
};
use sandstep_state::blocking::run_blocking_io;
use sha2::{Digest, Sha256};

use super::mask::Mask;
use super::spellings;

const MAX_SECRETS: usize = 32;

/// The secrets of one step, with the mask that hides them.
#[derive(Default)]
pub struct Secrets {
    secrets: Vec<NamedSecret>,
    mask: Mask,
}

struct NamedSecret {
    name: String,
    value: Secret,
}

/// Why a step cannot have the secrets that it names.
#[derive(Debug, thiserror::Error)]
pub enum SecretsError {
    #[error("secrets: a step may name {MAX_SECRETS}")]
    TooMany,
    #[error(transparent)]
    NotAllowed(#[from] SecretRefusal),
    #[error("secret {name:?} cannot be used: {cause}")]
    Unreadable { name: String, cause: SecretError },
    #[error("secret {name:?} cannot be used: it needs {MIN_SECRET_BYTES} bytes to be masked")]
    TooShort { name: String },
    #[error("cannot mask the secrets: {0}")]
    Unmaskable(io::Error),
    /// The thread that reads the files has panicked.
    #[error("cannot read the secrets: {0}")]
    ThreadFailed(#[from] io::Error),
}

impl Secrets {
    /// Reads the team's secrets of these names, and builds their mask.
    pub async fn read(team: &Arc<Team>, names: Vec<String>) -> Result<Self, SecretsError> {
        if names.is_empty() {
            return Ok(Self::default());
        }
        if names.len() > MAX_SECRETS {
            return Err(SecretsError::TooMany);
        }
        let team = team.clone();
        run_blocking_io(move || Self::read_files(&team, names)).await
    }

    fn read_files(team: &Team, names: Vec<String>) -> Result<Self, SecretsError> {
        let mut secrets = Vec::new();
        let mut all_spellings = Vec::new();
        for name in names {
            let file = team.admit_secret(&name)?;
            let value = match read_step_secret(file) {
                Ok(value) => value,
                Err(cause) => return Err(SecretsError::Unreadable { name, cause }),
            };
            // A step may well drop the last line break before it prints or encodes the value.
            let trimmed = value.expose().trim_end();
            if trimmed.len() < MIN_SECRET_BYTES {
                return Err(SecretsError::TooShort { name });
            }
            all_spellings.extend(spellings::spellings_of(trimmed));
            secrets.push(NamedSecret { name, value });
        }
        let mask = Mask::new(&all_spellings).map_err(SecretsError::Unmaskable)?;
        Ok(Self { secrets, mask })
    }

    /// Hides these secrets in any text.
    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// Their names, in the order of the request.
    pub fn names(&self) -> Vec<String> {
        self.secrets.iter().map(|secret| secret.name.clone()).collect()
    }

    /// A hash of the values, by which a later reading can be compared with this one.
    pub fn digest(&self, salt: &str) -> String {
        let mut hasher = Sha256::new_with_prefix(salt);
        for secret in &self.secrets {
            hasher.update(Sha256::digest(secret.value.expose()));
        }
        hex::encode(hasher.finalize())
    }

    /// Each name with its plain value, for the command's environment and nothing else.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.secrets.iter().map(|secret| (secret.name.clone(), secret.value.expose().to_owned()))
    }
}
