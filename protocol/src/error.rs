//! The errors that the runner answers with, and the HTTP status of each. A client should act on
//! `code` and `retryable`, and show `message` to people.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Egress, KeptFile, Usage};

/// The body of every 4xx and 5xx answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// What went wrong.
    pub error: ApiError,
}

/// A request that was refused, or a job that could not give a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct ApiError {
    /// For programs. A code keeps its meaning in every release.
    pub code: ErrorCode,
    /// For people: the cause and, where there is one, the remedy.
    pub message: String,
    /// The same request may succeed later.
    pub retryable: bool,
    /// The job, when the request got as far as becoming one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// A container step's exit code, with the same meanings as a shell step's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The commit that was checked out, when the step got that far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<Box<str>>,
    /// The stored log, when the step printed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_id: Option<String>,
    /// The files that matched `artifacts`, sorted by path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<KeptFile>,
    /// For people: which matches of `artifacts` were not kept and why, and which globs had none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifact_notes: Vec<String>,
    /// What the step consumed, when it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
    /// What the step reached and was refused, when it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<Box<Egress>>,
}

impl ApiError {
    /// An error that is retryable if its code usually is.
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        use ErrorCode::*;
        Self {
            code,
            message: message.to_string(),
            retryable: matches!(
                code,
                QueueFull
                    | ShuttingDown
                    | DockerUnavailable
                    | ImageUnavailable
                    | StorageFailed
                    | Interrupted
                    | RequestTimeout
                    | ServerFailed
            ),
            job_id: None,
            exit_code: None,
            base_sha: None,
            artifact_id: None,
            artifacts: Vec::new(),
            artifact_notes: Vec::new(),
            usage: None,
            egress: None,
        }
    }
}

/// The kinds of error. Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The body is not JSON.
    MalformedJson,
    /// A field is unknown, missing, of the wrong type or out of range.
    InvalidRequest,
    /// The body is over the runner's limit.
    BodyTooLarge,
    /// The inputs do not fit in a variable, and `inputFile` is not set.
    InputTooLarge,
    /// The body did not arrive in time.
    RequestTimeout,
    /// No such route, job or artifact.
    NotFound,
    /// The route does not take this method.
    MethodNotAllowed,
    /// The policy has no such connection.
    UnknownConnection,
    /// The caller's user may not act for the team.
    CallerNotAllowed,
    /// A container step's image is not on the team's allowlist.
    ImageNotAllowed,
    /// The step asks for egress, and its team has none.
    EgressNotAllowed,
    /// The step names a secret that its team does not have.
    SecretNotAllowed,
    /// The step names a cache, and its team may keep none.
    CacheNotAllowed,
    /// The request asks for more memory, or a longer session, than its team may have.
    LimitNotAllowed,
    /// The idempotency key was used with another request.
    IdempotencyConflict,
    /// The job was cancelled.
    Cancelled,
    /// A container step exited with a code other than 0, or was killed.
    StepFailed,
    /// A container step ran out of time.
    StepTimedOut,
    /// A container step was killed at its memory limit.
    OutOfMemory,
    /// A container step was killed at the limit on its workspace.
    WorkspaceFull,
    /// A container step's result is not one JSON value.
    InvalidResult,
    /// A container step's result or events are over the runner's limit.
    ResultTooLarge,
    /// The sidecar did not get ready in time, or ended first.
    SidecarNotReady,
    /// The sidecar answered with an error, or not at all.
    SidecarFailed,
    /// Too many jobs are waiting, too many sessions are open, or a session runs too many commands.
    QueueFull,
    /// A container step's image is missing and could not be pulled.
    ImageUnavailable,
    /// A container step's sandbox could not be started or confined, or was lost.
    SandboxFailed,
    /// The repository could not be fetched or checked out.
    CheckoutFailed,
    /// The file of a secret or a credential, or a `ca_file`, could not be read or is unusable.
    SecretUnavailable,
    /// The backend does not answer: the Docker engine, or the native backend's launcher. Both have
    /// this code, so that a client which waits out an outage does so on either.
    DockerUnavailable,
    /// The runner could not write to its state directory.
    StorageFailed,
    /// The runner is stopping and takes no new jobs.
    ShuttingDown,
    /// The runner stopped before the job ended.
    Interrupted,
    /// The step, or a request to forward, names a credential that its team does not have.
    CredentialNotAllowed,
    /// The team's rules do not allow a request to forward.
    RequestNotAllowed,
    /// The server of a request to forward could not be reached or trusted, or gave no usable answer.
    ServerFailed,
    /// The job's patch does not have the digest that the request gave.
    PatchMismatch,
    /// The job's patch is not the step's change, or the runner no longer knows how it was made.
    PatchNotPushable,
    /// The team may have no sessions.
    SessionNotAllowed,
    /// The team may have no terminal in its sessions.
    TerminalNotAllowed,
    /// The session has ended, or is ending.
    SessionClosed,
    /// The session has no branch, and so nothing to compare or commit.
    NoCheckout,
    /// The session's changes could not be collected, or written as a patch.
    DiffFailed,
    /// The command takes no input: it has ended, has no open stdin, or has no terminal to resize.
    InputClosed,
    /// The session has no such file or directory.
    FileNotFound,
    /// The session's user may not read or write the path, or it is on a read-only file system.
    FileNotPermitted,
    /// A file was asked for, and the path is a directory.
    IsADirectory,
    /// The path, or a part of it, should be a directory and is not.
    NotADirectory,
    /// The file could not be read or written for another reason, such as its size or its kind.
    FileFailed,
    /// A service of a container step or a session did not get ready in time, or ended.
    ServiceFailed,
    /// The team's pushes need a signed approval, and the request has none, or one that does not count.
    ApprovalRequired,
    /// A fault in the runner. Clients also read codes that they do not know as this one.
    #[serde(other)]
    Internal,
}

impl ErrorCode {
    /// The HTTP status that carries this code.
    pub fn status(self) -> u16 {
        use ErrorCode::*;
        match self {
            MalformedJson | InvalidRequest | UnknownConnection => 400,
            CallerNotAllowed | ImageNotAllowed | EgressNotAllowed | SecretNotAllowed
            | CacheNotAllowed | LimitNotAllowed | CredentialNotAllowed | RequestNotAllowed => 403,
            SessionNotAllowed | TerminalNotAllowed | FileNotPermitted | ApprovalRequired => 403,
            NotFound | FileNotFound => 404,
            SessionClosed | NoCheckout | InputClosed | IsADirectory | NotADirectory => 409,
            DiffFailed | FileFailed | ServiceFailed => 422,
            MethodNotAllowed => 405,
            RequestTimeout => 408,
            IdempotencyConflict | Cancelled | PatchMismatch | PatchNotPushable => 409,
            BodyTooLarge | InputTooLarge => 413,
            StepFailed | StepTimedOut | OutOfMemory | InvalidResult | ResultTooLarge
            | WorkspaceFull | SidecarNotReady | SidecarFailed => 422,
            QueueFull => 429,
            SandboxFailed | SecretUnavailable | Internal => 500,
            ImageUnavailable | CheckoutFailed | ServerFailed => 502,
            DockerUnavailable | ShuttingDown | Interrupted => 503,
            StorageFailed => 507,
        }
    }
}
