//! The forms in which ordinary programs write a secret. The mask looks for them in a step's output,
//! and the relay in a server's answers.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The characters that are percent-encoded when a password is part of a URL.
const ESCAPED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The secret itself, and then the secret in JSON, in a URL and in base64. Some may be equal. The
/// order is the same for every secret.
pub fn encodings_of(secret: &str) -> Vec<Vec<u8>> {
    let mut encodings: Vec<Vec<u8>> = vec![
        secret.into(),
        json_escaped(secret).into(),
        utf8_percent_encode(secret, ESCAPED_IN_URL).to_string().into(),
    ];
    for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            encodings.push(base64_at_offset(secret, offset, &alphabet).into());
        }
    }
    encodings
}

/// The three ways in which the secret can appear inside the standard base64 of a longer text.
pub fn base64_alignments_of(secret: &str) -> [String; 3] {
    [0, 1, 2].map(|offset| base64_at_offset(secret, offset, &STANDARD_NO_PAD))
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
fn base64_at_offset(secret: &str, offset: usize, alphabet: &GeneralPurpose) -> String {
    let mut shifted = vec![0; offset];
    shifted.extend(secret.as_bytes());
    let encoded = alphabet.encode(&shifted);
    let start = (offset * 8).div_ceil(6);
    let end = shifted.len() * 8 / 6;
    encoded[start..end].to_owned()
}
