//! Replaces a step's secrets with `***` in its logs, its summary and its result.
//!
//! The text comes from the step, so it is hostile and may be of any length. [`SecretMatcher`] finds
//! the secrets, as it does in commits and patches. It compares *folded* text, in which ASCII case,
//! line breaks and the indentation after a line break make no difference.
//!
//! `runner/fuzz` compiles this file by itself, so it must import nothing from the runner.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};

use sandstep_policy::{SecretMatcher, TextFolder};
use sandstep_protocol::Json;
use serde::de::{Deserializer, IgnoredAny, Visitor};

const STARS: &str = "***";
/// A long text is masked in pieces of this size, because masking needs about a dozen bytes of
/// memory for each byte that it works on.
const PIECE_BYTES: usize = 64 << 10;
/// Bounds the line breaks and indentation that are held back inside what may be the start of a
/// secret. One more is allowed for each byte of the secret that has matched so far.
const MAX_HELD_WHITE_SPACE: usize = 4096;

/// Masks the secrets of one step. Clones share their matcher, and the default mask changes nothing.
#[derive(Clone, Default)]
pub struct Mask(SecretMatcher);

/// Masks one stream, such as a step's stdout, in which a secret may be split between two reads.
pub struct Masking<'a> {
    matcher: &'a SecretMatcher,
    folder: TextFolder,
    /// The end of the stream so far, if it may turn out to be the start of a secret.
    held: Vec<HeldByte>,
    /// Whether the last byte released was part of a secret. A run of such bytes gets one `***`.
    is_inside_secret: bool,
}

struct HeldByte {
    original: u8,
    /// The byte as the matcher compares it, or `None` if the matcher ignores it.
    folded: Option<u8>,
    /// Whether it is already known to be part of a secret.
    is_secret: bool,
}

impl Mask {
    /// A mask for all of these spellings, which `spellings.rs` lists for each secret.
    pub fn new(spellings: &[Vec<u8>]) -> io::Result<Self> {
        SecretMatcher::new(spellings).map(Self)
    }

    /// The matcher, for code that searches files for the same secrets.
    pub fn matcher(&self) -> &SecretMatcher {
        &self.0
    }

    /// Whether the step has no secrets.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `source` holds a secret.
    pub fn finds(&self, source: impl Read) -> io::Result<bool> {
        match self.0.ranges(source).next() {
            Some(Ok(_)) => Ok(true),
            Some(Err(error)) => Err(error),
            None => Ok(false),
        }
    }

    /// Starts to mask a stream.
    pub fn stream(&self) -> Masking<'_> {
        Masking {
            matcher: &self.0,
            folder: TextFolder::default(),
            held: Vec::new(),
            is_inside_secret: false,
        }
    }

    /// Masks a complete text, which need not be UTF-8.
    pub fn bytes<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        let mut stream = self.stream();
        if self.is_empty() || bytes.len() <= PIECE_BYTES {
            return stream.finish(bytes);
        }
        let mut masked = Vec::new();
        for piece in bytes.chunks(PIECE_BYTES) {
            masked.extend_from_slice(&stream.push(piece));
        }
        masked.extend_from_slice(&stream.finish(b""));
        masked.into()
    }

    /// Masks a complete text.
    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Masks a JSON value, so that it stays valid JSON.
    ///
    /// Each string is decoded before it is searched, so an escape such as `\u003c` hides no secret.
    /// If a secret spans several tokens, the whole value is replaced with `"***"`.
    pub fn json(&self, value: Json) -> Json {
        if self.is_empty() {
            return value;
        }
        let masked = self.mask_each_token(value.as_str());
        // A value may be megabytes long, so it is freed before the next copy is made.
        drop(value);
        let is_clean = matches!(self.finds(masked.as_slice()), Ok(false));
        if is_clean && let Ok(clean) = Json::parse(&masked) {
            return clean;
        }
        Json::of(&STARS).unwrap_or_else(|_| Json::null())
    }

    /// A token that holds a secret becomes a string, even if it was a number. The others keep their
    /// exact text. `json` must be valid, with no white space between its tokens.
    fn mask_each_token(&self, json: &str) -> Vec<u8> {
        let mut output = Vec::new();
        let mut rest = json;
        while !rest.is_empty() {
            let token = first_token(rest);
            rest = &rest[token.len()..];
            let decoded = decode_token(token);
            let masked = self.bytes(&decoded);
            if masked == decoded {
                output.extend_from_slice(token.as_bytes());
            } else {
                // Writing a string to memory cannot fail.
                let _ = serde_json::to_writer(&mut output, &String::from_utf8_lossy(&masked));
            }
        }
        output
    }
}

/// The string, number, keyword or punctuation mark that `json` starts with.
fn first_token(json: &str) -> &str {
    if json.starts_with('"') {
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
        values.next();
        return &json[..values.byte_offset().max(1)];
    }
    match json.find([',', ':', '[', ']', '{', '}']) {
        Some(0) => &json[..1],
        Some(punctuation) => &json[..punctuation],
        None => json,
    }
}

/// The content of a string, with its escapes decoded. Any other token is returned as it is.
fn decode_token(token: &str) -> Cow<'_, [u8]> {
    if !token.starts_with('"') {
        return token.as_bytes().into();
    }
    // A string is read as bytes. As a `String`, one that holds half of a surrogate pair would fail to
    // decode, and its escapes could then hide a secret that JavaScript or Python would still read.
    let mut deserializer = serde_json::Deserializer::from_str(token);
    deserializer.deserialize_bytes(BytesVisitor).unwrap_or(token.as_bytes().into())
}

/// Receives a decoded string from `serde_json`, and copies it only if it had escapes.
struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Cow::Owned(bytes.to_vec()))
    }
}

impl Masking<'_> {
    /// Takes the next bytes of the stream, and returns the masked output that is now safe to show.
    /// Bytes that may be the start of a secret are held back until later ones decide it.
    pub fn push<'b>(&mut self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        if self.matcher.is_empty() {
            return bytes.into();
        }
        let folded = self.hold_and_mark_secrets(bytes);
        let count = self.count_safe_to_release(&folded);
        self.release(count).into()
    }

    /// How many bytes at the end of the stream are being held back.
    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Takes the last bytes of the stream, and returns all of the output that remains.
    pub fn finish<'b>(&mut self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        if self.matcher.is_empty() {
            return bytes.into();
        }
        self.hold_and_mark_secrets(bytes);
        self.release(self.held.len()).into()
    }

    /// Adds `bytes` to the held ones, and marks every complete secret among them.
    fn hold_and_mark_secrets(&mut self, bytes: &[u8]) -> FoldedText {
        self.held.reserve(bytes.len());
        for &original in bytes {
            let folded = self.folder.fold(original);
            self.held.push(HeldByte { original, folded, is_secret: false });
        }
        let folded = FoldedText::new(&self.held);
        for found in self.matcher.matches(&folded.bytes) {
            let first = folded.held_indexes[found.start];
            let last = folded.held_indexes[found.end - 1];
            for byte in &mut self.held[first..=last] {
                byte.is_secret = true;
            }
        }
        folded
    }

    /// How many of the held bytes come before a secret that has begun and is not yet complete.
    fn count_safe_to_release(&self, folded: &FoldedText) -> usize {
        let matched_bytes = self.matcher.partial_match_len(&folded.bytes);
        if matched_bytes == 0 {
            return self.held.len();
        }
        let secret_start = folded.held_indexes[folded.bytes.len() - matched_bytes];
        let white_space = self.held.len() - secret_start - matched_bytes;
        // Without this bound, a step could print the start of a secret and then endless line
        // breaks, all of which would be held in memory.
        if white_space > MAX_HELD_WHITE_SPACE + matched_bytes {
            return self.held.len();
        }
        secret_start
    }

    /// Removes the first `count` held bytes, and returns them with `***` in place of each secret.
    fn release(&mut self, count: usize) -> Vec<u8> {
        let mut output = Vec::with_capacity(count);
        for byte in self.held.drain(..count) {
            if !byte.is_secret {
                output.push(byte.original);
            } else if !self.is_inside_secret {
                output.extend(STARS.as_bytes());
            }
            self.is_inside_secret = byte.is_secret;
        }
        output
    }
}

/// The held bytes as the matcher sees them.
struct FoldedText {
    bytes: Vec<u8>,
    /// For each of `bytes`, its index in [`Masking::held`].
    held_indexes: Vec<usize>,
}

impl FoldedText {
    fn new(held: &[HeldByte]) -> Self {
        let mut bytes = Vec::with_capacity(held.len());
        let mut held_indexes = Vec::with_capacity(held.len());
        for (index, byte) in held.iter().enumerate() {
            if let Some(folded) = byte.folded {
                bytes.push(folded);
                held_indexes.push(index);
            }
        }
        Self { bytes, held_indexes }
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::secrets::spellings::spellings_of;

    fn mask(values: &[&str]) -> Mask {
        let spellings: Vec<_> = values.iter().flat_map(|value| spellings_of(value)).collect();
        Mask::new(&spellings).unwrap()
    }

    fn json(values: &[&str], text: &str) -> String {
        mask(values).json(Json::parse(text.as_bytes()).unwrap()).as_str().to_owned()
    }

    #[test]
    fn a_stream_is_masked_the_same_wherever_it_is_cut() {
        let mask = mask(&["abab", "abcd", "cdcb"]);
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..3000 {
            let text: String = (0..rng.usize(..40))
                .filter_map(|_| rng.choice(['a', 'b', 'c', 'd', '\n']))
                .collect();
            let mut stream = mask.stream();
            let mut passed = Vec::new();
            for piece in text.as_bytes().chunks(rng.usize(1..7)) {
                passed.extend(&*stream.push(piece));
            }
            passed.extend(&*stream.finish(b""));
            let passed = String::from_utf8(passed).unwrap();
            assert_eq!(passed, mask.text(&text));
            assert!(["abab", "abcd", "cdcb"].iter().all(|secret| !passed.contains(secret)));
        }
        assert_eq!(mask.text("abc, abcdcb, AB\r\nAB"), "abc, ***, ***");
    }

    #[test]
    fn base64_is_masked_at_any_offset_and_line_width() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let secret: String = (0..rng.usize(8..120)).map(|_| rng.char('!'..='~')).collect();
            let before = " ".repeat(rng.usize(..7));
            let after = " ".repeat(rng.usize(..7));
            let encoded = STANDARD.encode(format!("{before}{secret}{after}")).into_bytes();
            let wrapped = encoded.chunks(rng.usize(4..80)).collect::<Vec<_>>().join(&b'\n');
            let masked = mask(&[&secret]).bytes(&wrapped).into_owned();
            let shown = masked.iter().filter(|byte| !b"*\n=".contains(byte)).count();
            assert!(shown <= (before.len() + after.len()) * 4 / 3 + 3, "{secret}");
        }
    }

    #[test]
    fn a_file_is_searched_as_a_log_is_masked() {
        let mask = mask(&["hunter2-and-more"]);
        let encoded = STANDARD.encode("user:hunter2-and-more");
        let indented = format!("key: |\n  {}\n  {}\n", &encoded[..16], &encoded[16..]);
        assert!(mask.text(&indented).contains(STARS));
        assert!(mask.finds(indented.as_bytes()).unwrap());
        assert!(!mask.finds(&b"hunter2 -and-more"[..]).unwrap());
    }

    #[test]
    fn output_is_held_back_only_while_it_could_be_a_secret() {
        let mask = mask(&["hunter2"]);
        let mut stream = mask.stream();
        assert_eq!(*stream.push(b"ready!\n"), *b"ready!\n");
        assert_eq!(*stream.push(b"- hunt"), *b"- ");
        assert_eq!(stream.push(&[b'\n'; 10_000]).len(), 10_004);
    }

    #[test]
    fn a_result_stays_json_and_no_escape_hides_a_secret() {
        let escaped = r#"{"a\"b<cd":["x a\"b\u003ccd",12345678,1e999,"\ud800",true]}"#;
        let masked = r#"{"***":["x ***","***",1e999,"\ud800",true]}"#;
        assert_eq!(json(&["a\"b<cd", "12345678"], escaped), masked);
        assert_eq!(json(&["{\n \"key\": \"k\"\n}"], r#"[{"key": "k"}]"#), r#""***""#);
        assert_eq!(json(&["absent"], escaped), escaped);
    }

    #[test]
    fn half_a_surrogate_pair_does_not_let_an_escape_hide_a_secret() {
        // Python prints this for a string that holds a byte which is not UTF-8.
        let printed = r#""\udcff p\u00e4ssword!""#;
        assert!(json(&["pässword!"], printed).ends_with(r#" ***""#));
        assert_eq!(json(&["absent"], printed), printed);
    }
}
