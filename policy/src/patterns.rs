//! Globs over repository paths and branch names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet};

use crate::error::excerpt;

const GLOB_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Why a text is not a pattern. A pattern that could never match is an error, because in
/// `protected_paths` it would leave open what its author believes closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{pattern:?} is not a valid pattern: {cause}")]
pub struct PatternError {
    pattern: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("it is empty, or has a part that is empty, \".\" or \"..\"")]
    Part,
    #[error("\"!\" does not make an exception here")]
    Negation,
    #[error("separate directories with \"/\"; to match a special character, write it as [*]")]
    Backslash,
    #[error("give the short name of the branch, without \"refs/heads/\"")]
    FullRef,
    #[error("{0}")]
    Glob(globset::ErrorKind),
}

/// One entry of `protected_paths` or `push_branches`.
#[derive(Debug)]
pub(crate) struct Pattern {
    written: String,
    globs: GlobSet,
}

impl Pattern {
    /// A path pattern, read as `.gitignore` would: with no slash it applies at any depth, and it
    /// covers all that is below a match. Case is ignored, as it is in checkouts on macOS and Windows.
    pub(crate) fn path(text: &str) -> Result<Self, PatternError> {
        let (body, rooted) = Self::rooted(text);
        // A link in place of a parent directory would redirect every protected path below it.
        let parents = rooted.match_indices('/').map(|(end, _)| &rooted[..end]);
        let mut globs: Vec<String> =
            parents.filter(|parent| !parent.contains(GLOB_CHARACTERS)).map(Into::into).collect();
        globs.extend([format!("{rooted}/**"), rooted]);
        Self::build(text, body, &globs, true)
    }

    /// A path pattern without its outer slashes, and as a glob from the repository's root.
    pub(crate) fn rooted(text: &str) -> (&str, String) {
        let whole = text.strip_suffix('/').unwrap_or(text);
        let body = whole.strip_prefix("./").or(whole.strip_prefix('/')).unwrap_or(whole);
        (body, if whole.contains('/') { body.to_owned() } else { format!("**/{body}") })
    }

    /// A pattern for a whole branch name, in which case counts.
    pub(crate) fn branch(text: &str) -> Result<Self, PatternError> {
        if text.starts_with("refs/") {
            return Err(PatternError { pattern: excerpt(text), cause: Cause::FullRef });
        }
        Self::build(text, text, &[text.to_owned()], false)
    }

    fn build(
        written: &str,
        body: &str,
        globs: &[String],
        any_case: bool,
    ) -> Result<Self, PatternError> {
        let error = |cause| PatternError { pattern: excerpt(written), cause };
        if written.starts_with('!') {
            return Err(error(Cause::Negation));
        }
        if written.contains('\\') {
            return Err(error(Cause::Backslash));
        }
        if body.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(error(Cause::Part));
        }
        let globs = globs
            .iter()
            .map(|glob| {
                GlobBuilder::new(glob).literal_separator(true).case_insensitive(any_case).build()
            })
            .collect::<Result<Vec<_>, _>>()
            .and_then(GlobSet::new)
            .map_err(|source| error(Cause::Glob(source.kind().clone())))?;
        Ok(Self { written: written.to_owned(), globs })
    }

    pub(crate) fn matches(&self, subject: &[u8]) -> bool {
        self.globs.is_match(OsStr::from_bytes(subject))
    }

    pub(crate) fn written(&self) -> String {
        self.written.clone()
    }
}
