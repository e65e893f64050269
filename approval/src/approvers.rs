//! A list of the people who may approve, and the decision whether a signature is one of theirs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use ssh_key::HashAlg;

use crate::claim::Claim;
use crate::entry::{Entry, LineError};
use crate::signature::{Signature, SignatureError};

const MAX_LIST_BYTES: u64 = 1 << 20;

/// A list in OpenSSH's format of allowed signers. As JSON it is one string, with its times in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Approvers(Vec<Entry>);

/// Someone on the list, whose signature has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approver {
    /// The first name on the line that allows the key.
    pub name: String,
    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub key: String,
    /// The signature, as `ssh-keygen` writes it.
    pub signature: String,
}

/// Why a list cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum ListError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is over {} MiB", MAX_LIST_BYTES >> 20)]
    TooLarge,
    #[error("it is not text in UTF-8")]
    NotText,
    #[error("it lists no key")]
    Empty,
    #[error("line {0}: {1}")]
    Line(usize, LineError),
}

/// Why a signature does not count.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum Refusal {
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("its key {0} is not among the approvers")]
    UnknownKey(String),
    #[error("the list does not allow its key {key} the namespace {namespace}")]
    Namespace { key: String, namespace: &'static str },
    #[error("its key {0} has expired, or is not valid yet")]
    OutOfDate(String),
}

impl Approvers {
    /// Reads a file. As in OpenSSH, a time without `Z` is in this machine's time zone. This blocks.
    pub fn read(path: &Path) -> Result<Self, ListError> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_LIST_BYTES {
            return Err(ListError::TooLarge);
        }
        let text = String::from_utf8(bytes).map_err(|_| ListError::NotText)?;
        Self::parse(&text, Some(&TimeZone::system()))
    }

    /// Reads a list. `zone` is that of a time without `Z`. With `None`, such a time is refused.
    pub fn parse(text: &str, zone: Option<&TimeZone>) -> Result<Self, ListError> {
        if text.contains('\0') {
            return Err(ListError::NotText);
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut entries = Vec::new();
        for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let entry = Entry::parse(line, zone);
                entries.push(entry.map_err(|error| ListError::Line(number, error))?);
            }
        }
        if entries.is_empty() { Err(ListError::Empty) } else { Ok(Self(entries)) }
    }

    /// Says who signed `claim`, if the list allows their key for its namespace at `time`.
    pub fn verify(
        &self,
        claim: &Claim,
        armoured: &str,
        time: Timestamp,
    ) -> Result<Approver, Refusal> {
        let signature = Signature::parse(armoured)?;
        let key = signature.key().fingerprint(HashAlg::Sha256).to_string();
        let namespace = claim.namespace;

        // The list comes first, so that no stranger's key is ever computed with.
        let mut lines = Vec::from_iter(&self.0);
        lines.retain(|entry| entry.key.key_data() == signature.key());
        if lines.is_empty() {
            return Err(Refusal::UnknownKey(key));
        }
        signature.check(claim)?;
        lines.retain(|entry| entry.allows_namespace(namespace));
        if lines.is_empty() {
            return Err(Refusal::Namespace { key, namespace });
        }
        let Some(entry) = lines.iter().find(|entry| entry.is_valid_at(time)) else {
            return Err(Refusal::OutOfDate(key));
        };
        Ok(Approver { name: entry.names[0].clone(), key, signature: signature.armoured()? })
    }

    /// Whether one person may be behind both names: their keys have a name in common. So neither a
    /// second key nor a second name makes a second approver.
    pub fn may_be_one_person(&self, name: &str, other: &str) -> bool {
        !self.names_of_the_keys_of(name).is_disjoint(&self.names_of_the_keys_of(other))
    }

    /// In lower case.
    fn names_of_the_keys_of(&self, name: &str) -> BTreeSet<String> {
        let name = name.to_lowercase();
        let has_name = |entry: &&Entry| entry.names.iter().any(|own| own.to_lowercase() == name);
        let keys: BTreeSet<_> =
            self.0.iter().filter(has_name).map(|entry| entry.key.key_data()).collect();
        let lines = self.0.iter().filter(|entry| keys.contains(entry.key.key_data()));
        lines.flat_map(|entry| &entry.names).map(|own| own.to_lowercase()).collect()
    }
}

impl TryFrom<String> for Approvers {
    type Error = ListError;

    fn try_from(text: String) -> Result<Self, ListError> {
        Self::parse(&text, None)
    }
}

impl From<Approvers> for String {
    fn from(approvers: Approvers) -> Self {
        approvers.0.iter().map(|entry| format!("{entry}\n")).collect()
    }
}
