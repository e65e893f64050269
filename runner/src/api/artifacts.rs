//! The route that serves stored logs and patches.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::response::Response;
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode, Stream};
use serde::Deserialize;

use super::jobs::Id;
use super::reply::{self, Reply};
use super::{State, Who};
use crate::store::{Artifact, LookupError};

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
    let id = id?.0;
    let part = part?.0;
    let unknown = || ApiError::from(LookupError::NoArtifact(id.clone()));
    let artifact = Artifact::parse(&id).ok_or_else(unknown)?;
    let job = runner
        .job_lookup()
        .without_outcome(&artifact.job().to_string(), &peer.scope(&runner.policy()))
        .await
        .map_err(ApiError::from);
    let job =
        job.map_err(|error| if error.code == ErrorCode::NotFound { unknown() } else { error })?;
    let files = runner.artifacts.read(&job, artifact, part.stream).await.map_err(ApiError::from)?;
    Ok(reply::of_texts("application/octet-stream", files))
}
