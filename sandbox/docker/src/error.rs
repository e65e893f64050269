//! Why the Docker engine cannot be used, and how its errors are worded.

use std::io;

use bollard::errors::Error::{self as ApiFailure, DockerResponseServerError, DockerStreamError};
use sandstep_policy::quote;
use sandstep_sandbox::SandboxError;

const MAX_REFUSAL_CHARS: usize = 1000;

/// The runner cannot use this host's Docker engine. Each message includes the remedy.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// `DOCKER_HOST` or Docker's context names something other than a local socket.
    #[error("{0} is a remote engine; run the runner on the engine's host, with a unix:// address")]
    Remote(String),
    /// The chosen context is missing or damaged.
    #[error(
        "cannot read Docker's context {:?}: {cause}; choose another, or set DOCKER_HOST",
        quote(name)
    )]
    Context {
        /// The context's name.
        name: String,
        /// What is wrong with its file.
        cause: io::Error,
    },
    /// The socket is missing or closed to this user, or nothing answers on it.
    #[error(
        "cannot use the Docker engine at {socket}: {cause}; start it, and run as root or as a member of the docker group"
    )]
    Unreachable {
        /// The engine's socket.
        socket: String,
        /// What the system said.
        cause: SandboxError,
    },
    /// The engine is of a kind whose containers the runner cannot check.
    #[error("{kind} is not supported; {remedy}")]
    Unsupported {
        /// What was found.
        kind: &'static str,
        /// What to use instead.
        remedy: &'static str,
    },
}

impl ConnectError {
    /// Whether someone has to change the host. If not, a later try may succeed.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::Unreachable { .. })
    }
}

/// Turns a failed request to the engine into the sandbox's error.
pub fn engine_error(failure: ApiFailure) -> SandboxError {
    match refusal_text(&failure) {
        Some(text) => refused(&text),
        None => SandboxError::BackendDown(format!(
            "the Docker engine does not answer ({}); check that it is running",
            root_cause(&failure)
        )),
    }
}

pub fn refused(reason: &str) -> SandboxError {
    SandboxError::BackendRefused(format!("Docker refused: {reason}"))
}

/// The engine's reason, if it answered the request with a refusal.
pub fn refusal_text(failure: &ApiFailure) -> Option<String> {
    match failure {
        DockerResponseServerError { message, .. } | DockerStreamError { error: message } => {
            // An image or a registry can put its own text in the message.
            Some(quote(message.trim()).up_to(MAX_REFUSAL_CHARS).to_string())
        }
        _ => None,
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}
