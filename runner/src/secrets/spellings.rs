//! Lists the spellings of a secret: the forms in which ordinary tools print it. The mask looks for
//! every one of them. A step that encodes a secret in any other way gets it past the mask.
//!
//! `runner/fuzz` compiles this file by itself, so it must import nothing from the runner.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandstep_protocol::Json;

/// In a secret of several lines, such as a private key, a line this long is a secret by itself.
const MIN_SECRET_LINE_BYTES: usize = 32;
/// The `-----BEGIN …` and `-----END …` lines of a PEM file are the same in every key.
const PEM_BOUNDARY: &str = "-----";
/// The characters that are percent-encoded when a password is part of a URL.
const ESCAPED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Every spelling of `secret`, starting with the secret itself. Some may be equal.
pub fn spellings_of(secret: &str) -> Vec<Vec<u8>> {
    let mut spellings: Vec<Vec<u8>> = vec![
        secret.into(),
        json_escaped(secret).into(),
        utf8_percent_encode(secret, ESCAPED_IN_URL).to_string().into(),
    ];
    for line in secret.lines().map(str::trim) {
        if line.len() >= MIN_SECRET_LINE_BYTES && !line.starts_with(PEM_BOUNDARY) {
            spellings.push(line.into());
        }
    }
    // A secret that is a JSON document loses its white space when it is part of a step's result.
    if let Ok(compact) = Json::parse(secret.as_bytes()) {
        spellings.push(compact.as_str().into());
    }
    for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            spellings.push(base64_at_offset(secret, offset, &alphabet));
        }
    }
    spellings
}

/// The secret as it appears between the quotes of a JSON string.
fn json_escaped(secret: &str) -> String {
    let quoted = serde_json::Value::from(secret).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The secret as it appears inside the base64 of a longer text.
///
/// Base64 encodes groups of three bytes, so the result depends on the secret's `offset` in its first
/// group. Each character holds six bits. One that shares its bits with a byte before or after the
/// secret cannot be predicted, and is left out.
fn base64_at_offset(secret: &str, offset: usize, alphabet: &GeneralPurpose) -> Vec<u8> {
    let mut shifted = vec![0; offset];
    shifted.extend(secret.as_bytes());
    let encoded = alphabet.encode(&shifted);
    let start = (offset * 8).div_ceil(6);
    let end = shifted.len() * 8 / 6;
    encoded.as_bytes()[start..end].to_vec()
}
