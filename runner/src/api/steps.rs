//! The routes that run a step.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandstep_protocol::{
    ApiError, ContainerOutput, ContainerRequest, ErrorBody, ErrorCode, Event, NDJSON, ShellOutput,
    ShellRequest,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::refusal::{self, Named};
use super::reply::{self, JSON, Reply};
use super::{State, Who, body};
use crate::admit::{StepRequest, admit};
use crate::jobs::{JobHandle, json_line};
use crate::lifecycle::{CallerOptions, Submission, submit};
use crate::peer::Peer;
use crate::runner::Runner;
use crate::store::{IdempotencyKey, Outcome, Payload, StoreError, block_in_place_if_large};

const KEY_BYTES: usize = 255;

/// Run a command in a checkout, then commit and push what it changed
#[utoipa::path(
    post,
    path = "/v1/shell",
    request_body = ShellRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat joins the job, or gets its outcome.")),
    responses(
        (status = 200, description = "The step's answer, whether it passed or not; or a stream of `Event`s and a `LastLine`.",
            content((ShellOutput = "application/json"), (Event = "application/x-ndjson"))),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn shell(runner: State, peer: Who, headers: HeaderMap, body: Body) -> Reply<Response> {
    run(runner.0, &peer, headers, body, StepRequest::Shell).await
}

/// Run an image that takes JSON and answers with JSON
#[utoipa::path(
    post,
    path = "/v1/container-step",
    request_body = ContainerRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat joins the job, or gets its outcome.")),
    responses(
        (status = 200, description = "The step's result; or a stream of `Event`s and a `LastLine`.",
            content((ContainerOutput = "application/json"), (Event = "application/x-ndjson"))),
        (status = "default", description = "An error, also for a step that failed.", body = ErrorBody),
    ),
)]
pub async fn container_step(
    runner: State,
    peer: Who,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    run(runner.0, &peer, headers, body, StepRequest::Container).await
}

async fn run<T: DeserializeOwned>(
    runner: Arc<Runner>,
    peer: &Peer,
    headers: HeaderMap,
    body: Body,
    into_step: fn(T) -> StepRequest,
) -> Reply<Response> {
    let follow = wants_stream(&headers);
    let mut named = Named::default();
    let submitted = async {
        let (text, permit) = body::read(body, &headers, &runner).await?;
        let turn = runner.artifacts.spool().permit_to_load(text.length()).await;
        let _parsing = runner.jobs.queue.wait_to_parse().await;
        let bytes = text.load().await.map_err(StoreError::Io)?;
        let (request, key) = block_in_place_if_large(text.length(), || {
            named = Named::in_body(&bytes);
            let request = into_step(body::parse::<T>(&bytes)?);
            let key = key(&headers, &request)?;
            Ok::<_, ApiError>((request, key))
        })?;
        drop(bytes);
        // Read only now: a reload may have come while the body trickled in.
        let admission = admit(runner.policy(), peer, request).await?;
        named = Named::in_record(&admission.record);
        let options = CallerOptions { key, wants_stream: follow };
        let submission = Submission::new(&runner, admission, options, permit).await?;
        drop((text, turn));
        Ok(submit(&runner, submission).await?)
    };
    // Boxed, so that a caller who waits for its job does not keep the room that this needs.
    let ticket = match Box::pin(submitted).await {
        Ok(ticket) => ticket,
        Err(error) => {
            Box::pin(refusal::record(&runner, peer, named, &error)).await;
            return Err(error.into());
        }
    };
    if follow {
        return Ok(live(runner, ticket));
    }
    Ok(match outcome(&runner, &ticket).await {
        Outcome::Result(result) => reply::of_texts(JSON, vec![result]),
        Outcome::Error(code, error) => {
            let texts = vec!["{\"error\":".into(), error, "}".into()];
            (reply::status_of(code), reply::of_texts(JSON, texts)).into_response()
        }
    })
}

/// The request is hashed as parsed, so the layout and the order of its fields do not count.
fn key(headers: &HeaderMap, request: &impl Serialize) -> Result<Option<IdempotencyKey>, ApiError> {
    let mut given = headers.get_all("idempotency-key").iter();
    let Some(value) = given.next() else { return Ok(None) };
    let name = value.to_str().ok().filter(|name| (1..=KEY_BYTES).contains(&name.len()));
    let name = name.filter(|_| given.next().is_none()).ok_or_else(|| {
        let message = format!("Idempotency-Key: give one, of 1 to {KEY_BYTES} ASCII characters");
        ApiError::new(ErrorCode::InvalidRequest, message)
    })?;
    let request_hash = hex::encode(Sha256::digest(json_line(request)));
    Ok(Some(IdempotencyKey { name: name.to_owned(), request_hash }))
}

fn wants_stream(headers: &HeaderMap) -> bool {
    let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.flat_map(|list| list.split([',', ';'])).any(|t| t.trim().eq_ignore_ascii_case(NDJSON))
}

fn live(runner: Arc<Runner>, ticket: JobHandle) -> Response {
    let first = json_line(&Event::Job { job_id: ticket.job_id() });
    let rest = stream::unfold(Some((runner, ticket)), async |following| {
        let (runner, mut ticket) = following?;
        if let Some(event) = ticket.next_line().await {
            return Some((vec![Payload::Memory(event)], Some((runner, ticket))));
        }
        Some((last_line(outcome(&runner, &ticket).await), None))
    });
    let texts = stream::iter([vec![Payload::Memory(first)]]).chain(rest);
    ([(CONTENT_TYPE, NDJSON)], Body::from_stream(texts.flat_map(reply::pieces))).into_response()
}

/// The text of a [`LastLine`](sandstep_protocol::LastLine).
fn last_line(outcome: Outcome) -> Vec<Payload> {
    let (start, text) = match outcome {
        Outcome::Result(result) => ("{\"type\":\"result\",\"result\":", result),
        Outcome::Error(_, error) => ("{\"type\":\"error\",\"error\":", error),
    };
    vec![start.into(), text, "}\n".into()]
}

async fn outcome(runner: &Runner, ticket: &JobHandle) -> Outcome {
    if let Some(outcome) = ticket.outcome().await {
        return outcome;
    }
    let missing = ApiError::new(ErrorCode::Internal, "the job's record has no outcome");
    Outcome::from_error(&missing, runner.artifacts.spool()).await
}
