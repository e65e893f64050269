//! Lists the texts that would give a key away, each with what the step sees in its place.

use sandstep_policy::{Secret, base64_alignments_of, encodings_of};

/// The characters that the JSON encoders of Go, of Gson and of .NET write as `\u00XX`.
const ESCAPED_IN_JSON: [&str; 3] = ["<>&", "<>&='", "<>&'+\""];
/// Other encoders disagree on whether and how to escape these.
const SOMETIMES_ESCAPED: [char; 9] = ['+', '/', '=', '<', '>', '&', '\'', '"', '\\'];
/// A part of a key between such characters is replaced by itself, if it has this many bytes.
const MIN_PART_BYTES: usize = 12;
/// A shorter text would turn up by chance in large downloads. The key itself is always replaced.
const MIN_SPELLING_BYTES: usize = 8;

/// Something that the step must not see, and what it sees instead.
#[derive(PartialEq, Eq)]
pub enum Replacement {
    /// A key, in all of its common spellings.
    Key { key: Secret, placeholder: String },
    /// Just this text.
    Exact { secret: Secret, shown: String },
}

/// A text to look for, and its substitute.
type Pair = (Vec<u8>, Vec<u8>);

impl Replacement {
    pub(super) fn pairs(&self) -> Vec<Pair> {
        let (key, placeholder) = match self {
            Self::Exact { secret, shown } => return vec![pair(secret.expose(), shown)],
            Self::Key { key, placeholder } => (key.expose(), placeholder),
        };
        let mut pairs = spellings(key, placeholder);
        // A step can have the relay send the key in a Basic login. The server's echo of that header
        // is then a spelling of the key's base64, and not of the key.
        for (sent, shown) in base64_alignments_of(key).iter().zip(base64_alignments_of(placeholder))
        {
            pairs.extend(spellings(sent, &shown));
        }
        pairs.retain(|(pattern, _)| pattern.len() >= MIN_SPELLING_BYTES);
        pairs.insert(0, pair(key, placeholder));
        pairs
    }
}

/// The ways in which a server may write `text`.
fn spellings(text: &str, shown: &str) -> Vec<Pair> {
    let mut pairs = Vec::from_iter(encodings_of(text).into_iter().zip(encodings_of(shown)));

    // A header's name and a URL's host lose their case.
    let mut others = vec![text.to_ascii_lowercase(), text.to_ascii_uppercase()];
    others.push(text.replace('/', "\\/"));
    for escaped in ESCAPED_IN_JSON {
        others.extend(with_escapes(text, "\\u00", |c| escaped.contains(c)));
    }
    for kept in ["-._~", "-._~/"] {
        let is_escaped = |c: char| !c.is_ascii_alphanumeric() && !kept.contains(c);
        others.extend(with_escapes(text, "%", is_escaped));
    }
    let parts = text.split(SOMETIMES_ESCAPED).filter(|part| part.len() >= MIN_PART_BYTES);
    others.extend(parts.map(String::from));

    pairs.extend(others.iter().map(|other| pair(other, shown)));
    pairs
}

/// `text` with some ASCII characters as `prefix` and two hexadecimal digits, in lower and in upper case.
fn with_escapes(text: &str, prefix: &str, is_escaped: impl Fn(char) -> bool) -> [String; 2] {
    let mut lower = String::new();
    let mut upper = String::new();
    for c in text.chars() {
        if c.is_ascii() && is_escaped(c) {
            lower += &format!("{prefix}{:02x}", c as u8);
            upper += &format!("{prefix}{:02X}", c as u8);
        } else {
            lower.push(c);
            upper.push(c);
        }
    }
    [lower, upper]
}

fn pair(pattern: &str, substitute: &str) -> Pair {
    (pattern.into(), substitute.into())
}
