//! An image name in Docker's normal form, so that two spellings of one image are equal.
//!
//! A caller chooses the name, so it is hostile. It is parsed once, and the same [`ImageRef`] is
//! checked against the allowlist and given to Docker.

use std::fmt;

use super::grammar::{
    Cause, DEFAULT_REGISTRY, DEFAULT_REGISTRY_ALIAS, Parts, looks_like_registry, parse_parts,
};
use crate::quote::excerpt;

/// A parsed image name. It holds only ASCII letters, digits and `._-/:@+`, and no part of its
/// path is empty, `.` or `..`, so it is safe in the path of a Docker API call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef(Parts);

/// Why a text is not an image name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid image name: {cause}")]
pub struct ImageError {
    name: String,
    cause: Cause,
}

impl ImageError {
    pub(super) fn new(text: &str, cause: Cause) -> Self {
        Self { name: excerpt(text), cause }
    }
}

impl ImageRef {
    /// Reads a name as Docker does: `alpine` is `alpine:latest` on the default registry.
    pub fn parse(text: &str) -> Result<Self, ImageError> {
        parse_parts(text).map(Self).map_err(|cause| ImageError::new(text, cause))
    }

    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.0.registry
    }

    /// The host that serves the registry's API, with its port if it has one.
    pub fn api_host(&self) -> &str {
        if self.on_default_registry() { DEFAULT_REGISTRY_ALIAS } else { self.registry() }
    }

    /// The path within the registry, such as `library/alpine`.
    pub fn repository(&self) -> &str {
        &self.0.repository
    }

    /// The tag. Only a name with a digest can lack one.
    pub fn tag(&self) -> Option<&str> {
        self.0.tag.as_deref()
    }

    /// The digest, with its algorithm.
    pub fn digest(&self) -> Option<&str> {
        self.0.digest.as_deref()
    }

    /// The full name, with its registry, so that Docker has no default to fill in.
    pub fn canonical(&self) -> String {
        format!("{}/{}{}", self.registry(), self.repository(), self.tag_and_digest())
    }

    /// Whether the image is on the registry that Docker assumes for a name with no host.
    pub fn on_default_registry(&self) -> bool {
        self.registry() == DEFAULT_REGISTRY
    }

    /// `:TAG`, `@DIGEST`, or both.
    fn tag_and_digest(&self) -> String {
        let mut suffix = String::new();
        if let Some(tag) = self.tag() {
            suffix.push(':');
            suffix.push_str(tag);
        }
        if let Some(digest) = self.digest() {
            suffix.push('@');
            suffix.push_str(digest);
        }
        suffix
    }

    /// The name without its registry and `library/`, if that would parse back to the same image.
    fn short_name(&self) -> Option<&str> {
        if !self.on_default_registry() {
            return None;
        }
        let (first, rest) = self.repository().split_once('/')?;
        if first == "library" && !rest.contains('/') {
            return Some(rest);
        }
        if looks_like_registry(first) {
            return None;
        }
        Some(self.repository())
    }
}

/// Writes the short form that `docker images` shows, unless that could be read as another image.
impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.short_name() {
            let short = format!("{name}{}", self.tag_and_digest());
            // The short form of `library/sha256:HEX` would read as an image id.
            if Self::parse(&short).is_ok() {
                return f.write_str(&short);
            }
        }
        f.write_str(&self.canonical())
    }
}
