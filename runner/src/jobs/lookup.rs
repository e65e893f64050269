//! Finds jobs for a caller, among the unfinished ones first and then in the records.
//!
//! The ids come from the caller. A job outside the caller's [`Scope`] is reported exactly as one
//! that does not exist, so a caller learns nothing about other teams' jobs.

use std::sync::Arc;

use sandstep_protocol::{Caller, Job, JobState};

use super::feed::Offsets;
use super::follower::Follower;
use super::handle::JobHandle;
use super::live::{CancelCause, LiveJob};
use super::registry::Jobs;
use super::replay::Replay;
use crate::peer::Scope;
use crate::store::{Artifacts, Listing, LookupError, Page, Record, Records, StoreError};

/// The two places where a job can be.
pub struct JobLookup<'a> {
    pub unfinished: &'a Jobs,
    pub records: &'a Records,
}

impl JobLookup<'_> {
    /// A job with its result or error, if it has one yet.
    pub async fn with_outcome(&self, id: &str, scope: &Scope) -> Result<Arc<Record>, LookupError> {
        if let Some(job) = self.live_job(id, scope)? {
            return Ok(job.record_with_outcome());
        }
        let stored = self.records.find_with_outcome(id, scope).await?;
        stored.map(Arc::new).ok_or_else(|| no_such_job(id))
    }

    /// A job without its result or error.
    pub async fn without_outcome(&self, id: &str, scope: &Scope) -> Result<Job, LookupError> {
        if let Some(job) = self.live_job(id, scope)? {
            return Ok(job.record());
        }
        let stored = self.records.find_without_outcome(id, scope).await?;
        stored.ok_or_else(|| no_such_job(id))
    }

    /// A handle that follows the job from `start`. Dropping it leaves the job alone.
    pub async fn watch(
        &self,
        id: &str,
        scope: &Scope,
        start: Offsets,
        artifacts: &Artifacts,
    ) -> Result<JobHandle, LookupError> {
        if let Some(job) = self.live_job(id, scope)? {
            let follower = Some(Follower::resuming(job.feed().clone(), start));
            return Ok(JobHandle::Live { job, follower, cancel_on_drop: false });
        }
        let record = self.with_outcome(id, scope).await?;
        let replay = Some(Replay::open(&record, artifacts, Some(start)).await);
        let job_id = record.job.id.clone();
        Ok(JobHandle::Recorded { job_id, outcome: record.outcome.clone(), replay })
    }

    /// Cancels the job if it has not ended, and waits for its final record.
    pub async fn cancel(
        &self,
        id: &str,
        scope: &Scope,
        by: Caller,
    ) -> Result<Arc<Record>, LookupError> {
        let Some(job) = self.live_job(id, scope)? else {
            return self.with_outcome(id, scope).await;
        };
        job.cancel(CancelCause::Requested, Some(by));
        Ok(job.ended_or_delayed().await)
    }

    /// The next page of a list. A page may be empty although the list has not ended.
    pub async fn page(&self, listing: &mut Listing) -> Result<Page, StoreError> {
        // The records' index does not tell a queued job from a running one.
        if let Some(JobState::Queued | JobState::Running) = listing.state {
            return Ok(self.unfinished.page(listing));
        }
        let mut page = self.records.next_page(listing).await?;
        // The stored record of an unfinished job may lag behind the one in memory.
        for stored in &mut page.jobs {
            if let Some(job) = self.unfinished.get(&stored.id) {
                *stored = job.record();
            }
        }
        Ok(page)
    }

    fn live_job(&self, id: &str, scope: &Scope) -> Result<Option<Arc<LiveJob>>, LookupError> {
        let Some(job) = self.unfinished.get(id) else { return Ok(None) };
        if !job.with_record(|record| scope.includes(&record.team)) {
            return Err(no_such_job(id));
        }
        Ok(Some(job))
    }
}

fn no_such_job(id: &str) -> LookupError {
    LookupError::NoJob(id.to_owned())
}
