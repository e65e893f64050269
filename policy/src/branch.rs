//! A branch name that git accepts, and that no program can mistake for an option.
//!
//! A caller chooses the name, so it is hostile. It is parsed once, and the same [`Branch`] is
//! checked against `push_branches` and given to git.
//!
//! A container step's `checkout` is parsed as a [`Branch`] too, although it may name a tag or a
//! commit's id. Those have the same syntax, and only the remote's refs show which one is meant. The
//! `checkout` crate gets the value as `Target::name`, with a `RefLookup` that says what it may mean.

use std::fmt;

use crate::quote::excerpt;

/// Git keeps a ref in a file named after it, and adds `.lock` to that name while it writes. A file's
/// name has at most 255 bytes.
const MAX_BYTES: usize = 250;
const FORBIDDEN_CHARACTERS: &str = " ~^:?*[\\";
const FORBIDDEN_SEQUENCES: [&str; 4] = ["..", "@{", "//", "/."];

/// A valid branch name, without `refs/heads/`. In a container step's `checkout`, it may also be a
/// tag or a commit's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Branch(String);

/// Why a text is not a branch name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a valid branch name: {cause}")]
pub struct BranchError {
    name: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("git reserves that name")]
    Reserved,
    #[error("give the short name, without \"refs/heads/\"")]
    FullRef,
    #[error("it contains {0:?}")]
    Character(char),
    #[error("it contains {0:?}")]
    Sequence(&'static str),
    #[error("it starts with {0:?}")]
    Start(char),
    #[error("it ends with {0:?}")]
    End(char),
    #[error("a part of it ends with \".lock\"")]
    Lock,
}

impl Branch {
    /// Applies the rules of `git check-ref-format --branch`. It also refuses `@`, and a name
    /// under `refs/`, which git would read as another ref than the one the policy checked.
    pub fn parse(name: &str) -> Result<Self, BranchError> {
        check(name).map_err(|cause| BranchError { name: excerpt(name), cause })?;
        Ok(Self(name.to_owned()))
    }

    /// The name as given.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn check(name: &str) -> Result<(), Cause> {
    if name.is_empty() {
        return Err(Cause::Empty);
    }
    if name.len() > MAX_BYTES {
        return Err(Cause::TooLong);
    }
    if name == "HEAD" || name == "@" {
        return Err(Cause::Reserved);
    }
    if name.starts_with("refs/") {
        return Err(Cause::FullRef);
    }
    for character in name.chars() {
        if character.is_ascii_control() || FORBIDDEN_CHARACTERS.contains(character) {
            return Err(Cause::Character(character));
        }
    }
    for sequence in FORBIDDEN_SEQUENCES {
        if name.contains(sequence) {
            return Err(Cause::Sequence(sequence));
        }
    }
    if let Some(first @ ('-' | '/' | '.')) = name.chars().next() {
        return Err(Cause::Start(first));
    }
    if let Some(last @ ('/' | '.')) = name.chars().next_back() {
        return Err(Cause::End(last));
    }
    if name.split('/').any(|part| part.ends_with(".lock")) {
        return Err(Cause::Lock);
    }
    Ok(())
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
