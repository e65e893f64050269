//! Why a command gave no result, and which exit status that is.

use std::error::Error;
use std::path::PathBuf;

use sandstep_policy::{quote, quote_path};
use sandstep_protocol::ClientError;
use sandstep_workflow::Refusal;
use sandstep_workflow_cli::{BAD_USAGE, CliError, FAILED};

use crate::payload::PayloadError;
use crate::workflow::WorkflowInputError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Cli(#[from] CliError),
    #[error("Temporal's settings cannot be used: {0}")]
    Settings(String),
    #[error("cannot {action}: {cause}")]
    Temporal { action: String, cause: String },
    #[error("no worker answered for run {:?}; is one running on its task queue?", quote(.0))]
    NoWorker(String),
    #[error("there is no run {:?}", quote(.0))]
    NoSuchRun(String),
    #[error("run {:?} has not begun: no worker has taken it, or its argument is invalid", quote(.0))]
    NotBegun(String),
    #[error("run {:?} is under way already", quote(.0))]
    AlreadyStarted(String),
    #[error(transparent)]
    Ended(Refusal),
    /// The workflow's own words.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    WorkflowInput(#[from] WorkflowInputError),
    #[error("it cannot be sent: {0}")]
    Unsendable(#[from] PayloadError),
    #[error("the answer is not that of a Sandstep run: {0}")]
    Foreign(PayloadError),
    #[error(transparent)]
    Runner(#[from] ClientError),
    #[error("{} is not a history that --save wrote: {}", quote_path(.0), .1)]
    History(PathBuf, std::io::Error),
}

/// An error with its causes. The outermost often says no more than "transport error".
pub fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

impl Failure {
    pub fn temporal<E: Error>(action: impl ToString) -> impl Fn(E) -> Self {
        move |error| Self::Temporal { action: action.to_string(), cause: with_causes(&error) }
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Cli(error) => error.status(),
            Self::Settings(_)
            | Self::NoSuchRun(_)
            | Self::Refused(_)
            | Self::WorkflowInput(_)
            | Self::Unsendable(_)
            | Self::History(..) => BAD_USAGE,
            _ => FAILED,
        }
    }
}
