//! What a `signature` entry holds, and which bytes its signature is over.
//!
//! The runner has the key, and this crate does no cryptography of its own but hashing.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The purpose for which the signatures are made. A signature on a commit cannot pass for one.
pub const SIGNATURE_NAMESPACE: &str = "sandstep-audit";

/// A runner's signature on the chain, up to the entry that holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeadSignature {
    /// The first entry that this process of the runner wrote. It found the earlier ones on disk,
    /// where anyone may have put them, so it does not vouch for those.
    pub since: u64,
    /// The runner is stopping, so this is the last entry that it writes.
    pub closing: bool,
    /// The signature, as `ssh-keygen -Y sign` prints one.
    pub ssh: String,
}

impl HeadSignature {
    /// The text that is signed, given the `seq`, `time` and `prev` of the signature's own entry.
    pub(crate) fn signed_text(&self, seq: u64, time: Timestamp, prev: &str) -> String {
        let Self { since, closing, .. } = self;
        format!("sandstep-audit 1 {seq} {time} {prev} {since} {closing}\n")
    }
}
