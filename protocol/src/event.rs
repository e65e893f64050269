//! The lines of a live stream. A caller who sends `Accept: application/x-ndjson` gets one JSON
//! line for each [`Event`] while its job runs, and then a [`LastLine`] with the outcome.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ApiError;

/// The media type of a live stream of [`Event`]s.
pub const NDJSON: &str = "application/x-ndjson";

/// A line of a live stream, other than the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// The first line.
    #[serde(rename_all = "camelCase")]
    Job {
        /// The job that this stream follows.
        job_id: String,
    },
    /// The first line, if the stream follows a command of a session.
    #[serde(rename_all = "camelCase")]
    Command {
        /// The command's number in its session.
        command_id: u64,
    },
    /// The job entered a phase.
    Phase {
        /// The new phase.
        phase: Phase,
    },
    /// The step printed to stdout.
    Stdout {
        /// A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD.
        data: String,
    },
    /// The step printed to stderr.
    Stderr {
        /// A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD.
        data: String,
    },
    /// The caller missed output: it read too slowly, or joined when the log no longer had it.
    Dropped {
        /// How much it missed, or 0 if the job's record is too old to say.
        bytes: u64,
    },
    /// Follows each piece of output in `GET /v1/jobs/{id}/events`, and says where to resume.
    Offset {
        /// The stream that the piece belongs to.
        stream: Stream,
        /// How many bytes the step had printed to that stream, up to the end of the piece.
        offset: u64,
    },
    /// The job is waiting for its image. It comes at most every few seconds, and is not stored.
    Progress {
        /// How far the image has come, in words for a person.
        message: String,
    },
    /// A job with `confirmPush` is ready to push, and waits for `POST /v1/jobs/{id}/confirm`.
    ConfirmPush {
        /// 1, and one more whenever the job tries again, as it does if the branch has moved.
        attempt: u64,
    },
}

/// Where to start following a job's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// Leave out this many bytes from the start of stdout. 0 by default.
    pub stdout_offset: Option<u64>,
    /// The same for stderr.
    pub stderr_offset: Option<u64>,
}

/// The last line of a live stream: what a plain request would have been answered.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum LastLine {
    /// The step's answer.
    Result {
        /// A `ShellOutput`, a `ContainerOutput` or a `SessionCommand`.
        result: crate::Json,
    },
    /// The job gave no result.
    Error {
        /// Why.
        error: ApiError,
    },
}

/// The stages of a job, in order. A job skips those that it does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Waiting for a free slot.
    Queue,
    /// Getting the image, the sandbox and the checkout.
    Prepare,
    /// Running the command.
    Run,
    /// Finding what changed.
    Collect,
    /// Committing and pushing.
    Push,
}

/// One of a step's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}
