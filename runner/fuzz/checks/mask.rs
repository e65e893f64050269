//! The input is a secret, a `|`, and a text that a step prints.
//!
//! A fuzzer would seldom write the same secret twice, so the text has placeholders: `@p` for the
//! plain secret, `@c` for it in capitals, `@h` for its first half, `@j` for it as it is written in a
//! JSON string, and `@u` for the same with every character as a `\u` escape.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use sandstep_fuzzing::piece_sizes;
use sandstep_policy::MIN_SECRET_BYTES;
use sandstep_protocol::Json;

use crate::secrets::mask::Mask;
use crate::secrets::spellings::spellings_of;

const MAX_SECRET_BYTES: usize = 100;
/// A stream gives up on a secret that has more line breaks than this inside it.
const MAX_TEXT_BYTES: usize = 4096;

/// Panics if the mask misses a secret, changes anything else, or depends on how the text arrives.
pub fn check(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let Some((secret, template)) = input.split_once('|') else { return };
    // The runner trims a secret in the same way, and refuses one that is too short.
    let secret = secret.trim_end();
    if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&secret.len()) {
        return;
    }
    let mut text = fill_placeholders(template, secret);
    text.truncate(MAX_TEXT_BYTES);
    let spellings = spellings_of(secret);
    let mask = Mask::new(&spellings).expect("the secret is short");

    let masked = mask.bytes(&text);
    let is_secret = mark_secrets_naively(&text, &spellings);
    assert_eq!(*masked, replace_marked_bytes(&text, &is_secret));
    assert_eq!(mask.finds(&text[..]).ok(), Some(is_secret.contains(&true)));
    assert_secret_is_gone(&masked, secret);

    for size in piece_sizes(&text) {
        let mut stream = mask.stream();
        let mut streamed = Vec::new();
        for piece in text.chunks(size) {
            streamed.extend_from_slice(&stream.push(piece));
        }
        streamed.extend_from_slice(&stream.finish(b""));
        assert_eq!(streamed, *masked, "in pieces of {size}");
    }

    let surrounded = [template, secret, template].concat();
    for encoded in [STANDARD.encode(&surrounded), URL_SAFE.encode(&surrounded)] {
        assert_eq!(mask.finds(encoded.as_bytes()).ok(), Some(true), "base64 hides the secret");
    }

    if let Ok(value) = Json::parse(&text) {
        let masked = mask.json(value);
        assert_secret_is_gone(masked.as_str().as_bytes(), secret);
        for string in decode_json_strings(masked.as_str()) {
            assert_secret_is_gone(string.as_bytes(), secret);
        }
    }
}

fn fill_placeholders(template: &str, secret: &str) -> Vec<u8> {
    let quoted = serde_json::Value::from(secret).to_string();
    let escaped: String = secret.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let mut parts = template.split('@');
    let mut text = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.as_bytes() {
            [b'p', rest @ ..] => text.extend([secret.as_bytes(), rest].concat()),
            [b'c', rest @ ..] => {
                text.extend([secret.to_ascii_uppercase().as_bytes(), rest].concat())
            }
            [b'h', rest @ ..] => {
                text.extend([&secret.as_bytes()[..secret.len() / 2], rest].concat())
            }
            [b'j', rest @ ..] => {
                text.extend([&quoted.as_bytes()[1..quoted.len() - 1], rest].concat())
            }
            [b'u', rest @ ..] => text.extend([escaped.as_bytes(), rest].concat()),
            rest => text.extend([b"@", rest].concat()),
        }
    }
    text
}

fn assert_secret_is_gone(output: &[u8], secret: &str) {
    // Such a secret can be formed anew by the stars, or by what replaces an invalid character.
    if secret.contains(['*', char::REPLACEMENT_CHARACTER]) {
        return;
    }
    // The mask ignores leading blank lines, so this one is found in the quotes of `"***"` itself.
    if secret.trim_start() == "\"" {
        return;
    }
    let is_secret = mark_secrets_naively(output, &[secret.into()]);
    assert!(!is_secret.contains(&true), "{secret:?} is in {}", output.escape_ascii());
}

/// For each byte of `text`, whether it is part of a secret. This shares no code with the mask.
fn mark_secrets_naively(text: &[u8], spellings: &[Vec<u8>]) -> Vec<bool> {
    let (folded, indexes) = fold(text);
    let mut is_secret = vec![false; text.len()];
    for spelling in spellings {
        let (wanted, _) = fold(spelling);
        for (start, window) in folded.windows(wanted.len()).enumerate() {
            if window[0] == wanted[0] && window == wanted {
                is_secret[indexes[start]..=indexes[start + wanted.len() - 1]].fill(true);
            }
        }
    }
    is_secret
}

/// The text in lower case, without line breaks or indentation, and the index that each byte had.
fn fold(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut folded = Vec::new();
    let mut indexes = Vec::new();
    let mut is_line_start = false;
    for (index, byte) in text.iter().enumerate() {
        is_line_start = b"\r\n".contains(byte) || (is_line_start && b" \t".contains(byte));
        if !is_line_start {
            folded.push(byte.to_ascii_lowercase());
            indexes.push(index);
        }
    }
    (folded, indexes)
}

fn replace_marked_bytes(text: &[u8], is_secret: &[bool]) -> Vec<u8> {
    let mut output = Vec::new();
    for (index, byte) in text.iter().enumerate() {
        if !is_secret[index] {
            output.push(*byte);
        } else if index == 0 || !is_secret[index - 1] {
            output.extend(b"***");
        }
    }
    output
}

/// The strings of valid JSON as JavaScript or Python reads them. Unlike `serde_json`, those accept
/// half of a surrogate pair.
fn decode_json_strings(json: &str) -> Vec<String> {
    let mut strings = Vec::new();
    let mut chars = json.chars();
    while chars.any(|next| next == '"') {
        let mut units = Vec::new();
        while let Some(next) = chars.next() {
            match next {
                '"' => break,
                '\\' => units.push(decode_escape(&mut chars)),
                _ => units.extend_from_slice(next.encode_utf16(&mut [0; 2])),
            }
        }
        strings.push(String::from_utf16_lossy(&units));
    }
    strings
}

fn decode_escape(chars: &mut std::str::Chars<'_>) -> u16 {
    match chars.next().expect("the JSON is valid") {
        'u' => {
            let digits: String = chars.take(4).collect();
            u16::from_str_radix(&digits, 16).expect("the JSON is valid")
        }
        'b' => 0x08,
        'f' => 0x0c,
        'n' => 0x0a,
        'r' => 0x0d,
        't' => 0x09,
        itself => itself as u16,
    }
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(env!("CARGO_MANIFEST_DIR"), "mask", check);
}
