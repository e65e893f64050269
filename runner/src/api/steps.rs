//! The two routes that run a step, and the one that pushes a stored patch.

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use sandstep_protocol::{
    ContainerOutput, ContainerRequest, ErrorBody, Event, PushRequest, ShellOutput, ShellRequest,
};

use super::extract::{ConnectionTasksArg, IdArg, PeerArg, RunnerArg, checked_id};
use super::new_job::{RequestParser, Route, run_job};
use super::parse::parse_json_object;
use super::response::ApiResult;
use crate::admit::StepRequest;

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
pub async fn shell(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let parse: RequestParser = |body| parse_json_object(body).map(StepRequest::Shell);
    run_job(&runner, &peer, &tasks, headers, body, Route::Step(parse)).await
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
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let parse: RequestParser = |body| parse_json_object(body).map(StepRequest::Container);
    run_job(&runner, &peer, &tasks, headers, body, Route::Step(parse)).await
}

/// Push a job's stored patch
///
/// No command runs. The push is a job of its own, under the policy that is in force now. A repeat
/// gives the same commit.
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/push",
    request_body = PushRequest,
    params(("id" = String, Path)),
    responses(
        (status = 200, description = "As for a shell step, whether the patch landed or not; or a stream of `Event`s and a `LastLine`.",
            content((ShellOutput = "application/json"), (Event = "application/x-ndjson"))),
        (status = "default", description = "An error. It is 409 if the patch has another digest.", body = ErrorBody),
    ),
)]
pub async fn push(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    id: IdArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    run_job(&runner, &peer, &tasks, headers, body, Route::Push(checked_id(id)?)).await
}
