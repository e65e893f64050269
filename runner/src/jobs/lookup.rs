//! Finding jobs, whether they have ended or not. A job outside the caller's scope does not exist.

use std::sync::Arc;

use sandstep_protocol::{ApiError, ErrorCode, Job, JobQuery, JobState};

use super::lock;
use crate::peer::Scope;
use crate::runner::Runner;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

impl Runner {
    pub async fn job(&self, id: &str, scope: &Scope) -> Result<Job, ApiError> {
        let found = match self.jobs.get(id) {
            Some(live) => Some(live.whole()),
            None => self.records.whole(id).await?,
        };
        within(scope, id, found)
    }

    /// A job without its result or error.
    pub async fn brief(&self, id: &str, scope: &Scope) -> Result<Job, ApiError> {
        let found = match self.jobs.get(id) {
            Some(live) => Some(live.record()),
            None => self.records.brief(id).await?,
        };
        within(scope, id, found)
    }

    /// Cancels the job if it has not ended, and waits for its record.
    pub async fn cancel(&self, id: &str, scope: &Scope) -> Result<Arc<Job>, ApiError> {
        let Some(live) = self.jobs.get(id) else { return self.job(id, scope).await.map(Arc::new) };
        within(scope, id, Some(live.record()))?;
        live.cancel("the job was cancelled");
        Ok(live.ended().await)
    }

    pub async fn list(&self, query: JobQuery, scope: Scope) -> Result<Vec<Job>, ApiError> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            let message = format!("limit: {limit} is not between 1 and {LARGEST_PAGE}");
            return Err(ApiError::new(ErrorCode::InvalidRequest, message));
        }
        // The records do not tell a queued job from a running one.
        if let Some(state @ (JobState::Queued | JobState::Running)) = query.state {
            let wanted = |job: &Job| {
                job.state == state
                    && scope.has(&job.team)
                    && query.before.as_ref().is_none_or(|before| job.id < *before)
                    && query.connection.as_ref().is_none_or(|name| job.connection == *name)
            };
            let live = lock(&self.jobs.live);
            let newest_first = live.values().rev().map(|job| job.record());
            return Ok(newest_first.filter(wanted).take(limit).collect());
        }
        let stored = self.records.list(query, scope, limit).await?.into_iter();
        Ok(stored.map(|job| self.jobs.get(&job.id).map_or(job, |live| live.record())).collect())
    }

    /// How many unfinished jobs are in `state`.
    pub fn count(&self, state: JobState) -> usize {
        lock(&self.jobs.live).values().filter(|job| job.state() == state).count()
    }
}

fn within(scope: &Scope, id: &str, found: Option<Job>) -> Result<Job, ApiError> {
    found.filter(|job| scope.has(&job.team)).ok_or_else(|| {
        ApiError::new(ErrorCode::NotFound, format!("there is no job {:?}", format!("{id:.80}")))
    })
}
