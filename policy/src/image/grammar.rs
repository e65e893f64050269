//! Docker's grammar of image names: `[HOST[:PORT]/]PATH[:TAG][@DIGEST]`.
//!
//! The text comes from a caller and is hostile. It must mean the same image here as it does to
//! Docker, or the allowlist would check one image and Docker would run another.
//!
//! The `oci-spec` crate reads the same names, and a property test checks that the two agree. It is
//! not used here because its regular expression would keep several megabytes in the runner's memory.

/// This leaves room for the longest host, repository, tag and digest together.
const MAX_BYTES: usize = 1024;
const MAX_REPOSITORY_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// The registry that Docker assumes for a name with no host. `build.rs` sets both variables.
pub const DEFAULT_REGISTRY: &str = env!("DEFAULT_REGISTRY");
/// Another host name of the default registry.
pub const DEFAULT_REGISTRY_ALIAS: &str = env!("DEFAULT_REGISTRY_ALIAS");

/// The parts of a name, with Docker's defaults filled in.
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

/// Whether Docker reads this first component of a name as a registry's host.
pub fn looks_like_registry(component: &str) -> bool {
    component.contains(['.', ':']) || component.eq_ignore_ascii_case("localhost")
}

pub fn parse_parts(text: &str) -> Result<Parts, Cause> {
    check_whole_name(text)?;
    let (host, rest) = match text.split_once('/') {
        Some((host, rest)) if looks_like_registry(host) => (Some(host.to_ascii_lowercase()), rest),
        _ => (None, text),
    };
    let (rest, digest) = split_optional(rest, '@');
    let (path, tag) = split_optional(rest, ':');

    // In `Team/tool`, newer engines see a host where older ones see a repository.
    if path.bytes().any(|b| b.is_ascii_uppercase()) {
        return Err(Cause::UpperCase);
    }
    if !digest.is_none_or(is_digest) {
        return Err(Cause::Digest);
    }
    let host_is_valid = host.as_deref().is_none_or(is_registry);
    let path_is_valid = path.split('/').all(is_path_component);
    let tag_is_valid = tag.is_none_or(is_tag);
    if !(host_is_valid && path_is_valid && tag_is_valid) {
        return Err(Cause::Form);
    }

    let registry = match host {
        Some(host) if host != DEFAULT_REGISTRY_ALIAS => host,
        _ => DEFAULT_REGISTRY.to_owned(),
    };
    let is_official_image = registry == DEFAULT_REGISTRY && !path.contains('/');
    let repository = if is_official_image { format!("library/{path}") } else { path.to_owned() };
    if repository.len() > MAX_REPOSITORY_BYTES {
        return Err(Cause::TooLong);
    }
    let tag = if tag.is_none() && digest.is_none() { Some("latest") } else { tag };
    // The limit applies to the name with its default tag too, so that a printed name parses again.
    if tag == Some("latest") && registry.len() + repository.len() + "/:latest".len() > MAX_BYTES {
        return Err(Cause::TooLong);
    }
    Ok(Parts { registry, repository, tag: tag.map(Into::into), digest: digest.map(Into::into) })
}

fn check_whole_name(text: &str) -> Result<(), Cause> {
    if text.is_empty() {
        return Err(Cause::Empty);
    }
    if text.len() > MAX_BYTES {
        return Err(Cause::TooLong);
    }
    for character in text.chars() {
        if !character.is_ascii_alphanumeric() && !"._-/:@+".contains(character) {
            return Err(Cause::Character(character));
        }
    }
    // Docker would take 64 hexadecimal digits for the id of any image on the host.
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    if digits.len() == 64 && digits.bytes().all(|b| b.is_ascii_hexdigit()) {
        return Err(Cause::Id);
    }
    Ok(())
}

/// Splits at the first `separator`, if there is one.
fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// Whether `text` is runs of letters and digits, with only valid separators between them.
fn is_separated_words(text: &str, is_separator: impl Fn(&str) -> bool) -> bool {
    let is_word_character = |c: char| c.is_ascii_alphanumeric();
    let mut separators = text.split(is_word_character).filter(|between| !between.is_empty());
    text.starts_with(is_word_character)
        && text.ends_with(is_word_character)
        && separators.all(is_separator)
}

fn is_dashes(separator: &str) -> bool {
    separator.bytes().all(|b| b == b'-')
}

/// Docker also accepts a host that is valid only as a path component, such as `my_host.example`.
fn is_registry(text: &str) -> bool {
    is_host_and_port(text) || is_path_component(text)
}

fn is_host_and_port(text: &str) -> bool {
    let (host, port) = split_optional(text, ':');
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    is_separated_words(host, |separator| separator == "." || is_dashes(separator))
        && port.is_none_or(is_number)
}

fn is_path_component(text: &str) -> bool {
    is_separated_words(text, |separator| {
        matches!(separator, "." | "_" | "__") || is_dashes(separator)
    })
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
