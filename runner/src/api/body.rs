//! Receives a request's body into the spool, within limits of size and time.
//!
//! The caller decides how much it sends and how slowly, and may lie in `Content-Length`. So every
//! piece is counted as it arrives, against this request's limit and against the queue's total.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use bytes::Bytes;
use http_body_util::BodyExt;
use sandstep_policy::format_size;
use sandstep_protocol::{ApiError, ErrorCode};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::parse::parse_json_object;
use crate::edge::from_store_error;
use crate::jobs::BodyPermit;
use crate::runner::Runner;
use crate::store::{Payload, StoreError, block_in_place_if_large};

/// How long the whole body may take to arrive.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read and thrown away.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the whole body, and the room that it has reserved in the queue.
pub async fn receive_body(
    mut body: Body,
    headers: &HeaderMap,
    runner: &Runner,
) -> Result<(Payload, BodyPermit), ApiError> {
    let max_bytes = runner.policy().limits().request_bytes;
    let declared_bytes = body.size_hint().lower();
    if declared_bytes > max_bytes {
        // A caller who sent `Expect: 100-continue` has not begun the body, and reading it would
        // tell that caller to begin.
        if !headers.contains_key(EXPECT) {
            discard_in_background(body);
        }
        return Err(too_large(max_bytes));
    }
    match timeout(RECEIVE_TIMEOUT, copy_to_spool(&mut body, max_bytes, runner)).await {
        Ok(Ok(received)) => Ok(received),
        Ok(Err(refusal)) => {
            discard_in_background(body);
            Err(refusal)
        }
        Err(_elapsed) => {
            let message = format!("the body did not arrive within {} s", RECEIVE_TIMEOUT.as_secs());
            Err(ApiError::new(ErrorCode::RequestTimeout, message))
        }
    }
}

/// Receives and parses a body that does not become a job. The permit counts it as being in memory.
pub async fn receive_json<T: DeserializeOwned>(
    body: Body,
    headers: &HeaderMap,
    runner: &Runner,
) -> Result<(T, BodyPermit), ApiError> {
    let (body, mut permit) = receive_body(body, headers, runner).await?;
    runner.jobs.queue.reserve_command_memory(&mut permit)?;
    let _load_permit = runner.artifacts.spool().permit_to_load(body.length()).await;
    let bytes = body.load().await.map_err(|cause| from_store_error(&StoreError::Io(cause)))?;
    let request = block_in_place_if_large(body.length(), || parse_json_object(&bytes))?;
    Ok((request, permit))
}

async fn copy_to_spool(
    body: &mut Body,
    max_bytes: u64,
    runner: &Runner,
) -> Result<(Payload, BodyPermit), ApiError> {
    let mut buffer = runner.artifacts.spool().buffer();
    let mut permit = BodyPermit::default();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(cut_off)?;
        let Some(data) = frame.data_ref() else { continue };
        if buffer.length() + data.len() as u64 > max_bytes {
            return Err(too_large(max_bytes));
        }
        runner.jobs.queue.reserve_body(&mut permit, data.len())?;
        buffer.add(data).await.map_err(|cause| from_store_error(&StoreError::Io(cause)))?;
    }
    Ok((buffer.finish(), permit))
}

/// Gives the next bytes of a body that is passed on as it arrives, or `None` at its end. Such a body
/// may take any time in all, but must not pause for long.
pub async fn next_piece(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    loop {
        let frame = timeout(RECEIVE_TIMEOUT, body.frame()).await.map_err(|_elapsed| {
            let message =
                format!("nothing of the body arrived for {} s", RECEIVE_TIMEOUT.as_secs());
            ApiError::new(ErrorCode::RequestTimeout, message)
        })?;
        let Some(frame) = frame else { return Ok(None) };
        if let Ok(bytes) = frame.map_err(cut_off)?.into_data() {
            return Ok(Some(bytes));
        }
    }
}

fn cut_off(cause: axum::Error) -> ApiError {
    ApiError::new(ErrorCode::MalformedJson, format!("the body is cut off: {cause}"))
}

/// Reads the rest of a refused body, because many clients read no answer until they have sent
/// everything. The answer does not wait for this.
pub fn discard_in_background(mut body: Body) {
    let read_to_end = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(timeout(DISCARD_TIMEOUT, read_to_end));
}

fn too_large(max_bytes: u64) -> ApiError {
    let limit = format_size(max_bytes);
    let message = format!("the body is over the limit of {limit} (limits.request_bytes)");
    ApiError::new(ErrorCode::BodyTooLarge, message)
}
