//! The `Idempotency-Key` of a request, which lets a caller repeat the request safely.
//!
//! The key is stored with its job, so that a repeat finds the job. Its digest also goes into the
//! step's commit, so that even another runner can tell that the work has been pushed. The caller
//! chooses the key, so it only ever counts within that caller's team.

use sha2::{Digest, Sha256};

/// An idempotency key, with a hash of the request that it came with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdempotencyKey {
    /// The header's value.
    pub name: String,
    /// Tells a repeat from a different request that reuses the key.
    pub request_hash: String,
}

impl IdempotencyKey {
    /// The text that stands for the key in a commit message. It is the same on every runner, and
    /// different for each team.
    pub fn digest(&self, team: &str) -> String {
        hex::encode(Sha256::digest(format!("{team}\n{}", self.name)))
    }
}
