//! The routes that list, show, follow and cancel jobs. A caller sees only the jobs of the teams that it may
//! act for under the present policy, but all of those, whoever submitted them.

use axum::Json;
use axum::response::Response;
use sandstep_policy::quote;
use sandstep_protocol::{
    ApiError, CancelledJobs, ErrorBody, ErrorCode, Event, EventQuery, Job, JobList, JobQuery,
    JobState, TeamQuery,
};

use super::extract::{IdArg, PeerArg, QueryArg, RunnerArg, checked_id, checked_query};
use super::job_list::job_list_response;
use super::response::{ApiResult, JSON, payload_response};
use super::step_answer::stream_response;
use crate::jobs::CancelCause;
use crate::runner::Runner;
use crate::store::{Listing, Record};

/// List jobs, newest first
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses(
    (status = 200, description = "The jobs, without their results.", body = JobList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_jobs(
    runner: RunnerArg,
    peer: PeerArg,
    query: QueryArg<JobQuery>,
) -> ApiResult<Response> {
    let scope = peer.scope(&runner.policy());
    let listing = Listing::new(checked_query(query)?, scope)?;
    Ok(job_list_response(&runner, listing).await?)
}

/// Look up a job
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job, with its result or error once it has ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn get_job(runner: RunnerArg, peer: PeerArg, id: IdArg) -> ApiResult<Response> {
    let scope = peer.scope(&runner.policy());
    let record = runner.job_lookup().with_outcome(&checked_id(id)?, &scope).await?;
    Ok(job_response(&runner, &record).await)
}

/// Follow a job to its end
///
/// The job never waits for this caller, and goes on if it hangs up. A job that has ended gives its
/// stored output.
#[utoipa::path(get, path = "/v1/jobs/{id}/events", params(("id" = String, Path), EventQuery), responses(
    (status = 200, description = "A stream of `Event`s and a `LastLine`.", body = Event, content_type = "application/x-ndjson"),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn follow_job(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<EventQuery>,
) -> ApiResult<Response> {
    let scope = peer.scope(&runner.policy());
    let EventQuery { stdout_offset, stderr_offset } = checked_query(query)?;
    let start = [stdout_offset.unwrap_or(0), stderr_offset.unwrap_or(0)];
    let job = runner.job_lookup().watch(&checked_id(id)?, &scope, start, &runner.artifacts).await?;
    Ok(stream_response(runner.0, job))
}

/// Cancel a job and wait for it to end
///
/// A job that has ended, or whose command has already passed, keeps its outcome.
#[utoipa::path(delete, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The job as it ended.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn cancel_job(runner: RunnerArg, peer: PeerArg, id: IdArg) -> ApiResult<Response> {
    let scope = peer.scope(&runner.policy());
    let record = runner.job_lookup().cancel(&checked_id(id)?, &scope, peer.caller).await?;
    Ok(job_response(&runner, &record).await)
}

/// Cancel all of a team's jobs and wait for them to end
///
/// Root and the runner's own user may do this for any team. Sessions end too, and keep their work as a
/// patch. No job begins to push afterwards. The team can still start new jobs.
#[utoipa::path(delete, path = "/v1/jobs", params(TeamQuery), responses(
    (status = 200, description = "The jobs that had not ended.", body = CancelledJobs),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn cancel_team(
    runner: RunnerArg,
    peer: PeerArg,
    query: QueryArg<TeamQuery>,
) -> ApiResult<Json<CancelledJobs>> {
    let TeamQuery { team } = checked_query(query)?;
    let policy = runner.policy();
    let mut jobs = runner.jobs.all();
    jobs.retain(|job| job.with_record(|record| record.team == team));

    // A misspelt name must not pass for a team that has no job.
    let exists = policy.team(&team).is_some() || !jobs.is_empty();
    if !exists || !(peer.is_operator() || peer.scope(&policy).includes(&team)) {
        let message = format!("there is no team {:?} that you may act for", quote(team));
        return Err(ApiError::new(ErrorCode::NotFound, message).into());
    }

    // The newest go first, so that no waiting job starts in a slot that another has left.
    for job in jobs.iter().rev() {
        job.cancel(CancelCause::WholeTeam, Some(peer.caller));
    }
    let mut answer = CancelledJobs::default();
    for job in jobs {
        let record = job.ended_or_delayed().await;
        let list = match record.job.state {
            JobState::Passed | JobState::Failed => &mut answer.ended_otherwise,
            _ => &mut answer.cancelled,
        };
        list.push(job.id.to_string());
    }
    Ok(Json(answer))
}

async fn job_response(runner: &Runner, record: &Record) -> Response {
    payload_response(JSON, record.json_parts(runner.artifacts.spool()).await)
}
