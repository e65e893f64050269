//! The globs of `protected_paths` and `push_branches`, and of a request's `paths` and `artifacts`.
//!
//! The operator or a caller writes the patterns. A step chooses the paths that they are matched against, so a
//! path is taken as bytes and need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet};

use crate::quote::excerpt;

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
    #[error("give a relative path, with no \"/\" at its start")]
    Absolute,
    #[error("{0}")]
    Glob(globset::ErrorKind),
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Sensitive,
    Insensitive,
}

/// One entry of `protected_paths` or `push_branches`.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    written: String,
    globs: GlobSet,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Eq for Pattern {}

/// One entry of a request's `paths` or `artifacts`.
///
/// It selects files, where a protected path guards them. So it errs the other way: it is matched from
/// the root and in the same case. A directory that matches selects everything below it.
#[derive(Clone, Debug)]
pub struct PathGlob(Pattern);

impl PathGlob {
    /// Reads a glob, which may start with `./` or end in `/`.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let error = |cause| PatternError { pattern: excerpt(text), cause };
        if text.starts_with('/') {
            return Err(error(Cause::Absolute));
        }
        check_special_characters(text).map_err(error)?;
        let glob = without_outer_slashes(text);
        check_components(glob).map_err(error)?;
        let globs = [glob.to_owned(), format!("{glob}/**")];
        let globs = compile(&globs, Case::Sensitive).map_err(error)?;
        Ok(Self(Pattern { written: text.to_owned(), globs }))
    }

    /// Whether the glob selects `path`.
    pub fn matches(&self, path: &[u8]) -> bool {
        self.0.matches(path)
    }

    /// Is false only if the glob selects nothing below the directory `dir`.
    pub fn may_match_below(&self, dir: &[u8]) -> bool {
        let parts = without_outer_slashes(self.written()).split('/');
        let mut pairs =
            parts.take_while(|part| is_literal(part)).zip(dir.split(|byte| *byte == b'/'));
        pairs.all(|(part, name)| part.as_bytes() == name)
    }

    /// The glob as the request spells it.
    pub fn written(&self) -> &str {
        self.0.written()
    }
}

impl Pattern {
    /// Reads a path pattern as `.gitignore` would: with no slash it applies at any depth, and it
    /// covers everything below a match.
    ///
    /// The case of ASCII letters is ignored, because macOS and Windows ignore it in a checkout. They
    /// also equate other spellings, such as `é` and `É`, and a pattern does not.
    pub(crate) fn path(text: &str) -> Result<Self, PatternError> {
        let error = |cause| PatternError { pattern: excerpt(text), cause };
        check_special_characters(text).map_err(error)?;
        check_components(without_outer_slashes(text)).map_err(error)?;

        let glob = glob_from_root(text);
        // A link in place of a parent directory would redirect every protected path below it.
        let mut globs: Vec<String> = literal_parents(&glob).map(str::to_owned).collect();
        globs.push(format!("{glob}/**"));
        globs.push(glob);
        let globs = compile(&globs, Case::Insensitive).map_err(error)?;
        Ok(Self { written: text.to_owned(), globs })
    }

    /// Reads a pattern that must match a whole branch name, in the same case.
    pub(crate) fn branch(text: &str) -> Result<Self, PatternError> {
        let error = |cause| PatternError { pattern: excerpt(text), cause };
        if text.starts_with("refs/") {
            return Err(error(Cause::FullRef));
        }
        check_special_characters(text).map_err(error)?;
        check_components(text).map_err(error)?;
        let globs = compile(&[text.to_owned()], Case::Sensitive).map_err(error)?;
        Ok(Self { written: text.to_owned(), globs })
    }

    pub(crate) fn matches(&self, path_or_branch: &[u8]) -> bool {
        self.globs.is_match(OsStr::from_bytes(path_or_branch))
    }

    /// The pattern as the policy spells it.
    pub(crate) fn written(&self) -> &str {
        &self.written
    }
}

pub(crate) fn written_forms(patterns: &[Pattern]) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.written.clone()).collect()
}

/// Turns a path pattern into a glob that is matched from the repository's root.
pub(crate) fn glob_from_root(pattern: &str) -> String {
    let is_anchored = pattern.strip_suffix('/').unwrap_or(pattern).contains('/');
    let glob = without_outer_slashes(pattern);
    if is_anchored { glob.to_owned() } else { format!("**/{glob}") }
}

/// The parent directories that a glob names with no wildcard: `a` and `a/b` for `a/b/*/c`.
pub(crate) fn literal_parents(glob: &str) -> impl Iterator<Item = &str> {
    let parents = glob.match_indices('/').map(|(end, _)| &glob[..end]);
    parents.filter(|parent| is_literal(parent))
}

pub(crate) fn is_literal(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{'])
}

/// Drops one `/` from the end, and one `./` or `/` from the start.
fn without_outer_slashes(pattern: &str) -> &str {
    let pattern = pattern.strip_suffix('/').unwrap_or(pattern);
    pattern.strip_prefix("./").or(pattern.strip_prefix('/')).unwrap_or(pattern)
}

fn check_special_characters(pattern: &str) -> Result<(), Cause> {
    if pattern.starts_with('!') {
        return Err(Cause::Negation);
    }
    if pattern.contains('\\') {
        return Err(Cause::Backslash);
    }
    Ok(())
}

fn check_components(pattern: &str) -> Result<(), Cause> {
    if pattern.split('/').any(|component| matches!(component, "" | "." | "..")) {
        return Err(Cause::Part);
    }
    Ok(())
}

fn compile(globs: &[String], case: Case) -> Result<GlobSet, Cause> {
    let invalid = |error: globset::Error| Cause::Glob(error.kind().clone());
    let mut parsed = Vec::new();
    for glob in globs {
        let mut builder = GlobBuilder::new(glob);
        // A single `*` or `?` does not match a slash.
        builder.literal_separator(true);
        builder.case_insensitive(case == Case::Insensitive);
        parsed.push(builder.build().map_err(invalid)?);
    }
    GlobSet::new(parsed).map_err(invalid)
}
