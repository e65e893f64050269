//! Answers a request for a step: with the job's outcome alone, or with a live stream that ends in it.
//!
//! The outcome is already JSON and may be a large file, so it is never parsed here. It is sent
//! between two fixed pieces of text. When the caller hangs up, the [`JobHandle`] is dropped, which
//! cancels a job that has no idempotency key.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandstep_protocol::{ApiError, ErrorCode, Event, NDJSON};

use super::response::{JSON, concatenate, http_status, payload_response};
use crate::jobs::{JobHandle, json_line};
use crate::runner::Runner;
use crate::store::{Outcome, Payload};

/// Waits for the job to end, and answers with its result or its error.
pub async fn outcome_response(runner: &Runner, job: JobHandle) -> Response {
    match wait_for_outcome(runner, &job).await {
        Outcome::Result(result) => payload_response(JSON, vec![result]),
        Outcome::Error(code, error) => {
            let error_body = vec![r#"{"error":"#.into(), error, "}".into()];
            (http_status(code), payload_response(JSON, error_body)).into_response()
        }
    }
}

/// Answers at once with a stream of lines: the job's id, its events, and then its outcome.
pub fn stream_response(runner: Arc<Runner>, job: JobHandle) -> Response {
    let first_line = vec![Payload::Memory(json_line(&Event::Job { job_id: job.job_id() }))];
    // The state is `None` once the last line has been sent.
    let later_lines = stream::unfold(Some(job), move |job| {
        let runner = runner.clone();
        async move {
            let mut job = job?;
            match job.next_line().await {
                Some(event) => Some((vec![Payload::Memory(event)], Some(job))),
                None => Some((last_line(wait_for_outcome(&runner, &job).await), None)),
            }
        }
    });
    let lines = stream::iter([first_line]).chain(later_lines);
    ([(CONTENT_TYPE, NDJSON)], Body::from_stream(lines.flat_map(concatenate))).into_response()
}

/// The JSON of a [`LastLine`](sandstep_protocol::LastLine), in parts.
fn last_line(outcome: Outcome) -> Vec<Payload> {
    let (start, json) = match outcome {
        Outcome::Result(result) => (r#"{"type":"result","result":"#, result),
        Outcome::Error(_, error) => (r#"{"type":"error","error":"#, error),
    };
    vec![start.into(), json, "}\n".into()]
}

async fn wait_for_outcome(runner: &Runner, job: &JobHandle) -> Outcome {
    if let Some(outcome) = job.outcome().await {
        return outcome;
    }
    let missing = ApiError::new(ErrorCode::Internal, "the job's record has no outcome");
    // The box keeps this rare case from enlarging the future of every waiting caller.
    Box::pin(Outcome::from_error(&missing, runner.artifacts.spool())).await
}
