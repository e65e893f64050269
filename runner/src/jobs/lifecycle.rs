//! Starting a job, or finding the one that a key has started.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use sandstep_protocol::{ApiError, ErrorCode, Job, ShellOutput};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::queue::Place;
use super::{BodyPermit, Follower, LiveJob, lock};
use crate::admit::Admitted;
use crate::runner::Runner;
use crate::step::{self, Task};
use crate::store::Key;

pub struct Submission {
    pub step: Admitted,
    pub key: Option<Key>,
    /// The caller wants live output.
    pub follow: bool,
    pub body: BodyPermit,
}

/// A caller's claim on an outcome.
pub enum Ticket {
    Recorded(Arc<Job>),
    Live {
        job: Arc<LiveJob>,
        follower: Option<Follower>,
        /// Without a key nobody can ask for the outcome again, so dropping the ticket cancels.
        cancel_on_drop: bool,
    },
}

impl Ticket {
    pub fn job_id(&self) -> String {
        match self {
            Self::Recorded(job) => job.id.clone(),
            Self::Live { job, .. } => job.id.to_string(),
        }
    }

    pub fn follower(&mut self) -> Option<&mut Follower> {
        match self {
            Self::Recorded(_) => None,
            Self::Live { follower, .. } => follower.as_mut(),
        }
    }

    pub async fn ended(&self) -> Arc<Job> {
        match self {
            Self::Recorded(job) => job.clone(),
            Self::Live { job, .. } => job.ended().await,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Self::Live { job, cancel_on_drop: true, .. } = self {
            job.cancel("the caller hung up, or read nothing for 30 s, and the job has no key");
        }
    }
}

impl Runner {
    /// Starts a job, or finds the one that already has the key.
    pub async fn submit(self: Arc<Self>, submission: Submission) -> Result<Ticket, ApiError> {
        let (reply, ticket) = oneshot::channel();
        self.jobs.tasks.clone().spawn(async move {
            let (ticket, place) = match self.accept(&submission).await {
                Ok(accepted) => accepted,
                Err(refusal) => return drop(reply.send(Err(refusal))),
            };
            let job = self.jobs.get(&ticket.job_id());
            drop(reply.send(Ok(ticket)));
            if let Some((job, place)) = job.zip(place) {
                let span =
                    tracing::info_span!("job", id = %job.id, team = submission.step.team.name());
                self.see_through(&job, &submission, place).instrument(span).await;
            }
            drop(submission.body);
        });
        ticket.await.unwrap_or_else(|_| Err(fault()))
    }

    /// The place is there when the job is a new one, for this submission to run.
    async fn accept(&self, submission: &Submission) -> Result<(Ticket, Option<Place>), ApiError> {
        let Submission { step, key, follow, .. } = submission;
        let live = |job: Arc<LiveJob>| Ticket::Live {
            follower: follow.then(|| job.follow()),
            cancel_on_drop: key.is_none(),
            job,
        };
        let mut _one_job_per_key = None;
        if let Some(key) = key {
            _one_job_per_key = Some(self.jobs.keys.lock().await);
            if let Some(id) = self.earlier_job(step.team.name(), key).await? {
                if let Some(job) = self.jobs.get(&id) {
                    return Ok((live(job), None));
                }
                if let Some(job) = self.records.whole(&id).await?.filter(is_final) {
                    return Ok((Ticket::Recorded(Arc::new(job)), None));
                }
            }
        }
        let place = self.jobs.queue.join()?;
        let job = Arc::new(LiveJob::new(step, &self.jobs.interrupted));
        self.records.add(job.record(), key.clone()).await?;
        lock(&self.jobs.live).insert(job.id.to_string(), job.clone());
        Ok((live(job), Some(place)))
    }

    async fn earlier_job(&self, team: &str, key: &Key) -> Result<Option<String>, ApiError> {
        match self.records.by_key(team, &key.name).await? {
            Some((id, hash)) if hash != key.request_hash => {
                let message = format!(
                    "the Idempotency-Key was used for job {id}, with another request; use a new key"
                );
                Err(ApiError::new(ErrorCode::IdempotencyConflict, message))
            }
            found => Ok(found.map(|(id, _)| id)),
        }
    }

    async fn see_through(&self, job: &LiveJob, submission: &Submission, place: Place) {
        let Submission { step, key, .. } = submission;
        let run = async {
            let image = match &step.image {
                Ok(image) => image,
                Err(refusal) => return step::refused(job, step, refusal),
            };
            let _slot = job.unless_stopped(self.jobs.queue.turn(&place, step.memory)).await??;
            step::run(Task { runner: self, job, step, image, key: key.as_ref() }).await
        };
        // Callers wait for the record, so even a bug must end in one.
        let outcome = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(fault()));
        self.close(job, outcome, place).await;
    }
}

/// Whether a repeat of the request gets this outcome, and not another try.
fn is_final(job: &Job) -> bool {
    match (&job.result, &job.error) {
        (Some(result), _) => !result.read().is_ok_and(|output: ShellOutput| output.retryable),
        (None, error) => error.as_ref().is_some_and(|error| !error.retryable),
    }
}

fn fault() -> ApiError {
    ApiError::new(
        ErrorCode::Internal,
        "a fault in the runner ended the job; its log has the details",
    )
}
