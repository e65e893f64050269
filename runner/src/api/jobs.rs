//! The routes that list, show and cancel jobs.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::response::Response;
use sandstep_protocol::{ApiError, ErrorBody, Job, JobList, JobQuery};

use super::reply::{self, JSON, Reply};
use super::{State, Who, job_list};
use crate::runner::Runner;
use crate::store::{Listing, Record};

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
) -> Reply<Response> {
    let listing = Listing::new(query?.0, peer.scope(&runner.policy())).map_err(ApiError::from)?;
    Ok(job_list::answer(runner.0, listing).await?)
}

/// Look up a job
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job, with its result or error once it has ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_job(runner: State, peer: Who, id: Id) -> Reply<Response> {
    let record = runner.job_lookup().with_outcome(&id?, &peer.scope(&runner.policy())).await?;
    Ok(answer(&runner, &record).await)
}

/// Cancel a job and wait for it to end
///
/// A job that has ended, or whose command has already passed, keeps its outcome.
#[utoipa::path(delete, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job as it ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn cancel_job(runner: State, peer: Who, id: Id) -> Reply<Response> {
    let record = runner.job_lookup().cancel(&id?, &peer.scope(&runner.policy())).await?;
    Ok(answer(&runner, &record).await)
}

async fn answer(runner: &Runner, record: &Record) -> Response {
    reply::of_texts(JSON, record.json_parts(runner.artifacts.spool()).await)
}
