//! Docker's grammar of image names.
//!
//! `oci-spec` reads the same names, and a property test holds the two together. It is not used
//! here because its regular expression costs a runner several megabytes for as long as it lives.

/// Room for the longest host, repository, tag and digest together.
const MAX_BYTES: usize = 1024;
const MAX_REPOSITORY_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// The registry that Docker assumes for a name with no host.
pub const DEFAULT_REGISTRY: &str = env!("DEFAULT_REGISTRY");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parts {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it is empty")]
    Empty,
    #[error("it is too long ({MAX_REPOSITORY_BYTES} bytes for the repository, {MAX_BYTES} in all)")]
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

/// Whether Docker takes this first part of a name for a registry.
pub fn is_host(part: &str) -> bool {
    part.contains(['.', ':']) || part.eq_ignore_ascii_case("localhost")
}

pub fn normalise(text: &str) -> Result<Parts, Cause> {
    check_whole(text)?;
    let (host, rest) = match text.split_once('/') {
        Some((host, rest)) if is_host(host) => (Some(host.to_ascii_lowercase()), rest),
        _ => (None, text),
    };
    let (rest, digest) = split_off(rest, '@');
    let (path, tag) = split_off(rest, ':');
    // In `Team/tool`, newer engines see a host where older ones see a repository.
    if path.bytes().any(|b| b.is_ascii_uppercase()) {
        return Err(Cause::UpperCase);
    }
    if !digest.is_none_or(is_digest) {
        return Err(Cause::Digest);
    }
    let host_is_valid = host.as_deref().is_none_or(|host| is_address(host) || is_component(host));
    if !(host_is_valid && path.split('/').all(is_component) && tag.is_none_or(is_tag)) {
        return Err(Cause::Form);
    }
    let registry = host
        .filter(|host| host != env!("DEFAULT_REGISTRY_ALIAS"))
        .unwrap_or_else(|| DEFAULT_REGISTRY.to_owned());
    let official = registry == DEFAULT_REGISTRY && !path.contains('/');
    let repository = if official { format!("library/{path}") } else { path.to_owned() };
    if repository.len() > MAX_REPOSITORY_BYTES {
        return Err(Cause::TooLong);
    }
    let tag = tag.or(digest.is_none().then_some("latest"));
    Ok(Parts { registry, repository, tag: tag.map(Into::into), digest: digest.map(Into::into) })
}

fn check_whole(text: &str) -> Result<(), Cause> {
    let odd = text.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-/:@+".contains(*c));
    let bare = text.strip_prefix("sha256:").unwrap_or(text);
    match odd {
        _ if text.is_empty() => Err(Cause::Empty),
        _ if text.len() > MAX_BYTES => Err(Cause::TooLong),
        Some(c) => Err(Cause::Character(c)),
        None if bare.len() == 64 && bare.bytes().all(|b| b.is_ascii_hexdigit()) => Err(Cause::Id),
        None => Ok(()),
    }
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(front, back)| (front, Some(back)))
}

/// Whether `text` starts and ends with a letter or digit, and `joins` allows all that is between
/// two of them.
fn is_joined(text: &str, joins: impl Fn(&str) -> bool) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.split(plain).all(joins)
}

fn is_dashes(join: &str) -> bool {
    join.bytes().all(|b| b == b'-')
}

fn is_address(text: &str) -> bool {
    let (name, port) = split_off(text, ':');
    is_joined(name, |join| join == "." || is_dashes(join))
        && port.is_none_or(|port| !port.is_empty() && port.bytes().all(|b| b.is_ascii_digit()))
}

fn is_component(text: &str) -> bool {
    is_joined(text, |join| matches!(join, "." | "_" | "__") || is_dashes(join))
}

fn is_tag(text: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

fn is_digest(text: &str) -> bool {
    let Some((algorithm, digits)) = text.split_once(':') else { return false };
    matches!((algorithm, digits.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
        && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}
