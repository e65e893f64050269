//! The routes that open, list, describe and close sessions.

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use sandstep_protocol::{ErrorBody, Job, Session, SessionList, SessionRequest};

use super::find::{closed, find_job, find_session};
use crate::api::extract::{ConnectionTasksArg, IdArg, PeerArg, RunnerArg, checked_id};
use crate::api::new_job::{Route, new_job};
use crate::api::response::{ApiResult, JSON, json_response, payload_response};
use crate::api::step_answer::outcome_response;
use crate::edge::describe_session;
use crate::session::End;
use crate::store::Outcome;

/// Open a session
///
/// It is admitted as a step is. The answer comes when the session takes commands.
#[utoipa::path(
    post,
    path = "/v1/sessions",
    request_body = SessionRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat gets the same session.")),
    responses(
        (status = 200, description = "The session.", body = Session),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn open_session(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let mut job = new_job(&runner, &peer, &tasks, headers, body, Route::Session).await?;
    let id = job.job_id();
    let outcome = tokio::select! {
        session = runner.sessions.wait_until_open(&id) => {
            job.let_job_outlive_caller();
            return Ok(Json(describe_session(&session)).into_response());
        }
        outcome = job.outcome() => outcome,
    };
    match outcome {
        // The request repeats the key of a session that has been closed since.
        Some(Outcome::Result(_)) => Err(closed(&find_job(&runner, &peer, &id).await?).into()),
        _ => Ok(outcome_response(&runner, job).await),
    }
}

/// List the open sessions, newest first
#[utoipa::path(get, path = "/v1/sessions", responses(
    (status = 200, description = "Those of the caller's teams.", body = SessionList),
))]
pub async fn list_sessions(runner: RunnerArg, peer: PeerArg) -> Response {
    let scope = peer.scope(&runner.policy());
    let mut sessions = runner.sessions.newest_first();
    sessions.retain(|session| scope.includes(session.admitted.team().name()));
    let describe = || sessions.iter().map(|session| describe_session(session)).collect();
    json_response(&runner, || SessionList { sessions: describe() }).await
}

/// Describe an open session
///
/// This does not count as a use of the session.
#[utoipa::path(get, path = "/v1/sessions/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The session.", body = Session),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_session(runner: RunnerArg, peer: PeerArg, id: IdArg) -> ApiResult<Json<Session>> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    Ok(Json(describe_session(&session)))
}

/// Close a session
///
/// Its processes are killed, and the work that was not committed becomes the job's patch. A session
/// that has already ended is left as it is.
#[utoipa::path(delete, path = "/v1/sessions/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The session's job. It is still running only if its patch cannot be stored yet.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn close_session(runner: RunnerArg, peer: PeerArg, id: IdArg) -> ApiResult<Response> {
    let job = find_job(&runner, &peer, &checked_id(id)?).await?;
    let record = match runner.sessions.get(&job.id) {
        Some(session) => {
            session.end(End::Closed);
            session.job.ended_or_delayed().await
        }
        // It is still opening, or is past the point at which a cancel would change anything.
        None => {
            runner.job_lookup().cancel(&job.id, &peer.scope(&runner.policy()), peer.caller).await?
        }
    };
    Ok(payload_response(JSON, record.json_parts(runner.artifacts.spool()).await))
}
