//! Finds the session that a request names, for a caller who may use it.
//!
//! Another team's session is reported exactly as one that does not exist.

use std::sync::Arc;

use sandstep_policy::quote;
use sandstep_protocol::{ApiError, ErrorCode, Job};

use crate::admit::admit_use;
use crate::peer::Peer;
use crate::runner::Runner;
use crate::session::{Session, SessionError};
use crate::store::LookupError;

/// Returns the session, if it is open and `peer` may use it under the policy in force.
pub async fn find_session(
    runner: &Runner,
    peer: &Peer,
    id: &str,
) -> Result<Arc<Session>, ApiError> {
    let job = find_job(runner, peer, id).await?;
    let session = runner.sessions.get(&job.id).filter(|session| session.reason_to_end().is_none());
    let session = session.ok_or_else(|| closed(&job))?;
    admit_use(&runner.policy(), peer, &session.admitted)?;
    Ok(session)
}

/// Returns the job of a session that `peer` may see, whether it is open or not.
pub async fn find_job(runner: &Runner, peer: &Peer, id: &str) -> Result<Job, ApiError> {
    match runner.job_lookup().without_outcome(id, &peer.scope(&runner.policy())).await {
        Ok(job) if job.session => Ok(job),
        Ok(_) | Err(LookupError::NoJob(_)) => {
            Err(ApiError::new(ErrorCode::NotFound, format!("there is no session {:?}", quote(id))))
        }
        Err(error) => Err(crate::edge::from_lookup_error(&error)),
    }
}

pub fn closed(job: &Job) -> ApiError {
    ApiError { job_id: Some(job.id.clone()), ..SessionError::Closed.into() }
}
