//! A branch name that git accepts and that no program can take for an option.

use std::fmt;

use crate::error::excerpt;

/// Git keeps a ref in a file named after it, and adds `.lock` while it writes.
const MAX_BYTES: usize = 250;

/// A valid branch name, without `refs/heads/`.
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
        match fault(name) {
            None => Ok(Self(name.to_owned())),
            Some(cause) => Err(BranchError { name: excerpt(name), cause }),
        }
    }

    /// The name as given.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn fault(name: &str) -> Option<Cause> {
    if name.is_empty() {
        Some(Cause::Empty)
    } else if name.len() > MAX_BYTES {
        Some(Cause::TooLong)
    } else if name == "HEAD" || name == "@" {
        Some(Cause::Reserved)
    } else if name.starts_with("refs/") {
        Some(Cause::FullRef)
    } else if let Some(c) = name.chars().find(|c| c.is_ascii_control() || " ~^:?*[\\".contains(*c))
    {
        Some(Cause::Character(c))
    } else if let Some(text) = ["..", "@{", "//", "/."].into_iter().find(|s| name.contains(s)) {
        Some(Cause::Sequence(text))
    } else if let Some(c) = ['-', '/', '.'].into_iter().find(|c| name.starts_with(*c)) {
        Some(Cause::Start(c))
    } else if let Some(c) = ['/', '.'].into_iter().find(|c| name.ends_with(*c)) {
        Some(Cause::End(c))
    } else {
        name.split('/').any(|part| part.ends_with(".lock")).then_some(Cause::Lock)
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
