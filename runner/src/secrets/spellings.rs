//! Lists the spellings of a secret: the forms in which ordinary tools print it. The mask looks for
//! every one of them. A step that encodes a secret in any other way gets it past the mask.
//!
//! `runner/fuzz` compiles this file by itself, so it must import nothing from the runner.

use sandstep_policy::encodings_of;
use sandstep_protocol::Json;

/// In a secret of several lines, such as a private key, a line this long is a secret by itself.
const MIN_SECRET_LINE_BYTES: usize = 32;
/// The `-----BEGIN …` and `-----END …` lines of a PEM file are the same in every key.
const PEM_BOUNDARY: &str = "-----";

/// Every spelling of `secret`, starting with the secret itself. Some may be equal.
pub fn spellings_of(secret: &str) -> Vec<Vec<u8>> {
    let mut spellings = encodings_of(secret);
    for line in secret.lines().map(str::trim) {
        if line.len() >= MIN_SECRET_LINE_BYTES && !line.starts_with(PEM_BOUNDARY) {
            spellings.push(line.into());
        }
    }
    // A secret that is a JSON document loses its white space when it is part of a step's result.
    if let Ok(compact) = Json::parse(secret.as_bytes()) {
        spellings.push(compact.as_str().into());
    }
    spellings
}
