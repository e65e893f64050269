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

use super::State;
use super::jobs::Id;
use super::reply::Reply;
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
    id: Id,
    part: Result<Query<Part>, QueryRejection>,
) -> Reply<Response> {
    let (id, part) = (id?.0, part?.0);
    let unknown = || {
        let message = format!("there is no artifact {:?}", format!("{id:.80}"));
        ApiError::new(ErrorCode::NotFound, message)
    };
    let artifact = Artifact::parse(&id).ok_or_else(unknown)?;
    let job = runner.brief(&artifact.job().to_string()).await?;
    let (log, patch) = (job.artifact_id.is_some(), job.patch_artifact_id.is_some());
    let paths = match artifact {
        Artifact::Log(id) if log => {
            let streams = part.stream.map_or(vec![Stream::Stdout, Stream::Stderr], |one| vec![one]);
            streams.into_iter().map(|stream| runner.artifacts.log(id, stream)).collect()
        }
        Artifact::Patch(id) if patch => vec![runner.artifacts.patch(id)],
        _ => return Err(unknown().into()),
    };
    let mut files = Vec::new();
    for path in paths {
        match File::open(path).await {
            Ok(file) => files.push(ReaderStream::with_capacity(file, READ_BYTES)),
            // A stream that stayed empty has no file.
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && artifact != Artifact::Patch(artifact.job()) => {}
            Err(error) => return Err(ApiError::from(StoreError::from(error)).into()),
        }
    }
    let body = Body::from_stream(stream::iter(files).flatten());
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body).into_response())
}
