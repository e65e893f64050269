//! One entry of a team's `credentials`: a key that the relay adds to requests, and no step holds.

use std::path::{Path, PathBuf};

use crate::egress::{EgressEntry, HostName};
use crate::secret::{MIN_SECRET_BYTES, Secret, SecretError, read_secret};

/// Servers commonly refuse a longer header.
const MAX_KEY_BYTES: usize = 8 << 10;
/// Services that take a key as the user of a login have longer keys than this.
const MAX_UNLISTED_USER_BYTES: usize = 19;
const MAX_EMAIL_BYTES: usize = 128;

/// Where a key is kept, and where it may be sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TeamCredential {
    pub(crate) name: String,
    pub(crate) file: PathBuf,
    /// Names and wildcards, never addresses.
    pub(crate) hosts: Vec<EgressEntry>,
    pub(crate) header: String,
    /// The only user that a Basic login may have, if the policy names one.
    pub(crate) user: Option<String>,
}

/// Why a credential has no usable key. No message shows any of the file's content.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The file is missing, unreadable or empty.
    #[error(transparent)]
    File(#[from] SecretError),
    /// The key is too short to be recognised in an answer, or too long for a header.
    #[error("its key must have from {MIN_SECRET_BYTES} bytes to 8 KiB")]
    Length,
    /// The key cannot go in a header.
    #[error("its file holds several lines or a control character; keep only the key there")]
    NotOneLine,
}

impl TeamCredential {
    /// The name by which a step asks for it, and of the variable that holds its placeholder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The header that carries the key, in lower case.
    pub fn header(&self) -> &str {
        &self.header
    }

    /// The file that holds the key.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Whether the key may be sent to this host and port.
    pub fn is_for(&self, host: &HostName, port: u16) -> bool {
        self.hosts.iter().any(|entry| entry.matches_name(host, port))
    }

    /// Whether the key may be the password of this user. The step chooses the user, and some servers
    /// would take it for a key, so by default it must be short or an e-mail address.
    pub fn admits_user(&self, user: &str) -> bool {
        match &self.user {
            Some(listed) => user == listed,
            None if user.contains('@') => user.len() <= MAX_EMAIL_BYTES,
            None => user.len() <= MAX_UNLISTED_USER_BYTES,
        }
    }

    /// Reads the key as it is now. This blocks.
    pub fn read_key(&self) -> Result<Secret, KeyError> {
        let key = read_secret(&self.file)?;
        if key.expose().contains(char::is_control) {
            return Err(KeyError::NotOneLine);
        }
        if !(MIN_SECRET_BYTES..=MAX_KEY_BYTES).contains(&key.expose().len()) {
            return Err(KeyError::Length);
        }
        Ok(key)
    }
}
