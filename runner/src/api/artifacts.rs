//! The route that serves stored logs and patches.

use std::io::ErrorKind;

use axum::body::Body;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode, Stream};
use serde::Deserialize;
use tokio::fs::File;
use tokio_util::io::ReaderStream;

use super::jobs::Id;
use super::reply::Reply;
use super::{State, Who};
use crate::store::{Artifact, StoreError};

const READ_BYTES: usize = 64 << 10;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Part {
    /// Only this stream of a log. By default stdout comes first, then stderr.
    stream: Option<Stream>,
}

/// Read a stored log or patch
#[utoipa::path(get, path = "/v1/artifacts/{id}", params(("id" = String, Path), Part), responses(
    (status = 200, description = "Its bytes.", content_type = "application/octet-stream"),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_artifact(
    runner: State,
    peer: Who,
    id: Id,
    part: Result<Query<Part>, QueryRejection>,
) -> Reply<Response> {
    let (id, part) = (id?.0, part?.0);
    let unknown = || {
        let message = format!("there is no artifact {:?}", format!("{id:.80}"));
        ApiError::new(ErrorCode::NotFound, message)
    };
    let artifact = Artifact::parse(&id).ok_or_else(unknown)?;
    let job = runner.brief(&artifact.job().to_string(), &peer.scope(&runner.policy())).await;
    let job =
        job.map_err(|error| if error.code == ErrorCode::NotFound { unknown() } else { error })?;
    let paths = match artifact {
        Artifact::Log(id) if job.artifact_id.is_some() => {
            let streams = [Stream::Stdout, Stream::Stderr];
            streams.map(|stream| (Some(stream), runner.artifacts.log(id, stream))).to_vec()
        }
        Artifact::Patch(id) if job.patch_artifact_id.is_some() => {
            vec![(part.stream, runner.artifacts.patch(id))]
        }
        _ => return Err(unknown().into()),
    };
    let mut files = Vec::new();
    for (stream, path) in paths {
        match File::open(path).await {
            Ok(file) => files.push((stream, ReaderStream::with_capacity(file, READ_BYTES))),
            // A stream that stayed empty has no file.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(ApiError::from(StoreError::from(error)).into()),
        }
    }
    if files.is_empty() {
        let message =
            format!("artifact {id} is no longer stored: it was past the retention limits");
        return Err(ApiError::new(ErrorCode::NotFound, message).into());
    }
    files.retain(|(stream, _)| part.stream.is_none() || part.stream == *stream);
    let files = files.into_iter().map(|(_, file)| file);
    let body = Body::from_stream(stream::iter(files).flatten());
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}
