//! How a service went wrong.

use std::time::Duration;

use sandstep_policy::{MemoryLimit, format_size};
use sandstep_sandbox::{Exit, SandboxError};

/// A service that did not get ready, or did not last as long as its step. Its message has only the
/// runner's own words, which may go in the audit log.
#[derive(Debug, thiserror::Error)]
#[error("service {name:?} {cause}")]
pub struct ServiceFailure {
    pub(super) name: String,
    pub(super) cause: Cause,
    /// The start and the end of what it printed. This is masked, and safe to print.
    pub(super) output: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("did not listen on port {port} within {} ms (its readyTimeoutMs)", limit.as_millis())]
    NeverListened { port: u16, limit: Duration },
    #[error("{}", describe(*.0))]
    Ended(Exit),
    #[error("ran out of its {0} of memory (its \"memory\")")]
    OutOfMemory(MemoryLimit),
    #[error("wrote more than {} (limits.workspace_bytes)", format_size(*.0))]
    TooMuchData(u64),
    #[error("was stopped, since the state directory's disk is nearly full")]
    DiskFull,
    #[error("failed: {0}")]
    Sandbox(SandboxError),
    #[error("lost its container: it was killed, or its backend stopped")]
    Lost,
}

fn describe(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exited with code {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
        Exit::NotStarted(_) => "could not be started".to_owned(),
    }
}

impl ServiceFailure {
    pub(super) fn without_output(name: &str, cause: Cause) -> Self {
        Self { name: name.to_owned(), cause, output: String::new() }
    }

    /// The message for the caller, which quotes the service's output.
    pub fn with_output(&self) -> String {
        if self.output.is_empty() {
            return self.to_string();
        }
        format!("{self}; its output: {}", self.output)
    }

    /// Whether the fault is the host's, so that the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        match &self.cause {
            Cause::Sandbox(error) => error.is_retryable(),
            other => matches!(other, Cause::DiskFull | Cause::Lost),
        }
    }
}
