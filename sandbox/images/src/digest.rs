//! SHA-256 digests, by which images name their parts and the store names its files.

use std::fmt;
use std::io::{self, Read};

use openssl::sha::Sha256;
use sandstep_policy::quote;
use serde::{Deserialize, Serialize};

use crate::error::ImageError;

/// A digest that is written as `sha256:` and 64 hexadecimal digits in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub(crate) fn of(content: &[u8]) -> Self {
        let mut hasher = Hasher::new();
        hasher.update(content);
        hasher.digest()
    }

    /// The digest of this digest's bytes and then `content`.
    pub(crate) fn followed_by(&self, content: &[u8]) -> Self {
        Self::of(&[&self.0, content].concat())
    }

    pub(crate) fn parse(text: &str) -> Result<Self, ImageError> {
        let digest = text.strip_prefix("sha256:").and_then(Self::from_hex);
        digest.ok_or_else(|| {
            ImageError::invalid(format!("{:?} is not a SHA-256 digest", quote(text)))
        })
    }

    pub(crate) fn from_hex(digits: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).ok()?;
        (!digits.bytes().any(|digit| digit.is_ascii_uppercase())).then_some(Self(bytes))
    }

    pub(crate) fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// Fails unless `found`, the digest of what arrived as `part` of an image, is this one.
    pub(crate) fn check(&self, part: &str, found: Digest) -> Result<(), ImageError> {
        if found != *self {
            return Err(ImageError::invalid(format!("{part} has the digest {found}, not {self}")));
        }
        Ok(())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl TryFrom<String> for Digest {
    type Error = ImageError;

    fn try_from(text: String) -> Result<Self, ImageError> {
        Self::parse(&text)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

/// Computes the digest of content that comes in pieces.
pub struct Hasher(Sha256);

impl Hasher {
    pub fn new() -> Self {
        Self(Sha256::new())
    }

    pub fn update(&mut self, piece: &[u8]) {
        self.0.update(piece);
    }

    pub fn digest(self) -> Digest {
        Digest(self.0.finish())
    }
}

/// Computes the digest of all that is read through it.
pub struct Hashing<R> {
    reader: R,
    hasher: Hasher,
}

impl<R> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, hasher: Hasher::new() }
    }

    pub fn digest(self) -> Digest {
        self.hasher.digest()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
