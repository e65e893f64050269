//! Ends the jobs that were unfinished when the last runner on this state directory died.
//!
//! `daemon` calls this at start-up, before it listens. The jobs are not run again: each ends as
//! interrupted, which is retryable, so a repeat under its idempotency key starts a new job.
//!
//! A session ends only once its work has been rescued. That needs the git server, so it may go on in
//! the background while the runner serves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ApiError, ErrorCode, Job, JobState, Phase};
use tokio::time::timeout;
use uuid::Uuid;

use super::finish::{UnsavedOutcome, save_and_publish};
use crate::edge;
use crate::jobs::{LiveJob, StopReason};
use crate::runner::Runner;
use crate::session::rescue;
use crate::store::{Listing, PatchNote, StoreError};

/// How long the start waits for the work of sessions to be rescued.
const RESCUE_WAIT: Duration = Duration::from_secs(10);

/// Gives every recorded job without an outcome one. No job may be running.
pub async fn end_interrupted_jobs(
    runner: &Arc<Runner>,
    is_private: bool,
) -> Result<(), StoreError> {
    let mut sessions = Vec::new();
    let mut unfinished = Listing::unfinished();
    while !unfinished.is_done() {
        let page = runner.records.next_page(&mut unfinished).await?;
        for job in page.jobs {
            match job.id.parse() {
                // A private runner may have borrowed the state directory, and know other connections.
                _ if job.session && is_private && job.policy_hash != runner.policy().hash() => {}
                Ok(id) if job.session => sessions.push(start_rescue(runner, id, job)),
                _ => {
                    interrupted(runner, job, StopReason::Interrupted.into())
                        .await
                        .save(runner)
                        .await?
                }
            }
        }
        for job_id in page.damaged {
            end_damaged_job(runner, job_id).await?;
        }
    }
    let _ = timeout(RESCUE_WAIT, join_all(sessions.iter().map(|job| job.ended_or_delayed()))).await;
    Ok(())
}

fn start_rescue(runner: &Arc<Runner>, id: Uuid, record: Job) -> Arc<LiveJob> {
    let job = runner.jobs.adopt(id, record);
    job.enter_phase(Phase::Collect);
    let task_runner = runner.clone();
    let task_job = job.clone();
    runner.jobs.spawn(async move {
        let runner = &task_runner;
        // If the runner stops first, the job stays unfinished for its next start.
        let Some(rescued) = rescue(runner, &task_job, None).await else { return };
        let unsaved = interrupted(runner, task_job.record(), edge::crashed_session(&rescued)).await;
        save_and_publish(runner, &task_job, unsaved, None).await;
    });
    job
}

async fn interrupted(runner: &Runner, mut job: Job, error: ApiError) -> UnsavedOutcome {
    // The runner may have died after writing a result's file and before recording it.
    runner.artifacts.discard_result(&job.id).await;

    let stored = runner.artifacts.stored_ids(&job.id).await;
    // The record may have been stored before the patch was, or before the patch was deleted again.
    if job.push_of.is_none() {
        let note = PatchNote::read(&runner.artifacts, &job.id).await.ok().flatten();
        job.patch_sha256 = note.filter(|_| stored.patch.is_some()).map(|note| note.sha256);
    }
    let output_bytes = None;
    UnsavedOutcome::new(runner, job, stored, Err(error), output_bytes).await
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
