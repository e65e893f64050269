//! One line of the log: an event, its number and time, and the two hashes that chain it.
//!
//! The writer makes lines here and the reader parses them, so this file alone defines what a hash
//! covers. A line that is read may have been tampered with.

use jiff::Timestamp;
use sandstep_policy::quote;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::event::Event;

/// The format that is written.
const VERSION: u32 = 1;

/// A line is the text that is hashed, then `BEFORE_HASH`, the hash, and `AFTER_HASH`.
const BEFORE_HASH: &[u8] = b",\"hash\":\"";
const AFTER_HASH: &[u8] = b"\"}";

/// An event with its position in the chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The line's format.
    pub version: u32,
    /// The entry's number. It counts from 1, across files.
    pub seq: u64,
    /// When the entry was written.
    pub time: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// The hash of the entry before this one. It is empty in the first entry.
    pub prev: String,
    /// The hash of this entry.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hash: String,
}

/// The last entry of a chain. The default value stands for a chain that has no entry yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChainHead {
    /// The entry's number.
    pub seq: u64,
    /// The entry's hash, which depends on every entry before it.
    pub hash: String,
}

/// An entry together with its text, which matches the entry's hash.
#[derive(Clone, Debug)]
pub struct Line {
    /// What the line says.
    pub entry: Entry,
    /// The line's bytes, without the newline.
    pub text: Vec<u8>,
}

/// Why a line is not a valid entry.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    /// The line is not JSON of the right form.
    #[error("it is not an entry: {}", quote(.0))]
    Syntax(#[from] serde_json::Error),
    /// A later release wrote the line, in this format.
    #[error("it has format {0}, which a later release wrote")]
    NewerFormat(u32),
    /// The line's hash is not the hash of its text.
    #[error("its text does not match its hash, so it was changed")]
    HashMismatch,
}

impl Entry {
    /// The head of the chain that ends in this entry.
    pub(crate) fn as_head(&self) -> ChainHead {
        ChainHead { seq: self.seq, hash: self.hash.clone() }
    }

    /// Whether this entry comes directly after `previous` in the chain.
    pub(crate) fn follows(&self, previous: &ChainHead) -> bool {
        previous.seq.checked_add(1) == Some(self.seq) && self.prev == previous.hash
    }
}

impl Line {
    /// Makes the line that records `event` at `time`, directly after `previous`.
    pub(crate) fn new(
        event: Event,
        time: Timestamp,
        previous: &ChainHead,
    ) -> serde_json::Result<Self> {
        let mut entry = Entry {
            version: VERSION,
            seq: previous.seq + 1,
            time,
            event,
            prev: previous.hash.clone(),
            // While it is empty, the field is left out of the JSON.
            hash: String::new(),
        };
        let mut text = serde_json::to_vec(&entry)?;
        let _closing_brace = text.pop();
        entry.hash = sha256_hex(&text);
        text.extend(hash_field(&entry.hash));
        Ok(Self { entry, text })
    }

    /// Parses a line that has no white space around it, and checks it against its own hash.
    pub(crate) fn parse(text: &[u8]) -> Result<Self, LineError> {
        let entry: Entry = serde_json::from_slice(text)?;
        if entry.version > VERSION {
            return Err(LineError::NewerFormat(entry.version));
        }
        let Some(hashed_text) = text.strip_suffix(hash_field(&entry.hash).as_slice()) else {
            return Err(LineError::HashMismatch);
        };
        if sha256_hex(hashed_text) != entry.hash {
            return Err(LineError::HashMismatch);
        }
        Ok(Self { entry, text: text.to_vec() })
    }
}

/// The end of a line, which is the only part that its hash does not cover.
fn hash_field(hash: &str) -> Vec<u8> {
    [BEFORE_HASH, hash.as_bytes(), AFTER_HASH].concat()
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
