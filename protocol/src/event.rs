//! The lines of a live stream. A caller who sends `Accept: application/x-ndjson` gets one JSON
//! line for each [`Event`] while its job runs, and then a [`LastLine`] with the outcome.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
    /// The job is waiting for its image. It comes at most every few seconds, and is not stored.
    Progress {
        /// How far the image has come, in words for a person.
        message: String,
    },
}

/// The last line of a live stream: what a plain request would have been answered.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum LastLine {
    /// The step's answer.
    Result {
        /// A `ShellOutput` or a `ContainerOutput`.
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
