//! The route that serves stored logs, patches, kept files and provenance.
//!
//! The id comes from the caller. It is parsed into a job's UUID before any path is made from it,
//! and the caller must be allowed to see that job.

use axum::response::Response;
use sandstep_protocol::{ErrorBody, Stream};
use serde::Deserialize;

use super::extract::{IdArg, PeerArg, QueryArg, RunnerArg, checked_id, checked_query};
use super::response::{ApiResult, payload_response};
use crate::store::{Artifact, LookupError};

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ArtifactQuery {
    /// Only this stream of a log. By default stdout comes first, then stderr.
    stream: Option<Stream>,
}

/// Read a stored log, patch, kept file or provenance
#[utoipa::path(get, path = "/v1/artifacts/{id}", params(("id" = String, Path), ArtifactQuery), responses(
    (status = 200, description = "Its bytes.", content_type = "application/octet-stream"),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_artifact(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<ArtifactQuery>,
) -> ApiResult<Response> {
    let id = checked_id(id)?;
    let query = checked_query(query)?;
    let Some(artifact) = Artifact::parse(&id) else {
        return Err(LookupError::NoArtifact(id).into());
    };
    let scope = peer.scope(&runner.policy());
    let job_id = artifact.job().to_string();
    let job = match runner.job_lookup().without_outcome(&job_id, &scope).await {
        Ok(job) => job,
        Err(LookupError::NoJob(_)) => return Err(LookupError::NoArtifact(id).into()),
        Err(error) => return Err(error.into()),
    };
    let files = runner.artifacts.read(&job, artifact, query.stream).await?;
    Ok(payload_response("application/octet-stream", files))
}
