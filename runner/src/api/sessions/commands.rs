//! The routes that run, list, follow and kill a session's commands, and send them input.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::HeaderMap;
use axum::response::Response;
use sandstep_policy::quote;
use sandstep_protocol::{
    ApiError, CommandList, ErrorBody, ErrorCode, Event, ExecRequest, SessionCommand, TerminalSize,
    Written,
};
use serde::Deserialize;

use super::command_answer::{command_response, command_stream};
use super::find::find_session;
use crate::admit::{admit_command, admit_keys};
use crate::api::body::{discard_in_background, next_piece, receive_json};
use crate::api::extract::{IdArg, PeerArg, QueryArg, RunnerArg, checked_id, checked_query};
use crate::api::headers::wants_stream;
use crate::api::refusal::{RequestNames, record_refusal};
use crate::api::response::{ApiResult, json_response};
use crate::edge::{describe_command, session_error};
use crate::jobs::{Follower, Role};
use crate::peer::Peer;
use crate::runner::Runner;
use crate::session::{self, CommandRun, InputSender, Session, start_command};

/// The session's id and the command's.
type IdsArg = Result<Path<(String, String)>, PathRejection>;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct InputQuery {
    /// With `true`, the command's input ends after these bytes. A terminal gets Ctrl-D.
    close: Option<bool>,
}

/// Run a command in a session
///
/// It is in the audit log before it runs. If the caller hangs up, the command is killed, unless it runs
/// in the background.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/exec",
    request_body = ExecRequest,
    params(("id" = String, Path)),
    responses(
        (status = 200, description = "The command, however it ended; or a stream of `Event`s and a `LastLine`.",
            content((SessionCommand = "application/json"), (Event = "application/x-ndjson"))),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn exec(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let (request, body_permit) = receive_json(body, &headers, &runner).await?;
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    let asked = match admit_command(&runner.policy(), &peer, &session.admitted, request) {
        Ok(asked) => asked,
        Err(refusal) => {
            let error = ApiError::from(refusal);
            let names = session.job.with_record(RequestNames::in_record);
            Box::pin(record_refusal(&runner, &peer, names, &error)).await;
            return Err(error.into());
        }
    };
    let started =
        start_command(&runner, &session, peer.caller, asked, body_permit, wants_stream(&headers));
    let started = started.await.map_err(|error| session_error(&session, error))?;

    let command = started.command;
    let kill_on_hang_up = (!command.is_background).then(|| command.kill.clone().drop_guard());
    if let Some(follower) = started.follower {
        return Ok(command_stream(command, Ok(follower), kill_on_hang_up));
    }
    if !command.is_background {
        command.wait().await;
    }
    Ok(command_response(&command, Ok(started.output)))
}

/// List a session's commands
#[utoipa::path(get, path = "/v1/sessions/{id}/commands", params(("id" = String, Path)), responses(
    (status = 200, description = "The commands, without their output.", body = CommandList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_commands(runner: RunnerArg, peer: PeerArg, id: IdArg) -> ApiResult<Response> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    let _in_use = session.begin_use().map_err(ApiError::from)?;
    let commands = session.commands.oldest_first();
    let describe = || commands.iter().map(|command| describe_command(command)).collect();
    Ok(json_response(&runner, || CommandList { commands: describe() }).await)
}

/// Look up a command, or follow it to its end
#[utoipa::path(get, path = "/v1/sessions/{id}/commands/{commandId}", params(("id" = String, Path), ("commandId" = u64, Path)), responses(
    (status = 200, description = "The command, with its output so far; or a stream of `Event`s and a `LastLine`.",
        content((SessionCommand = "application/json"), (Event = "application/x-ndjson"))),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_command(
    runner: RunnerArg,
    peer: PeerArg,
    ids: IdsArg,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let (session, command) = find_command(&runner, &peer, ids).await?;
    let in_use = session.begin_use().map_err(ApiError::from)?;
    if !wants_stream(&headers) {
        return Ok(command_response(&command, command.output()));
    }
    let follower = command.output().map(|feed| Follower::new(feed, Role::Joiner));
    Ok(command_stream(command, follower, in_use))
}

/// Kill a command and its children
///
/// A command that has already ended is left as it is.
#[utoipa::path(delete, path = "/v1/sessions/{id}/commands/{commandId}", params(("id" = String, Path), ("commandId" = u64, Path)), responses(
    (status = 200, description = "The command as it ended.", body = SessionCommand),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn kill_command(runner: RunnerArg, peer: PeerArg, ids: IdsArg) -> ApiResult<Response> {
    let (session, command) = find_command(&runner, &peer, ids).await?;
    let _in_use = session.begin_use().map_err(ApiError::from)?;
    let output = command.output();
    command.kill.cancel();
    command.wait().await;
    Ok(command_response(&command, output))
}

/// Send bytes to a command's stdin or terminal
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/commands/{commandId}/stdin",
    params(("id" = String, Path), ("commandId" = u64, Path), InputQuery),
    request_body(description = "The bytes.", content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "They are on their way.", body = Written),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn send_input(
    runner: RunnerArg,
    peer: PeerArg,
    ids: IdsArg,
    query: QueryArg<InputQuery>,
    mut body: Body,
) -> ApiResult<Json<Written>> {
    let send = async {
        let InputQuery { close } = checked_query(query)?;
        let (session, command) = find_command(&runner, &peer, ids).await?;
        if command.is_terminal {
            admit_keys(&runner.policy(), &peer, &session.admitted)?;
        }
        let mut input = InputSender::new(&runner, &session, &command, peer.caller)?;
        let mut bytes = 0;
        while let Some(piece) = next_piece(&mut body).await? {
            bytes += piece.len() as u64;
            input.send(piece).await?;
        }
        if close == Some(true) {
            input.close().await?;
        }
        Ok::<_, ApiError>(Written { bytes })
    };
    let written = send.await.inspect_err(|_| discard_in_background(body))?;
    Ok(Json(written))
}

/// Change the size of a command's terminal
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/commands/{commandId}/resize",
    params(("id" = String, Path), ("commandId" = u64, Path)),
    request_body = TerminalSize,
    responses(
        (status = 200, description = "The new size.", body = TerminalSize),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn resize(
    runner: RunnerArg,
    peer: PeerArg,
    ids: IdsArg,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<TerminalSize>> {
    let (size, _): (TerminalSize, _) = receive_json(body, &headers, &runner).await?;
    let (_session, command) = find_command(&runner, &peer, ids).await?;
    let new_size = sandstep_sandbox::TerminalSize { rows: size.rows, columns: size.columns };
    session::resize(&command, new_size).await.map_err(ApiError::from)?;
    Ok(Json(size))
}

async fn find_command(
    runner: &Runner,
    peer: &Peer,
    ids: IdsArg,
) -> Result<(Arc<Session>, Arc<CommandRun>), ApiError> {
    let not_found =
        |rejection: PathRejection| ApiError::new(ErrorCode::NotFound, quote(rejection.body_text()));
    let Path((session_id, command_id)) = ids.map_err(not_found)?;
    let session = find_session(runner, peer, &session_id).await?;
    let command = session.commands.find(&command_id)?;
    Ok((session, command))
}
