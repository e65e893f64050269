//! One entry of a team's `images`: an exact image, or every image below a path.
//!
//! Entries are normalised like the names that they are compared with, and a wildcard matches only
//! whole path components: `ci/*` does not match `ci-old/x`.

use std::fmt;

use super::grammar::{Cause, parse_parts};
use super::name::{ImageError, ImageRef};

/// Stands in for a wildcard while its path is normalised. It has two components, because a single
/// one directly under the default registry would gain `library/`.
const PLACEHOLDER: &str = "x/x";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ImagePattern {
    /// One image, with exactly this tag and digest.
    Exact(ImageRef),
    /// `registry.example.com/ci/*`: any image below the path, with any tag or digest.
    Wildcard {
        written: String,
        registry: String,
        /// Empty, or ending in a slash.
        path: String,
    },
}

impl ImagePattern {
    pub(crate) fn parse(text: &str) -> Result<Self, ImageError> {
        if !text.contains('*') {
            return ImageRef::parse(text).map(Self::Exact);
        }
        Self::parse_wildcard(text).map_err(|cause| ImageError::new(text, cause))
    }

    fn parse_wildcard(text: &str) -> Result<Self, Cause> {
        let parent = text.strip_suffix("/*").ok_or(Cause::Wildcard)?;
        if parent.contains('*') {
            return Err(Cause::Wildcard);
        }
        let sample = parse_parts(&format!("{parent}/{PLACEHOLDER}"))?;
        let path = sample.repository.strip_suffix(PLACEHOLDER).ok_or(Cause::Form)?.to_owned();
        Ok(Self::Wildcard { written: text.to_owned(), registry: sample.registry, path })
    }

    pub(crate) fn matches(&self, image: &ImageRef) -> bool {
        match self {
            Self::Exact(allowed) => allowed == image,
            Self::Wildcard { registry, path, .. } => {
                image.registry() == registry && image.repository().starts_with(path)
            }
        }
    }
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(image) => image.fmt(f),
            Self::Wildcard { written, .. } => f.write_str(written),
        }
    }
}
