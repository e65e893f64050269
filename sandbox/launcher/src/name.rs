//! The only way in which a request can refer to a file: by one harmless name.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 64;

/// The id of a sandbox, an image or a layer. Joined to a directory, it cannot lead out of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// A text that is not a [`Name`].
#[derive(Debug, PartialEq, Eq)]
pub struct InvalidName;

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if text.is_empty() || text.len() > MAX_BYTES || !text.bytes().all(is_allowed) {
            return Err(InvalidName);
        }
        Ok(Self(text))
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for InvalidName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an id must have 1 to {MAX_BYTES} lower-case letters, digits and hyphens")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_request_cannot_name_a_path() {
        for name in ["a", "0-f", &"a".repeat(64)] {
            assert_eq!(from_value::<Name>(json!(name)).unwrap().as_str(), name);
        }
        for text in ["", ".", "..", "/", "a/b", "a:b", "a,b", "a\0", "A", &"a".repeat(65)] {
            assert!(from_value::<Name>(json!(text)).is_err(), "{text:?}");
        }
    }
}
