//! An image name in Docker's normal form, so that two spellings of one image are equal.

mod grammar;

use std::fmt;

use self::grammar::{Cause, DEFAULT_REGISTRY, Parts, is_host, normalise};
use crate::error::excerpt;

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

impl ImageRef {
    /// Reads a name as Docker does: `alpine` is `alpine:latest` on the default registry.
    pub fn parse(text: &str) -> Result<Self, ImageError> {
        normalise(text).map(Self).map_err(|cause| ImageError { name: excerpt(text), cause })
    }

    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.0.registry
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

    /// The full name, which leaves Docker nothing to guess.
    pub fn canonical(&self) -> String {
        format!("{}/{}{}", self.registry(), self.repository(), self.version())
    }

    /// Whether the image lives on the registry that Docker assumes for a name with no host.
    pub fn on_default_registry(&self) -> bool {
        self.registry() == DEFAULT_REGISTRY
    }

    /// All that follows the repository.
    fn version(&self) -> String {
        let marked = |mark, part: Option<&str>| part.map(|part| format!("{mark}{part}"));
        marked(':', self.tag()).into_iter().chain(marked('@', self.digest())).collect()
    }
}

/// The short form that `docker images` shows, where that reads back as the same image.
impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.repository().split_once('/') {
            Some(("library", name)) if self.on_default_registry() && !name.contains('/') => {
                f.write_str(name)?;
            }
            Some((first, _)) if self.on_default_registry() && !is_host(first) => {
                f.write_str(self.repository())?;
            }
            _ => write!(f, "{}/{}", self.registry(), self.repository())?,
        }
        f.write_str(&self.version())
    }
}

/// An entry of a team's `images`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ImagePattern {
    Exact(ImageRef),
    /// `path` is empty or ends in a slash, so a match ends on a boundary.
    Under {
        written: String,
        registry: String,
        path: String,
    },
}

impl ImagePattern {
    pub(crate) fn parse(text: &str) -> Result<Self, ImageError> {
        if !text.contains('*') {
            return ImageRef::parse(text).map(Self::Exact);
        }
        let error = |cause| ImageError { name: excerpt(text), cause };
        let parent = text.strip_suffix("/*").filter(|parent| !parent.contains('*'));
        let parent = parent.ok_or_else(|| error(Cause::Wildcard))?;
        // Normalise a name below the path. It is two levels down, since a single one
        // directly under the default registry would gain `library/`.
        let sample = normalise(&format!("{parent}/x/x")).map_err(error)?;
        let path = sample.repository.strip_suffix("x/x").ok_or_else(|| error(Cause::Form))?;
        Ok(Self::Under {
            written: text.to_owned(),
            registry: sample.registry.clone(),
            path: path.to_owned(),
        })
    }

    pub(crate) fn matches(&self, image: &ImageRef) -> bool {
        match self {
            Self::Exact(allowed) => allowed == image,
            Self::Under { registry, path, .. } => {
                image.registry() == registry && image.repository().starts_with(path)
            }
        }
    }
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(image) => image.fmt(f),
            Self::Under { written, .. } => f.write_str(written),
        }
    }
}
