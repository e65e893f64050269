//! Recording how a job ended, in the audit log and in its record.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ApiError, Egress, ErrorCode, Job, JobQuery, JobState};

use super::live::interrupted;
use super::{LiveJob, lock};
use crate::peer::Scope;
use crate::runner::Runner;
use crate::step::{Answer, Facts};
use crate::store::{StoreError, event_of};

const RETRY: Duration = Duration::from_secs(1);

/// An outcome on its way to the disk.
struct Closing {
    brief: Job,
    whole: Arc<Job>,
    /// `None` once it is in the audit log.
    event: Option<Event>,
}

impl Runner {
    /// Records the outcome, then tells the callers. If the disk refuses it they are told anyway,
    /// since a commit may have been pushed, and this goes on trying.
    pub(super) async fn close(
        &self,
        job: &LiveJob,
        outcome: Result<Answer, ApiError>,
        done: impl Sized,
    ) {
        let mut closing = self.closing(job.record(), outcome);
        let whole = closing.whole.clone();
        let egress = closing.event.as_ref().and_then(|event| event.egress.as_ref());
        self.metrics.count_job(&whole, &job.times(), egress);
        let code = whole.error.as_ref().map(|error| crate::metrics::name(error.code));
        tracing::info!(state = crate::metrics::name(whole.state), code, "ended");

        if let Err(error) = self.store(&mut closing).await {
            tracing::error!(%error, "the job's outcome is not recorded yet");
            job.end(whole.clone());
            while !self.jobs.queue.is_closed() && self.store(&mut closing).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        }
        lock(&self.jobs.live).remove(&whole.id);
        // Before the answer, or the caller's next request could find the queue still full.
        drop(done);
        job.end(whole);
    }

    /// Only for start-up: ends the jobs that the last process never did.
    pub async fn close_interrupted_jobs(&self) -> Result<(), StoreError> {
        let open = JobQuery { state: Some(JobState::Queued), ..JobQuery::default() };
        for record in self.records.list(open, Scope::AllBut(Vec::new()), u32::MAX as usize).await? {
            self.store(&mut self.closing(record, Err(interrupted()))).await?;
        }
        Ok(())
    }

    fn closing(&self, mut brief: Job, outcome: Result<Answer, ApiError>) -> Closing {
        brief.phase = None;
        brief.finished_at = Some(Timestamp::now());
        brief.state = match &outcome {
            Ok(answer) if answer.passed => JobState::Passed,
            Err(error) if error.code == ErrorCode::Cancelled => JobState::Cancelled,
            _ => JobState::Failed,
        };
        (brief.artifact_id, brief.patch_artifact_id) = self.artifacts.of(&brief.id);
        let mut whole = brief.clone();
        let Facts { exit_code, commit, reason, egress } = match outcome {
            Ok(answer) => {
                whole.result = Some(answer.body);
                answer.facts
            }
            Err(mut error) => {
                let facts = Facts::of(&error);
                if let Some(patch) = &brief.patch_artifact_id {
                    error.message += &format!("; the step's changes are stored as {patch}");
                }
                let (job_id, artifact_id) = (Some(brief.id.clone()), brief.artifact_id.clone());
                whole.error = Some(ApiError { job_id, artifact_id, ..error });
                facts
            }
        };
        let event = Event {
            state: Some(brief.state),
            code: whole.error.as_ref().map(|error| error.code),
            egress: Some(egress).filter(|egress| *egress != Egress::default()),
            exit_code,
            commit,
            reason,
            ..event_of(Kind::Ended, brief.clone())
        };
        Closing { brief, whole: Arc::new(whole), event: Some(event) }
    }

    /// The audit log comes first: a crash in between then repeats an entry, and loses none.
    async fn store(&self, closing: &mut Closing) -> Result<(), StoreError> {
        if let Some(event) = &closing.event {
            self.audit.record(event.clone()).await?;
            closing.event = None;
        }
        let sizes = self.artifacts.sizes(&closing.brief.id);
        self.records.finish(closing.brief.clone(), closing.whole.clone(), sizes).await
    }
}
