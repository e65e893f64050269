//! Replacing secrets with `***`, in whole texts and in streams.
//!
//! They are found by the [`SecretMatcher`] that also searches commits and patches.

use std::borrow::Cow;
use std::io::{self, Read};

use sandstep_policy::{SecretMatcher, TextFolder};
use sandstep_protocol::Json;

const STARS: &str = "***";
/// Masking takes a dozen bytes for each byte in hand.
const PIECE_BYTES: usize = 64 << 10;
/// Line breaks and indentation that may be held back inside what might be a secret, on top of one
/// for each of its bytes.
const HELD_BREAKS: usize = 4096;

#[derive(Clone, Default)]
pub struct Mask(SecretMatcher);

/// One stream on its way through a [`Mask`].
pub struct Masking<'a> {
    matcher: &'a SecretMatcher,
    folder: TextFolder,
    /// Bytes that may turn out to start a secret.
    held: Vec<Held>,
    /// The last byte that was let go was part of a secret.
    hiding: bool,
}

struct Held {
    byte: u8,
    /// The byte as it is compared; `None` if it is ignored.
    folded: Option<u8>,
    /// It is already known to be part of a secret.
    hidden: bool,
}

impl Mask {
    pub fn new(spellings: &[Vec<u8>]) -> io::Result<Self> {
        SecretMatcher::new(spellings).map(Self)
    }

    pub fn matcher(&self) -> &SecretMatcher {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is anything to mask in what `source` gives.
    pub fn finds(&self, source: impl Read) -> io::Result<bool> {
        Ok(self.0.ranges(source).next().transpose()?.is_some())
    }

    pub fn stream(&self) -> Masking<'_> {
        Masking { matcher: &self.0, folder: TextFolder::default(), held: Vec::new(), hiding: false }
    }

    pub fn bytes<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        if self.is_empty() || bytes.len() <= PIECE_BYTES {
            return self.stream().pass(bytes, true);
        }
        let mut stream = self.stream();
        let mut masked = Vec::new();
        bytes.chunks(PIECE_BYTES).for_each(|piece| masked.extend(&*stream.pass(piece, false)));
        masked.extend(&*stream.pass(b"", true));
        masked.into()
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Masks each string as its reader will see it, so no escape hides a secret and the value
    /// stays JSON. A secret that spans several tokens takes the whole value with it.
    pub fn json(&self, value: Json) -> Json {
        if self.is_empty() {
            return value;
        }
        // A value may be megabytes long, so each copy goes as soon as it can.
        let masked = self.tokens(value.as_str());
        drop(value);
        let is_clean = self.finds(masked.as_bytes()).is_ok_and(|found| !found);
        let clean = is_clean.then(|| Json::parse(masked.as_bytes()).ok()).flatten();
        clean.or_else(|| Json::of(&STARS).ok()).unwrap_or_else(Json::null)
    }

    /// Masks each token of compact JSON by itself.
    fn tokens(&self, json: &str) -> String {
        let mut rest = json;
        let mut masked = String::new();
        while !rest.is_empty() {
            let (token, plain) = first_token(rest);
            let bytes = self.bytes(plain.as_bytes());
            if bytes == plain.as_bytes() {
                masked.push_str(token);
            } else {
                let changed = serde_json::to_string(&String::from_utf8_lossy(&bytes));
                masked.push_str(&changed.unwrap_or_default());
            }
            rest = &rest[token.len()..];
        }
        masked
    }
}

/// The token that compact JSON starts with, and the text that it stands for.
fn first_token(json: &str) -> (&str, Cow<'_, str>) {
    let mut strings = serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
    let length = match json.starts_with('"') {
        true => strings.next().map_or(json.len(), |_| strings.byte_offset()),
        false => json.find([',', ':', '[', ']', '{', '}']).unwrap_or(json.len()),
    };
    let token = &json[..length.max(1)];
    if let Ok(without_escapes) = serde_json::from_str::<&str>(token) {
        return (token, without_escapes.into());
    }
    (token, serde_json::from_str::<String>(token).map_or(token.into(), Cow::Owned))
}

impl Masking<'_> {
    /// What can be let out once `bytes` have come too. Nothing is held back after the `last`.
    pub fn pass<'b>(&mut self, bytes: &'b [u8], last: bool) -> Cow<'b, [u8]> {
        if self.matcher.is_empty() {
            return bytes.into();
        }
        let held = &mut self.held;
        let hold = |&byte: &u8| Held { byte, folded: self.folder.fold(byte), hidden: false };
        held.extend(bytes.iter().map(hold));
        let places: Vec<usize> = (0..held.len()).filter(|&at| held[at].folded.is_some()).collect();
        let flat: Vec<u8> = held.iter().filter_map(|held| held.folded).collect();
        for found in self.matcher.matches(&flat) {
            let span = places[found.start]..=places[found.end - 1];
            held[span].iter_mut().for_each(|held| held.hidden = true);
        }

        let open = if last { 0 } else { self.matcher.partial_match_len(&flat) };
        let cut = places.get(flat.len() - open).copied();
        let cut =
            cut.filter(|cut| held.len() - cut <= 2 * open + HELD_BREAKS).unwrap_or(held.len());
        let mut passed = Vec::with_capacity(cut);
        for Held { byte, hidden, .. } in held.drain(..cut) {
            match (hidden, std::mem::replace(&mut self.hiding, hidden)) {
                (false, _) => passed.push(byte),
                (true, false) => passed.extend(STARS.as_bytes()),
                (true, true) => {}
            }
        }
        passed.into()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::secrets::spellings;

    fn mask(values: &[&str]) -> Mask {
        Mask::new(&values.iter().flat_map(|value| spellings::of(value)).collect::<Vec<_>>())
            .unwrap()
    }

    fn json(values: &[&str], text: &str) -> String {
        mask(values).json(Json::parse(text.as_bytes()).unwrap()).as_str().to_owned()
    }

    #[test]
    fn a_stream_is_masked_the_same_wherever_it_is_cut() {
        let (mask, mut rng) = (mask(&["abab", "abcd", "cdcb"]), fastrand::Rng::with_seed(9));
        for _ in 0..3000 {
            let text: String = (0..rng.usize(..40))
                .filter_map(|_| rng.choice(['a', 'b', 'c', 'd', '\n']))
                .collect();
            let (mut stream, mut passed) = (mask.stream(), Vec::new());
            for piece in text.as_bytes().chunks(rng.usize(1..7)) {
                passed.extend(&*stream.pass(piece, false));
            }
            passed.extend(&*stream.pass(b"", true));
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
            let (before, after) = (" ".repeat(rng.usize(..7)), " ".repeat(rng.usize(..7)));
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
        assert_eq!(*stream.pass(b"ready!\n", false), *b"ready!\n");
        assert_eq!(*stream.pass(b"- hunt", false), *b"- ");
        assert_eq!(stream.pass(&[b'\n'; 10_000], false).len(), 10_004);
    }

    #[test]
    fn a_result_stays_json_and_no_escape_hides_a_secret() {
        let escaped = r#"{"a\"b<cd":["x a\"b\u003ccd",12345678,1e999,"\ud800",true]}"#;
        let masked = r#"{"***":["x ***","***",1e999,"\ud800",true]}"#;
        assert_eq!(json(&["a\"b<cd", "12345678"], escaped), masked);
        assert_eq!(json(&["{\n \"key\": \"k\"\n}"], r#"[{"key": "k"}]"#), r#""***""#);
        assert_eq!(json(&["absent"], escaped), escaped);
    }
}
