//! The routes that run a step.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandstep_policy::Policy;
use sandstep_protocol::{
    ApiError, ContainerOutput, ContainerRequest, ErrorBody, ErrorCode, Event, Job, Json, LastLine,
    NDJSON, ShellOutput, ShellRequest,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::reply::Reply;
use super::{State, Who, body, refusal};
use crate::admit::{self, Admitted};
use crate::jobs::{Submission, Ticket, line};
use crate::peer::Peer;
use crate::runner::Runner;
use crate::store::Key;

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
    run(runner.0, &peer, headers, body, admit::shell).await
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
    run(runner.0, &peer, headers, body, admit::container).await
}

type Admit<T> = fn(Arc<Policy>, &Peer, T) -> Result<Admitted, ApiError>;

async fn run<T: DeserializeOwned + Serialize>(
    runner: Arc<Runner>,
    peer: &Peer,
    headers: HeaderMap,
    body: Body,
    admit: Admit<T>,
) -> Reply<Response> {
    let (policy, follow) = (runner.policy(), wants_stream(&headers));
    let mut bytes = Vec::new();
    let submitted = async {
        let permit;
        (bytes, permit) =
            body::read(body, policy.limits().request_bytes, &runner.jobs.queue).await?;
        let request: T = body::parse(&bytes)?;
        let key = key(&headers, &request)?;
        // Read anew: a reload may have come while the body trickled in.
        let step = admit(runner.policy(), peer, request)?;
        runner.clone().submit(Submission { step, key, follow, body: permit }).await
    };
    let ticket = match submitted.await {
        Ok(ticket) => ticket,
        Err(error) => {
            refusal::record(&runner, peer, &bytes, &error).await;
            return Err(error.into());
        }
    };
    drop(bytes);
    if follow {
        return Ok(live(ticket));
    }
    Ok(axum::Json(outcome(&*ticket.ended().await)?).into_response())
}

/// The request is hashed as parsed, so the layout and the order of its fields do not count.
fn key(headers: &HeaderMap, request: &impl Serialize) -> Result<Option<Key>, ApiError> {
    let mut given = headers.get_all("idempotency-key").iter();
    let Some(value) = given.next() else { return Ok(None) };
    let name = value.to_str().ok().filter(|name| (1..=KEY_BYTES).contains(&name.len()));
    let name = name.filter(|_| given.next().is_none()).ok_or_else(|| {
        let message = format!("Idempotency-Key: give one, of 1 to {KEY_BYTES} ASCII characters");
        ApiError::new(ErrorCode::InvalidRequest, message)
    })?;
    let request_hash = hex::encode(Sha256::digest(line(request)));
    Ok(Some(Key { name: name.to_owned(), request_hash }))
}

fn wants_stream(headers: &HeaderMap) -> bool {
    let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.flat_map(|list| list.split([',', ';'])).any(|t| t.trim().eq_ignore_ascii_case(NDJSON))
}

fn live(ticket: Ticket) -> Response {
    let first = line(&Event::Job { job_id: ticket.job_id() });
    let rest = stream::unfold(Some(ticket), async |ticket| {
        let mut ticket = ticket?;
        if let Some(follower) = ticket.follower()
            && let Some(event) = follower.next().await
        {
            return Some((event, Some(ticket)));
        }
        let last = match outcome(&*ticket.ended().await) {
            Ok(result) => LastLine::Result { result: result.clone() },
            Err(error) => LastLine::Error { error },
        };
        Some((line(&last), None))
    });
    let lines = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    ([(CONTENT_TYPE, NDJSON)], Body::from_stream(lines)).into_response()
}

fn outcome(job: &Job) -> Result<&Json, ApiError> {
    let missing = || ApiError::new(ErrorCode::Internal, "the job's record has no outcome");
    job.result.as_ref().ok_or_else(|| job.error.clone().unwrap_or_else(missing))
}
