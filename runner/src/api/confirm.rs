//! The route with which a caller lets a job that has `confirmPush` go ahead.

use axum::Json;
use sandstep_protocol::{ConfirmQuery, ErrorBody, Job};

use super::extract::{IdArg, PeerArg, QueryArg, RunnerArg, checked_id, checked_query};
use super::response::ApiResult;

/// Let a job's push go ahead
///
/// This answers the job's `confirmPush` event. It has no effect unless the job is waiting to make
/// that very attempt.
#[utoipa::path(post, path = "/v1/jobs/{id}/confirm", params(("id" = String, Path), ConfirmQuery), responses(
    (status = 200, description = "The job, without its result.", body = Job),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn confirm_push(
    runner: RunnerArg,
    peer: PeerArg,
    id: IdArg,
    query: QueryArg<ConfirmQuery>,
) -> ApiResult<Json<Job>> {
    let scope = peer.scope(&runner.policy());
    let ConfirmQuery { attempt } = checked_query(query)?;
    // This fails for a job of a team that the caller may not act for.
    let record = runner.job_lookup().without_outcome(&checked_id(id)?, &scope).await?;
    if let Some(job) = runner.jobs.get(&record.id) {
        job.confirmation.confirm(attempt);
    }
    Ok(Json(record))
}
