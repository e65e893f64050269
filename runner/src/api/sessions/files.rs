//! The routes that read, write and list a session's files. Content is passed on as it arrives.

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use sandstep_protocol::{ApiError, Directory, ErrorBody, Written};
use serde::Deserialize;

use super::find::find_session;
use crate::admit::check_path;
use crate::api::body::{discard_in_background, next_piece};
use crate::api::extract::{IdArg, PeerArg, QueryArg, RunnerArg, checked_id, checked_query};
use crate::api::response::{ApiResult, json_response};
use crate::edge::describe_directory;
use crate::session::{self, Download, Upload};

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PathQuery {
    /// A path in the sandbox. A relative one starts from the session's working directory.
    path: String,
}

/// Read a file of a session
#[utoipa::path(get, path = "/v1/sessions/{id}/files", params(("id" = String, Path), PathQuery), responses(
    (status = 200, description = "Its bytes, with the session's secrets masked.", content_type = "application/octet-stream"),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn read_file(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<PathQuery>,
) -> ApiResult<Response> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    let download = Download::start(&session, &checked_path(query)?).await;
    let Download { mut pieces } = download.map_err(ApiError::from)?;
    let body = Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

/// Write a file of a session
///
/// The directories above it are made. Nothing changes until the whole body has arrived.
#[utoipa::path(
    put,
    path = "/v1/sessions/{id}/files",
    params(("id" = String, Path), PathQuery),
    request_body(description = "The file's bytes.", content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "It was written.", body = Written),
        (status = "default", description = "An error.", body = ErrorBody),
    ),
)]
pub async fn write_file(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<PathQuery>,
    mut body: Body,
) -> ApiResult<Json<Written>> {
    let write = async {
        let session = find_session(&runner, &peer, &checked_id(id)?).await?;
        let mut upload =
            Upload::start(&runner, &session, peer.caller, &checked_path(query)?).await?;
        while let Some(piece) = next_piece(&mut body).await? {
            upload.write(&piece).await?;
        }
        Ok::<_, ApiError>(Written { bytes: upload.finish().await? })
    };
    let written = write.await.inspect_err(|_| discard_in_background(body))?;
    Ok(Json(written))
}

/// List a directory of a session
#[utoipa::path(get, path = "/v1/sessions/{id}/directory", params(("id" = String, Path), PathQuery), responses(
    (status = 200, description = "Its entries.", body = Directory),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_directory(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<PathQuery>,
) -> ApiResult<Response> {
    let session = find_session(&runner, &peer, &checked_id(id)?).await?;
    let listed = session::list_directory(&session, &checked_path(query)?).await;
    let (entries, truncated) = listed.map_err(ApiError::from)?;
    Ok(json_response(&runner, || describe_directory(entries, truncated)).await)
}

fn checked_path(query: QueryArg<PathQuery>) -> Result<String, ApiError> {
    Ok(check_path("path", checked_query(query)?.path)?)
}
