//! An image name in Docker's normal form, so that two spellings of one image are equal.

use std::fmt;
use std::sync::LazyLock;

use oci_spec::distribution::{ParseError, Reference};

use crate::error::excerpt;

/// Room for the longest host, repository, tag and digest together.
const MAX_BYTES: usize = 1024;

/// The registry that Docker assumes for a name with no host.
static DEFAULT_REGISTRY: LazyLock<Option<String>> =
    LazyLock::new(|| Reference::try_from("a").ok().map(|image| image.registry().to_owned()));

/// A parsed image name. It holds only ASCII letters, digits and `._-/:@+`, and no part of its
/// path is empty, `.` or `..`, so it is safe in the path of a Docker API call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRef(Reference);

/// Why a text is not an image name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid image name: {cause}")]
pub struct ImageError {
    name: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("it is empty")]
    Empty,
    #[error("it is too long (255 bytes for the repository, {MAX_BYTES} in all)")]
    TooLong,
    #[error("it contains {0:?}")]
    Character(char),
    #[error("the repository must be in lower case")]
    UpperCase,
    #[error("an image id is not a name; write NAME:TAG or NAME@sha256:DIGEST")]
    Id,
    #[error("a digest is \"sha256:\" and 64 hexadecimal digits in lower case")]
    Digest,
    #[error("write [HOST/]NAME[:TAG][@sha256:DIGEST]")]
    Form,
    #[error("\"*\" stands only at the end of a path, as in \"registry.example.com/web/*\"")]
    Wildcard,
}

impl ImageRef {
    /// Reads a name as Docker does: `alpine` is `alpine:latest` on the default registry.
    pub fn parse(text: &str) -> Result<Self, ImageError> {
        normalise(text).map(Self).map_err(|cause| ImageError { name: excerpt(text), cause })
    }

    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    /// The path within the registry, such as `library/alpine`.
    pub fn repository(&self) -> &str {
        self.0.repository()
    }

    /// The tag. Only a name with a digest can lack one.
    pub fn tag(&self) -> Option<&str> {
        self.0.tag()
    }

    /// The digest, with its algorithm.
    pub fn digest(&self) -> Option<&str> {
        self.0.digest()
    }

    /// The full name, which leaves Docker nothing to guess.
    pub fn canonical(&self) -> String {
        self.0.whole()
    }

    /// Whether the image lives on the registry that Docker assumes for a name with no host.
    pub fn on_default_registry(&self) -> bool {
        DEFAULT_REGISTRY.as_deref() == Some(self.registry())
    }
}

fn is_host(part: &str) -> bool {
    part.contains(['.', ':']) || part.eq_ignore_ascii_case("localhost")
}

fn normalise(text: &str) -> Result<Reference, Cause> {
    if text.len() > MAX_BYTES {
        return Err(Cause::TooLong);
    }
    // oci-spec would let any Unicode letter into a tag.
    if let Some(c) = text.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-/:@+".contains(*c)) {
        return Err(Cause::Character(c));
    }
    let bare = text.strip_prefix("sha256:").unwrap_or(text);
    if bare.len() == 64 && bare.bytes().all(|b| b.is_ascii_hexdigit()) {
        return Err(Cause::Id);
    }
    let (host, rest) = match text.split_once('/') {
        Some((host, rest)) if is_host(host) => (host.to_ascii_lowercase() + "/", rest),
        _ => (String::new(), text),
    };
    // In `Team/tool`, newer engines see a host where oci-spec sees a repository.
    let has_upper_case = |part: &str| part.bytes().any(|b| b.is_ascii_uppercase());
    if rest.split([':', '@']).next().is_some_and(has_upper_case) {
        return Err(Cause::UpperCase);
    }
    if rest.split_once('@').is_some_and(|(_, digest)| has_upper_case(digest)) {
        return Err(Cause::Digest);
    }
    Reference::try_from(host + rest).map_err(|error| match error {
        ParseError::NameEmpty => Cause::Empty,
        ParseError::NameTooLong => Cause::TooLong,
        ParseError::DigestInvalidFormat
        | ParseError::DigestInvalidLength
        | ParseError::DigestUnsupported => Cause::Digest,
        _ => Cause::Form,
    })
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
        if let Some(tag) = self.tag() {
            write!(f, ":{tag}")?;
        }
        self.digest().map_or(Ok(()), |digest| write!(f, "@{digest}"))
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
        let path = sample.repository().strip_suffix("x/x").ok_or_else(|| error(Cause::Form))?;
        Ok(Self::Under {
            written: text.to_owned(),
            registry: sample.registry().to_owned(),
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
