//! Takes a recorded job through the queue and its step, to an outcome.
//!
//! This is the only code that runs a step or a session. Whatever happens on the way, even a panic, the
//! job gets an outcome, because callers are waiting for one.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sandstep_policy::ImageRefusal;
use sandstep_protocol::{ApiError, JobKind};
use tracing::Instrument;

use super::finish::{WireOutcome, finish_job};
use super::revocation::stop_when_revoked;
use super::task::{PendingStep, Task};
use crate::admit::{AdmittedCommit, AdmittedPush, WaitingStep, Work};
use crate::delivery::push_stored_patch;
use crate::edge::{self, Answer};
use crate::jobs::{BodyPermit, JobPanicked, LiveJob, QueueEntry, Turn};
use crate::runner::Runner;
use crate::session::{self, Session};
use crate::step::{self, StepContext};
use crate::store::IdempotencyKey;

/// A step that is over sooner than this is stored only when it arrives and when it ends. Storing
/// its phases too would be a large part of its work, and nobody would have time to read them.
const FIRST_PROGRESS_DELAY: Duration = Duration::from_millis(10);

/// Runs the job, records its outcome and tells its callers.
pub async fn run_to_completion(
    runner: &Runner,
    job: &Arc<LiveJob>,
    pending: PendingStep,
    entry: QueueEntry,
    turn: Option<Turn>,
) {
    let team = job.with_record(|record| record.team.clone());
    let span = tracing::info_span!("job", id = %job.id, team);
    let run_and_finish = async {
        let grant = pending.task.as_ref().ok().map(Task::grant);
        let running = AssertUnwindSafe(wait_and_run(runner, job, pending, turn)).catch_unwind();
        let outcome = match stop_when_revoked(runner, job, grant, pin!(running)).await {
            Ok(outcome) => outcome.transpose(),
            Err(_panic) => Some(Err(JobPanicked.into())),
        };
        job.set_place(None);
        if let Some(outcome) = outcome {
            Box::pin(finish_job(runner, job, outcome, entry)).await;
        }
    };
    run_and_finish.instrument(span).await;
}

/// There is no answer for a session whose work is left to the runner's next start.
async fn wait_and_run(
    runner: &Runner,
    job: &Arc<LiveJob>,
    pending: PendingStep,
    turn: Option<Turn>,
) -> Result<Option<Answer>, ApiError> {
    let PendingStep { task, key, body_permit } = pending;
    let (task, turn) = match (task, turn) {
        (Ok(task), Some(turn)) => (task, turn),
        (Ok(_), None) => return Err(JobPanicked.into()),
        (Err(refusal), _) => return refuse_image(job, &refusal).map(Some),
    };
    let mut waiting = match task {
        Task::Step(waiting) => waiting,
        Task::Push(push) => {
            return Box::pin(wait_and_push(runner, job, &push, turn)).await.map(Some);
        }
        Task::Commit(session, commit) => {
            return Box::pin(wait_and_commit(runner, job, &session, &commit, turn)).await.map(Some);
        }
    };

    let mut turn = pin!(job.unless_told_to_stop(turn.wait()));
    match turn.as_mut().now_or_never() {
        Some(at_once) => at_once??,
        // Only a job that really has to wait pays for reading its secrets twice.
        None => {
            waiting.drop_secrets();
            turn.await??;
        }
    }

    // The later stages are boxed, so that a waiting job does not take the memory of a running one.
    if job.with_record(|record| record.session) {
        return Box::pin(run_session(runner, job, *waiting, body_permit)).await;
    }
    Box::pin(run_step(runner, job, *waiting, key.as_ref())).await.map(Some)
}

async fn run_session(
    runner: &Runner,
    job: &Arc<LiveJob>,
    waiting: WaitingStep,
    while_opening: BodyPermit,
) -> Result<Option<Answer>, ApiError> {
    let admitted = Arc::new(waiting.resume(runner.artifacts.spool()).await?);
    let (Some(work), Some(times)) = (admitted.work().as_session(), admitted.session_times()) else {
        return Err(JobPanicked.into());
    };
    match session::run(runner, job, &admitted, work, times, while_opening).await {
        Ok(run) => run.map(edge::session_answer).transpose(),
        Err(error) => {
            let context = StepContext { runner, job, step: &admitted, key: None };
            Err(edge::session_not_opened(context, &error))
        }
    }
}

async fn wait_and_commit(
    runner: &Runner,
    job: &LiveJob,
    session: &Session,
    commit: &AdmittedCommit,
    turn: Turn,
) -> WireOutcome {
    // The session must not count as idle while its commit waits.
    let _in_use = session.begin_use().map_err(|error| edge::session_error(session, error))?;
    job.unless_told_to_stop(turn.wait()).await??;
    let run = session::commit(runner, job, session, commit).await;
    edge::commit_answer(job, session, run.map_err(|error| edge::session_error(session, error))?)
}

async fn wait_and_push(
    runner: &Runner,
    job: &LiveJob,
    push: &AdmittedPush,
    turn: Turn,
) -> WireOutcome {
    job.unless_told_to_stop(turn.wait()).await??;
    edge::push_answer(job, push, push_stored_patch(runner, job, push).await)
}

async fn run_step(
    runner: &Runner,
    job: &LiveJob,
    waiting: WaitingStep,
    key: Option<&IdempotencyKey>,
) -> WireOutcome {
    let admitted = waiting.resume(runner.artifacts.spool()).await?;
    let context = StepContext { runner, job, step: &admitted, key };
    tokio::select! {
        outcome = Box::pin(run_and_answer(context)) => outcome,
        never = record_progress(runner, job) => match never {},
    }
}

async fn run_and_answer(context: StepContext<'_>) -> WireOutcome {
    match context.step.work() {
        Work::Shell(work) => {
            let outcome = step::run_shell(context, work).await;
            edge::shell_answer(context, outcome)
        }
        Work::Container(work) => {
            let outcome = step::run_container(context, work).await;
            edge::container_answer(context, outcome)
        }
        Work::Session(_) => Err(JobPanicked.into()),
    }
}

fn refuse_image(job: &LiveJob, refusal: &ImageRefusal) -> WireOutcome {
    if job.with_record(|record| record.kind == JobKind::Shell && !record.session) {
        return edge::shell_image_refused(job, refusal);
    }
    Err(edge::container_image_refused(refusal))
}

/// Stores the job's record each time that it enters a phase. The step does not wait for this.
async fn record_progress(runner: &Runner, job: &LiveJob) -> Infallible {
    tokio::time::sleep(FIRST_PROGRESS_DELAY).await;
    loop {
        job.phase_changed().await;
        if let Err(error) = runner.records.note_progress(job.record()).await {
            tracing::debug!(%error, "the job's progress is not recorded");
        }
    }
}
