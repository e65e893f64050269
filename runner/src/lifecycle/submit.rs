//! Starts a job for an admitted request, or finds the job that its idempotency key has started.
//!
//! A key belongs to a team, and admission has checked that the caller may act for that team. A
//! repeat under a key joins the job while it runs, and later gets its recorded outcome. Only when
//! that outcome is retryable does the repeat become a new job.

use std::sync::Arc;

use sandstep_policy::ImageRefusal;
use sandstep_protocol::Job;
use tokio::sync::oneshot;

use super::run::run_to_completion;
use super::task::{PendingStep, Task};
use crate::admit::{Admission, AdmittedCommit, PushAdmission, WaitingStep};
use crate::jobs::{
    BodyPermit, JobHandle, JobPanicked, LiveJob, MAX_UNSPOOLED_REQUEST_BYTES, Place, QueueEntry,
    QueueError, Replay, Role, SubmitError, Turn,
};
use crate::runner::Runner;
use crate::session::Session;
use crate::store::{IdempotencyKey, StoreError};

/// What a caller asks for in its headers.
pub struct CallerOptions {
    pub key: Option<IdempotencyKey>,
    /// Whether the caller wants the job's events as they happen, and not only its outcome.
    pub wants_stream: bool,
    /// Whether the job goes on if the caller hangs up. It does if a repeat can learn its outcome.
    pub outlives_caller: bool,
}

/// An admitted request that has the memory which it needs to wait in the queue.
pub struct Submission {
    record: Job,
    pending: PendingStep,
    options: CallerOptions,
}

impl Submission {
    /// Moves the bulk of a large request to the spool, and reserves memory for the rest.
    pub async fn new(
        runner: &Runner,
        admission: Admission,
        options: CallerOptions,
        mut body_permit: BodyPermit,
    ) -> Result<Self, SubmitError> {
        let is_small = body_permit.body_bytes() <= MAX_UNSPOOLED_REQUEST_BYTES;
        let step = match admission.step {
            Ok(step) if is_small => Ok(WaitingStep::in_memory(step)),
            Ok(step) => Ok(WaitingStep::spooled(step, runner.artifacts.spool()).await?),
            Err(refusal) => Err(refusal),
        };
        let memory_bytes = match &step {
            _ if is_small => body_permit.body_bytes(),
            Ok(step) => step.text_bytes(),
            // A job whose image is refused ends without waiting.
            Err(_) => 0,
        };
        runner.jobs.queue.reserve_memory(&mut body_permit, memory_bytes)?;
        let task = step.map(|step| Task::Step(Box::new(step)));
        let pending = PendingStep { task, key: options.key.clone(), body_permit };
        Ok(Self { record: admission.record, pending, options })
    }

    /// Every push is a job of its own, under the policy of its moment. It needs no idempotency key,
    /// since a repeat finds the commit.
    pub fn of_push(
        runner: &Runner,
        admission: PushAdmission,
        wants_stream: bool,
        body_permit: BodyPermit,
    ) -> Result<Self, SubmitError> {
        let task = admission.push.map(|push| Task::Push(Box::new(push)));
        let options = CallerOptions { key: None, wants_stream, outlives_caller: true };
        Self::of_small_task(runner, admission.record, task, options, body_permit)
    }

    pub fn of_commit(
        runner: &Runner,
        session: Arc<Session>,
        (commit, record): (AdmittedCommit, Job),
        options: CallerOptions,
        body_permit: BodyPermit,
    ) -> Result<Self, SubmitError> {
        let task = Ok(Task::Commit(session, Box::new(commit)));
        Self::of_small_task(runner, record, task, options, body_permit)
    }

    /// Notes the `traceparent` of the request, in place of any that an earlier job had.
    pub fn in_trace(mut self, traceparent: Option<String>) -> Self {
        self.record.traceparent = traceparent;
        self
    }

    fn of_small_task(
        runner: &Runner,
        record: Job,
        task: Result<Task, ImageRefusal>,
        options: CallerOptions,
        mut body_permit: BodyPermit,
    ) -> Result<Self, SubmitError> {
        let body_bytes = body_permit.body_bytes();
        runner.jobs.queue.reserve_memory(&mut body_permit, body_bytes)?;
        Ok(Self { record, pending: PendingStep { task, key: None, body_permit }, options })
    }
}

/// What became of a submission.
enum Accepted {
    /// It has a new job, which it must now run.
    New { job: Arc<LiveJob>, entry: QueueEntry, turn: Option<Turn>, handle: JobHandle },
    /// An earlier request with the same key has the job.
    Repeat(JobHandle),
}

/// Starts a job, or finds the one that already has the key, and returns without waiting for it.
pub async fn submit(
    runner: &Arc<Runner>,
    submission: Submission,
) -> Result<JobHandle, SubmitError> {
    let (send_handle, handle) = oneshot::channel();
    let Submission { record, pending, options } = submission;
    let task_runner = runner.clone();
    // Even the recording happens in the job's task, for which a stopping runner waits. So there is
    // never a recorded job that nothing runs.
    runner.jobs.spawn(async move {
        // A send fails only if nobody waits for it any more. The handle is then dropped, which
        // cancels a job that has no key.
        match accept(&task_runner, record, pending.task.as_ref().ok(), &options).await {
            Ok(Accepted::New { job, entry, turn, handle }) => {
                let _ = send_handle.send(Ok(handle));
                run_to_completion(&task_runner, &job, pending, entry, turn).await;
            }
            Ok(Accepted::Repeat(handle)) => drop(send_handle.send(Ok(handle))),
            Err(error) => drop(send_handle.send(Err(error))),
        }
    });
    handle.await.map_err(|_task_is_gone| JobPanicked)?
}

async fn accept(
    runner: &Runner,
    record: Job,
    task: Option<&Task>,
    options: &CallerOptions,
) -> Result<Accepted, SubmitError> {
    let Some(key) = &options.key else { return create_job(runner, record, task, options).await };
    // The lock is held until the new job is recorded, so that one key starts one job.
    let _key_lock = runner.jobs.key_locks.lock(&record.team, &key.name).await;
    match join_earlier_job(runner, &record.team, key, options).await? {
        Some(handle) => Ok(Accepted::Repeat(handle)),
        None => create_job(runner, record, task, options).await,
    }
}

async fn create_job(
    runner: &Runner,
    record: Job,
    task: Option<&Task>,
    options: &CallerOptions,
) -> Result<Accepted, SubmitError> {
    let entry = join_queue(runner, &record)?;
    // A job whose image is refused has no task, and ends without waiting.
    let (place, turn) = task.map(|task| take_place(runner, task, &record)).transpose()?.unzip();
    let backend = Some(runner.sandboxes.backend_kind().to_string());
    let idempotency_key = options.key.as_ref().map(|key| key.name.clone());
    let job = runner.jobs.create(Job { backend, idempotency_key, ..record });
    runner.records.add(job.record(), options.key.clone()).await?;
    job.set_place(place);
    runner.jobs.insert(job.clone());
    let handle = live_handle(job.clone(), Role::Submitter, options);
    Ok(Accepted::New { job, entry, turn, handle })
}

fn take_place(runner: &Runner, task: &Task, record: &Job) -> Result<(Place, Turn), QueueError> {
    let share = runner.policy().team(&record.team).map(|team| team.share());
    runner.jobs.queue.take_place(task.demand(record), share.unwrap_or_default())
}

fn join_queue(runner: &Runner, record: &Job) -> Result<QueueEntry, QueueError> {
    if !record.session {
        return runner.jobs.queue.join();
    }
    let policy = runner.policy();
    let team = policy.connection(&record.connection).map(|(_connection, team)| team);
    let limit = team.map_or(0, |team| team.sessions().max_open);
    runner.jobs.queue.join_as_session(&record.team, limit)
}

/// A handle on the team's latest job with this key, unless the request should be a new job.
async fn join_earlier_job(
    runner: &Runner,
    team: &str,
    key: &IdempotencyKey,
    options: &CallerOptions,
) -> Result<Option<JobHandle>, SubmitError> {
    let Some(earlier) = runner.records.latest_with_key(team, &key.name).await? else {
        return Ok(None);
    };
    let job_id = earlier.id;
    if earlier.request_hash != key.request_hash {
        return Err(SubmitError::KeyReused { job_id });
    }
    if let Some(job) = runner.jobs.get(&job_id) {
        return Ok(Some(live_handle(job, Role::Joiner, options)));
    }
    Ok(recorded_handle(runner, job_id, options).await?)
}

fn live_handle(job: Arc<LiveJob>, role: Role, options: &CallerOptions) -> JobHandle {
    let follow_as = options.wants_stream.then_some(role);
    let cancel_on_drop = !options.outlives_caller;
    JobHandle::live(job, follow_as, cancel_on_drop)
}

/// A handle on a job that has ended, if its outcome is final.
async fn recorded_handle(
    runner: &Runner,
    job_id: String,
    options: &CallerOptions,
) -> Result<Option<JobHandle>, StoreError> {
    let record = match runner.records.find_for_repeated_request(&job_id).await {
        Ok(Some(record)) => record,
        Ok(None) => return Ok(None),
        // Running the step again is safe. A commit names its key, so the key still lands at most
        // one commit, just as on a runner that has no record of it.
        Err(error @ StoreError::Damaged { .. }) => {
            tracing::warn!(%error, "a repeated request becomes a new job");
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    if record.outcome.is_none() || record.retryable {
        return Ok(None);
    }
    let mut replay = None;
    if options.wants_stream {
        replay = Some(Replay::open(&record, &runner.artifacts, None).await);
    }
    Ok(Some(JobHandle::Recorded { job_id, outcome: record.outcome, replay }))
}
