//! What can be wrong with a policy file.
//!
//! The runner prints these errors at start-up and returns them from a reload. Refusals of a request
//! are not here: they are beside the decisions that make them.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::branch::BranchError;
use crate::egress::EgressError;
use crate::forge_error::ForgeError;
use crate::git_url::GitUrlError;
use crate::http::HttpRuleError;
use crate::image::ImageError;
use crate::network::ProxyError;
use crate::patterns::PatternError;
use crate::quote::{quote, quote_both_ends, quote_path};
use crate::size::MemoryError;
use crate::text_file::ReadError;

/// This leaves room for the TOML library's list of the keys that a table may have.
const MAX_TOML_MESSAGE_CHARS: usize = 700;

/// A policy that cannot be used, with the file and line of its first fault.
#[derive(Debug)]
pub struct PolicyError {
    file: Option<PathBuf>,
    line: Option<usize>,
    problem: Box<Problem>,
}

impl PolicyError {
    pub(crate) fn new(file: Option<&Path>, line: Option<usize>, problem: Problem) -> Self {
        Self { file: file.map(Path::to_owned), line, problem: Box::new(problem) }
    }

    /// The line of the fault, counted from 1, unless the whole file is at fault.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The fault, without its file and line.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("policy")?;
        if let Some(file) = &self.file {
            write!(f, " {}", quote_path(file))?;
        }
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.problem)
    }
}

impl std::error::Error for PolicyError {}

/// A fault in a policy.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The file cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// Bad TOML, an unknown or missing key, or a value of the wrong type.
    #[error("{}", quote_both_ends(.0, MAX_TOML_MESSAGE_CHARS))]
    Toml(String),
    /// There is no `version`.
    #[error("it has no version; start the file with `version = 1`")]
    NoVersion,
    /// The version is a string.
    #[error("the version is a number; write `version = 1`, with no quotation marks")]
    QuotedVersion,
    /// The file was written for another release.
    #[error("version {} is unknown; this release reads `version = 1`", quote(.0))]
    Version(String),
    /// A bad team or connection name.
    #[error("{0:?} is not a valid name; use a letter or digit, then up to 63 of those or \"._-\"")]
    Name(String),
    /// Two spellings of one name or image.
    #[error("{0:?} is given twice, in different spellings")]
    Repeated(String),
    /// A connection's team differs from another team only in case.
    #[error("team {written:?} differs from team {known:?} only in letter case; use one spelling")]
    TeamCase {
        /// The connection's spelling.
        written: String,
        /// The spelling of the other team.
        known: String,
    },
    /// A bad image name.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// A bad value in `image_users`.
    #[error("{0:?} is not a user; write \"UID:GID\" in numbers, such as \"1000:1000\"")]
    User(String),
    /// A key of `image_users` that could never apply.
    #[error("image_users names {0:?}, which the team may not run; add it to images")]
    UserOfUnlistedImage(String),
    /// A bad value in `egress`, `egress_mode` or `private_ranges`.
    #[error(transparent)]
    Egress(#[from] EgressError),
    /// A bad entry of `credentials` or `requests`.
    #[error(transparent)]
    HttpRule(#[from] HttpRuleError),
    /// A bad `max_memory`.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// A bad path or branch pattern.
    #[error(transparent)]
    Pattern(#[from] PatternError),
    /// A bad `base_branch`.
    #[error(transparent)]
    Branch(#[from] BranchError),
    /// A bad `url`.
    #[error(transparent)]
    GitUrl(#[from] GitUrlError),
    /// A bad `proxy` or `no_proxy`.
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    /// A bad file name.
    #[error("{0:?} is not a usable path; write it in full, or relative to the policy file")]
    Path(String),
    /// A bad `author`.
    #[error("{0:?} is not an author; write \"Name <name@example.com>\"")]
    Author(String),
    /// A bad `token_username`.
    #[error("token_username must not be empty or contain a colon")]
    Username,
    /// A bad `forge`, or a bad key that goes with it.
    #[error(transparent)]
    Forge(#[from] ForgeError),
    /// A key that would be ignored, because it needs another key or another kind of `url`.
    #[error("{key} needs {needs}")]
    Needs {
        /// The key that was given.
        key: &'static str,
        /// What it lacks.
        needs: &'static str,
    },
    /// A bad key of `secrets` or `credentials`.
    #[error(
        "{0:?} cannot name a secret or a credential; use a variable's name, of letters, digits \
         and \"_\""
    )]
    SecretName(String),
    /// A bad entry of a team's `env`.
    #[error("env: {name:?} {cause}")]
    Env {
        /// The variable.
        name: String,
        /// What is wrong with it.
        cause: &'static str,
    },
    /// A bad `[[pool.warm]]` entry.
    #[error("this sandbox cannot be kept warm: {0}")]
    Warm(String),
    /// A bad size, count or duration.
    #[error("this limit cannot be {}; write {expected}", quote(value))]
    Limit {
        /// The value as written.
        value: String,
        /// The form and range of a valid value.
        expected: String,
    },
}
