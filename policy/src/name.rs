//! The rule for the name of a team, a connection or a cache.
//!
//! These names end up in container labels, logs and file names, and a caller chooses a cache's. So
//! the rule admits no slash, no white space, and no leading dot or dash.

const MAX_NAME_BYTES: usize = 64;

pub(crate) fn is_valid_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
