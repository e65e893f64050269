//! The routes that list, show and cancel jobs.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use sandstep_protocol::{ErrorBody, Job, JobList, JobQuery};

use super::reply::Reply;
use super::{State, Who};

pub type Id = Result<Path<String>, PathRejection>;

/// List jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses(
    (status = 200, description = "The jobs, without their results.", body = JobList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_jobs(
    runner: State,
    peer: Who,
    query: Result<Query<JobQuery>, QueryRejection>,
) -> Reply<Json<JobList>> {
    Ok(Json(JobList { jobs: runner.list(query?.0, peer.scope(&runner.policy())).await? }))
}

/// Look up a job
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job, with its result or error once it has ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_job(runner: State, peer: Who, id: Id) -> Reply<Json<Job>> {
    Ok(Json(runner.job(&id?, &peer.scope(&runner.policy())).await?))
}

/// Cancel a job and wait for it to end
///
/// A job that has ended, or whose command has already passed, keeps its outcome.
#[utoipa::path(delete, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job as it ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn cancel_job(runner: State, peer: Who, id: Id) -> Reply<Json<Arc<Job>>> {
    Ok(Json(runner.cancel(&id?, &peer.scope(&runner.policy())).await?))
}
