//! The routes that show and commit what a session has changed.

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use sandstep_protocol::{ApiError, CommitRequest, ErrorBody, Event, ShellOutput};

use super::find::find_session;
use crate::api::extract::{ConnectionTasksArg, IdArg, PeerArg, RunnerArg, checked_id};
use crate::api::new_job::{Route, run_job};
use crate::api::response::{ApiResult, payload_response};
use crate::edge::session_error;
use crate::jobs::JobPanicked;
use crate::session;

/// Show a session's changes since its last commit
#[utoipa::path(get, path = "/v1/sessions/{id}/diff", params(("id" = String, Path)), responses(
    (status = 200, description = "A patch that `git apply` takes. It is empty if nothing has changed.", content_type = "application/octet-stream"),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn diff(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    id: IdArg,
) -> ApiResult<Response> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    // The sandbox must be thawed again, even if the caller hangs up.
    let diffing = tasks.spawn(async move {
        session::diff(&runner, &session).await.map_err(|error| session_error(&session, error))
    });
    let patch = diffing.await.unwrap_or_else(|_panic| Err(ApiError::from(JobPanicked)))?;
    Ok(payload_response("application/octet-stream", vec![patch]))
}

/// Commit and push those changes
///
/// The commit is a job of its own, under the policy that is in force now. It goes on if the caller
/// hangs up.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/commit",
    request_body = CommitRequest,
    params(
        ("id" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat joins the job, or gets its outcome."),
    ),
    responses(
        (status = 200, description = "As for a shell step, whether the commit landed or not; or a stream of `Event`s and a `LastLine`.",
            content((ShellOutput = "application/json"), (Event = "application/x-ndjson"))),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn commit(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    id: IdArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    run_job(&runner, &peer, &tasks, headers, body, Route::Commit(session)).await
}
