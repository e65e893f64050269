//! Records how a job ended, and then tells its callers.
//!
//! The outcome goes to the audit log first and to the job's record second, so a crash in between
//! repeats an audit entry and never loses one. The outcome is stored as the JSON that callers get,
//! and `edge` has already masked it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ApiError, Egress, ErrorCode, Job, JobState, PhaseTimes};
use sandstep_state::with_job_details;

use crate::edge::{Answer, AuditFacts};
use crate::job_spans;
use crate::jobs::{LiveJob, QueueEntry};
use crate::metrics::api_name;
use crate::runner::Runner;
use crate::store::{ArtifactIds, Outcome, Record, StoreError, is_retryable_result, job_event};

/// The pause between attempts to store an outcome that the disk has refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How a job ended, in the API's terms.
pub type WireOutcome = Result<Answer, ApiError>;

/// Stores the outcome, then tells the callers.
///
/// If the disk refuses the outcome, the callers are told anyway, since a commit may have been
/// pushed. The job then stays in memory, and this goes on trying until the runner stops.
pub async fn finish_job(runner: &Runner, job: &LiveJob, outcome: WireOutcome, entry: QueueEntry) {
    let output_bytes = Some(job.feed().output_bytes());
    let stored = job.artifact_ids();
    let unsaved = UnsavedOutcome::new(runner, job.record(), stored, outcome, output_bytes).await;
    save_and_publish(runner, job, unsaved, Some(entry)).await;
}

/// A job that an earlier process of the runner began has no `entry` in the queue.
pub async fn save_and_publish(
    runner: &Runner,
    job: &LiveJob,
    mut unsaved: UnsavedOutcome,
    entry: Option<QueueEntry>,
) {
    // The result has left memory, so another job may load a large one.
    job.release_result_permit();

    if let Some(event) = &mut unsaved.audit_event {
        let changed = job.changed_paths();
        event.files_changed = changed.listed;
        event.files_changed_count = Some(changed.count).filter(|count| *count > 0);
    }
    let record = unsaved.record.clone();
    let error_code = unsaved.audit_event.as_ref().and_then(|event| event.code);
    let egress = unsaved.audit_event.as_ref().and_then(|event| event.egress.as_ref());
    let times = job.phase_times();
    runner.metrics.count_job(&record.job, error_code, &times, egress);
    if let Some(exporter) = &runner.traces {
        // The times of the phases before a crash are lost.
        let times = if entry.is_some() { times } else { PhaseTimes::default() };
        exporter.export(job_spans::of_job(&record.job, error_code, &times));
    }
    let code = error_code.map(api_name);
    tracing::info!(state = api_name(record.job.state), code, "ended");

    if let Err(error) = unsaved.save(runner).await {
        tracing::error!(%error, "the job's outcome is not recorded yet");
        job.end(record.clone());
        while !runner.jobs.queue.is_closed() && unsaved.save(runner).await.is_err() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
    runner.jobs.remove(&record.job.id);
    // The job leaves the queue before it is answered, or its caller's next request could find the
    // queue still full.
    drop(entry);
    job.end(record);
}

/// A job's final record and audit entry, ready to be written.
pub struct UnsavedOutcome {
    record: Arc<Record>,
    /// `None` once it is in the audit log.
    audit_event: Option<Event>,
}

impl UnsavedOutcome {
    /// Completes the record of `job`. `output_bytes` is how much the step printed, if that is known.
    pub async fn new(
        runner: &Runner,
        mut job: Job,
        stored: ArtifactIds,
        outcome: WireOutcome,
        output_bytes: Option<u64>,
    ) -> Self {
        let artifacts = &runner.artifacts;
        job.phase = None;
        job.finished_at = Some(Timestamp::now());
        job.state = match &outcome {
            Ok(answer) if answer.passed => JobState::Passed,
            Err(error) if error.code == ErrorCode::Cancelled => JobState::Cancelled,
            _ => JobState::Failed,
        };
        job.artifact_id = stored.log;
        job.patch_artifact_id = stored.patch;

        let audit_event;
        let retryable;
        let stored_outcome;
        match outcome {
            Ok(answer) => {
                audit_event = ended_event(&job, answer.facts, None);
                retryable = is_retryable_result(job.kind, &answer.body);
                stored_outcome = Outcome::from_result(&job.id, answer.body, artifacts).await;
            }
            Err(error) => {
                audit_event = ended_event(&job, AuditFacts::of_error(&error), Some(error.code));
                retryable = error.retryable;
                let error = with_job_details(&job, error);
                stored_outcome = Outcome::from_error(&error, artifacts.spool()).await;
            }
        }
        let record = Record { job, outcome: Some(stored_outcome), retryable, output_bytes };
        Self { record: Arc::new(record), audit_event: Some(audit_event) }
    }

    /// Writes the audit entry and then the record. After an error it can be called again, and does
    /// not repeat the audit entry.
    pub async fn save(&mut self, runner: &Runner) -> Result<(), StoreError> {
        if let Some(event) = &self.audit_event {
            runner.audit.record(event.clone()).await?;
            self.audit_event = None;
        }
        runner.records.finish(self.record.clone()).await
    }
}

/// The audit log's entry for the end of `job`.
fn ended_event(job: &Job, facts: AuditFacts, error_code: Option<ErrorCode>) -> Event {
    let used_network = facts.egress != Egress::default();
    Event {
        state: Some(job.state),
        code: error_code,
        egress: used_network.then_some(facts.egress),
        exit_code: facts.exit_code,
        commit: job.committed_sha.clone(),
        pull_request: facts.pull_request,
        reason: facts.reason,
        ..job_event(Kind::Ended, job.clone())
    }
}
