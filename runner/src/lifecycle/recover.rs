//! Ends the jobs that were unfinished when the last runner on this state directory died.
//!
//! `daemon` calls this at start-up, before it listens. The jobs are not run again: each ends as
//! interrupted, which is retryable, so a repeat under its idempotency key starts a new job.

use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ErrorCode, Job, JobState};

use super::finish::UnsavedOutcome;
use crate::jobs::StopReason;
use crate::runner::Runner;
use crate::store::{Listing, PatchNote, StoreError};

/// Gives every recorded job without an outcome one. No job may be running.
pub async fn end_interrupted_jobs(runner: &Runner) -> Result<(), StoreError> {
    let mut unfinished = Listing::unfinished();
    while !unfinished.is_done() {
        let page = runner.records.next_page(&mut unfinished).await?;
        for job in page.jobs {
            end_as_interrupted(runner, job).await?;
        }
        for job_id in page.damaged {
            end_damaged_job(runner, job_id).await?;
        }
    }
    Ok(())
}

async fn end_as_interrupted(runner: &Runner, mut job: Job) -> Result<(), StoreError> {
    // The runner may have died after writing a result's file and before recording it.
    runner.artifacts.discard_result(&job.id).await;

    let stored = runner.artifacts.stored_ids(&job.id).await;
    // The record may have been stored before the patch was, or before the patch was deleted again.
    if job.push_of.is_none() {
        let note = PatchNote::read(&runner.artifacts, &job.id).await.ok().flatten();
        job.patch_sha256 = note.filter(|_| stored.patch.is_some()).map(|note| note.sha256);
    }
    let outcome = Err(StopReason::Interrupted.into());
    let output_bytes = None;
    UnsavedOutcome::new(runner, job, stored, outcome, output_bytes).await.save(runner).await
}

/// Ends a job whose record cannot be read, so that the audit log shows its end and retention
/// removes its files.
async fn end_damaged_job(runner: &Runner, job_id: String) -> Result<(), StoreError> {
    let event = Event {
        event: Kind::Ended,
        job_id: Some(job_id.clone()),
        state: Some(JobState::Failed),
        code: Some(ErrorCode::Interrupted),
        reason: Some("the job never ended, and its record is damaged".into()),
        ..Event::default()
    };
    runner.audit.record(event).await?;
    if let Err(error) = runner.records.finish_damaged(job_id).await {
        tracing::warn!(%error, "a damaged record cannot be closed");
    }
    Ok(())
}
