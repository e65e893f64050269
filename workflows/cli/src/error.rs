//! What can go wrong with a command's flags and output, and the exit statuses.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_approval::ListError;
use sandstep_interpreter::{CatalogError, NotifyError};
use sandstep_policy::{quote, quote_list, quote_path};
use sandstep_workflow::{AnswerError, Oversized};

/// The work failed, or a check found errors.
pub const FAILED: u8 = 1;
/// Bad usage, or unreadable input.
pub const BAD_USAGE: u8 = 2;

/// The exit status of a command that ran to its end, and passed or failed.
pub fn status(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) }
}

/// Why a command gave no result.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum CliError {
    #[error("{0}")]
    Usage(&'static str),
    #[error("cannot read {}: {cause}", quote_path(path))]
    UnreadableSpec { path: PathBuf, cause: io::Error },
    #[error("{} has errors", quote_path(.0))]
    InvalidSpec(PathBuf),
    #[error("{} has findings, and with --strict any finding stops the run", quote_path(.0))]
    Strict(PathBuf),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error("the input cannot be used: {0}")]
    Input(serde_json::Error),
    #[error("the run cannot take this input: {0}")]
    Oversized(#[from] Oversized),
    #[error("run {} is asking nobody anything", quote(.0))]
    NothingAsked(String),
    #[error("name one of the open questions, or give its number: {}", quote_list(.0))]
    WhichQuestion(Vec<String>),
    #[error(transparent)]
    Answer(#[from] AnswerError),
    #[error("--approvers {}: {cause}", quote_path(path))]
    Approvers { path: PathBuf, cause: ListError },
    #[error("ssh-keygen did not sign with {}, so nothing was sent", quote_path(.0))]
    NotSigned(PathBuf),
    #[error(transparent)]
    Notifier(#[from] NotifyError),
    #[error("{}:{line}:{column}: {why}", quote_path(path))]
    Stubs { path: PathBuf, line: usize, column: usize, why: String },
    #[error("run {} cannot be retried: {why}", quote(id))]
    NoRetry { id: String, why: String },
    #[error(
        "the tool that {} called may have written something; check that on its server, and give \
         --repeat-writes to call it again",
        quote_list(.0)
    )]
    MayHaveWritten(Vec<String>),
    #[error("interrupted")]
    Interrupted,
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl CliError {
    /// Wraps an I/O error in the message "cannot ACTION".
    pub fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }

    /// Its exit status.
    pub fn status(&self) -> u8 {
        match self {
            Self::NothingAsked(_) | Self::Interrupted | Self::System { .. } => FAILED,
            _ => BAD_USAGE,
        }
    }
}
