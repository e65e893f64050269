//! Why a command gave no result, and which exit status that is.

use std::io;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use sandstep_interpreter::{DriveError, StoreError};
use sandstep_policy::{PolicyError, UnknownConnection, quote_list, quote_path};
use sandstep_protocol::{ClientError, ErrorBody, ErrorCode};
use sandstep_workflow::Refusal;
pub use sandstep_workflow_cli::status;
use sandstep_workflow_cli::{BAD_USAGE, CliError, FAILED};

use crate::{flag_advice, terminal};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(&'static str),
    #[error("no --service has the name {0:?}")]
    UnknownService(String),
    #[error("{flag} {}: {cause}", quote_path(path))]
    BadPath { flag: &'static str, path: PathBuf, cause: io::Error },
    #[error("choose a connection with --connection; the policy has: {}", quote_list(.0))]
    WhichConnection(Vec<String>),
    #[error("choose a team with --team; the policy has: {}", quote_list(.0))]
    WhichTeam(Vec<String>),
    #[error("several jobs start with those digits; give more of one: {0}")]
    WhichJob(String),
    #[error(transparent)]
    Mcp(#[from] sandstep_mcp::ServeError),
    #[error(transparent)]
    UnreadableLog(#[from] sandstep_audit::ReadError),
    #[error("the audit log does not verify, so nothing is suggested from it")]
    BrokenLog,
    #[error(transparent)]
    PastPolicy(#[from] PastPolicyError),
    #[error(transparent)]
    UnknownConnection(#[from] UnknownConnection),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The line numbers of a generated policy mean nothing to the user.
    #[error("{}", .0.problem())]
    PolicyFlags(PolicyError),
    #[error("the flags cannot be written as a policy: {0}")]
    PolicyText(#[from] toml::ser::Error),
    #[error("cannot run {}: {cause}; it belongs beside sandstep or on PATH", quote_path(program))]
    NoRunner { program: PathBuf, cause: io::Error },
    #[error("the private runner did not start ({0})")]
    RunnerEnded(ExitStatus),
    #[error(
        "the private runner was not ready after {0} seconds; SANDSTEP_LOG=debug shows what it waits for"
    )]
    RunnerSilent(u64),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("job {0} has no stored patch; there is one only when changes were not pushed")]
    NoPatch(String),
    #[error(
        "an earlier release stored the patch of job {0}, so it can only be applied with `git apply`"
    )]
    NoDigest(String),
    #[error("job {0} did not pass; `sandstep jobs` with its id says why")]
    DidNotPass(String),
    #[error("job {0} has not ended, so it has kept no files yet")]
    NoFilesYet(String),
    #[error("cannot save {}: {cause}", quote_path(path))]
    NotSaved { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Verify(#[from] sandstep_provenance::verify::VerifyError),
    #[error("job {0} has not ended, so its log is not stored yet; --follow with --socket shows it")]
    NoLogYet(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    ImageStore(#[from] sandstep_images::StoreError),
    #[error(
        "another user can change {}, so root does not use an image store there; choose a directory \
         that only root can change",
        quote_path(.0)
    )]
    StoreOpenToOthers(PathBuf),
    #[error("cannot {action}: {cause}")]
    Image { action: String, cause: sandstep_images::ImageError },
    #[error(transparent)]
    Listen(#[from] sandstep_runner::SocketError),
    #[error(
        "another user owns {} or can write to it, so nothing is served from there; choose another \
         place, or close it with `chmod go-w`",
        quote_path(.0)
    )]
    OpenToOthers(PathBuf),
    #[error(
        "cannot use the inbox at {}: {cause}; check that `sandstep serve --listen` runs, and that \
         you are in its group",
        quote_path(path)
    )]
    NoInbox { path: PathBuf, cause: io::Error },
    #[error("{}", terminal::one_line(message))]
    InboxRefused { message: String, is_bad_usage: bool },
    #[error(transparent)]
    Drive(#[from] DriveError),
    #[error(transparent)]
    Cli(#[from] CliError),
}

/// Why the policy of some time cannot be given.
#[derive(Debug, thiserror::Error)]
pub enum PastPolicyError {
    #[error("the audit log does not verify, so it cannot say which policy was in force")]
    BrokenLog,
    #[error("the audit log has no entries, so it cannot say which policy was in force")]
    EmptyLog,
    #[error(
        "the audit log has no policy entry at or before {at:.0}; it starts at {log_start:.0}, and \
         --log adds archived files"
    )]
    NoEntry { at: jiff::Timestamp, log_start: jiff::Timestamp },
    #[error(transparent)]
    Text(sandstep_audit::KeptPolicyError),
}

impl Failure {
    pub fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| CliError::System { action, cause }.into()
    }

    /// Says what went wrong. A runner's refusal is also a result, so it goes to stdout as JSON.
    pub fn report(self, has_only_flags: bool) -> ExitCode {
        self.say();
        if has_only_flags && !self.quotes_the_step() {
            flag_advice::give(&self.to_string());
        }
        let status = self.status();
        if let Self::Client(ClientError::Api(error)) = self {
            // The status already says that it failed, and the note says why.
            let _ = terminal::print_json(&ErrorBody { error });
        }
        ExitCode::from(status)
    }

    /// The same failure with nothing for stdout, for a command whose output is not JSON.
    pub fn report_plain(self) -> ExitCode {
        self.say();
        ExitCode::from(self.status())
    }

    fn say(&self) {
        if self.quotes_the_step() {
            // The runner has cut the step's words already, and all of their lines matter.
            terminal::note(self);
        } else {
            terminal::note(terminal::abridged(self));
        }
    }

    fn quotes_the_step(&self) -> bool {
        use ErrorCode::*;
        let Self::Client(ClientError::Api(error)) = self else { return false };
        matches!(
            error.code,
            StepFailed
                | StepTimedOut
                | OutOfMemory
                | WorkspaceFull
                | SidecarNotReady
                | SidecarFailed
        )
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Cli(error) => error.status(),
            Self::Usage(_)
            | Self::OpenToOthers(_)
            | Self::InboxRefused { is_bad_usage: true, .. }
            | Self::UnknownService(_)
            | Self::BadPath { .. }
            | Self::WhichConnection(_)
            | Self::WhichTeam(_)
            | Self::WhichJob(_)
            | Self::UnreadableLog(_)
            | Self::PastPolicy(_)
            | Self::Verify(_)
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
