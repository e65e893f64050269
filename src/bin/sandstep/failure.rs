//! Why a command gave no result, and which exit status that is.

use std::io;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

pub use sandstep_console::status;
use sandstep_console::{BAD_USAGE, ConsoleError, FAILED};
use sandstep_interpreter::{DriveError, StoreError};
use sandstep_policy::{PolicyError, UnknownConnection};
use sandstep_protocol::{ClientError, ErrorBody, ErrorCode};
use sandstep_workflow::Refusal;

use crate::terminal;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(&'static str),
    #[error("{flag} {}: {cause}", path.display())]
    BadPath { flag: &'static str, path: PathBuf, cause: io::Error },
    #[error("choose a connection with --connection; the policy has: {}", .0.join(", "))]
    WhichConnection(Vec<String>),
    #[error("choose a team with --team; the policy has: {}", .0.join(", "))]
    WhichTeam(Vec<String>),
    #[error(transparent)]
    UnreadableLog(#[from] sandstep_audit::ReadError),
    #[error("the audit log does not verify, so nothing is suggested from it")]
    BrokenLog,
    #[error(transparent)]
    UnknownConnection(#[from] UnknownConnection),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The line numbers of a generated policy mean nothing to the user.
    #[error("{}", .0.problem())]
    PolicyFlags(PolicyError),
    #[error("the flags cannot be written as a policy: {0}")]
    PolicyText(#[from] toml::ser::Error),
    #[error("cannot run {}: {cause}; it belongs beside sandstep or on PATH", program.display())]
    NoRunner { program: PathBuf, cause: io::Error },
    #[error("the private runner did not start ({0})")]
    RunnerEnded(ExitStatus),
    #[error("the private runner was not ready after {0} seconds; check that Docker answers")]
    RunnerSilent(u64),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("job {0} has no stored patch; there is one only when changes were not pushed")]
    NoPatch(String),
    #[error("job {0} has not ended, so its log is not stored yet")]
    NoLogYet(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Drive(#[from] DriveError),
    #[error(transparent)]
    Console(#[from] ConsoleError),
}

impl Failure {
    pub fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| ConsoleError::System { action, cause }.into()
    }

    /// Says what went wrong. A runner's refusal is also a result, so it goes to stdout as JSON.
    pub fn report(self) -> ExitCode {
        terminal::note(&self);
        let status = self.status();
        if let Self::Client(ClientError::Api(error)) = self {
            // The status already says that it failed, and the note says why.
            let _ = terminal::print_json(&ErrorBody { error });
        }
        ExitCode::from(status)
    }

    /// The same failure with nothing for stdout, for a command whose output is not JSON.
    pub fn report_plain(self) -> ExitCode {
        terminal::note(&self);
        ExitCode::from(self.status())
    }

    fn status(&self) -> u8 {
        match self {
            Self::Console(error) => error.status(),
            Self::Usage(_)
            | Self::BadPath { .. }
            | Self::WhichConnection(_)
            | Self::WhichTeam(_)
            | Self::UnreadableLog(_)
            | Self::UnknownConnection(_)
            | Self::Policy(_)
            | Self::PolicyFlags(_)
            | Self::PolicyText(_)
            | Self::Client(ClientError::Request(_)) => BAD_USAGE,
            Self::Store(
                StoreError::NoSuchRun(..)
                | StoreError::Ambiguous(_)
                | StoreError::File(..)
                | StoreError::Format(..)
                | StoreError::Input(_)
                | StoreError::Refused(
                    Refusal::UnknownSignal(..)
                    | Refusal::InvalidSignal(_)
                    | Refusal::Payload(_)
                    | Refusal::Answer(_),
                ),
            ) => BAD_USAGE,
            Self::RunnerEnded(status) if status.code() == Some(BAD_USAGE.into()) => BAD_USAGE,
            Self::Client(ClientError::Api(error)) => match error.code {
                ErrorCode::InvalidRequest
                | ErrorCode::MalformedJson
                | ErrorCode::BodyTooLarge
                | ErrorCode::InputTooLarge
                | ErrorCode::UnknownConnection => BAD_USAGE,
                _ => FAILED,
            },
            _ => FAILED,
        }
    }
}
