//! The Temporal activities that a run has under way: one for each step that is doing work.

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sandstep_interpreter::Call;
use sandstep_workflow::Thrown;
use temporalio_common::RetryPolicy;
use temporalio_common::data_converters::RawValue;
use temporalio_common::error::TimeoutType;
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, WorkflowCancellationToken,
    WorkflowContext,
};

use super::Sandstep;
use super::patch_homes::PatchHome;
use crate::activities::{Activities, NodeResult};
use crate::payload;

/// A tenth of what a server allows, which also bounds what a history gains while they are awaited.
const MAX_ACTIVITIES: usize = 200;
/// All of them may be scheduled in one message with the update that led to them, and a server takes
/// 4 MiB.
const MAX_ARGUMENT_BYTES: usize = payload::MAX_BYTES;
/// Only the loss of a worker or a runner uses up a try. The limit stops a step that causes that loss.
const MAX_TRIES: u32 = 20;
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// Temporal requires a timeout for each try. The runner enforces the step's real timeout.
const TRY_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

struct Activity<'a> {
    answer: LocalBoxFuture<'a, Result<RawValue, ActivityExecutionError>>,
    stop: WorkflowCancellationToken,
    bytes: usize,
    /// For a step that only one machine can do, its failure if that machine does not take it.
    if_unclaimed: Option<Thrown>,
}

/// Kept by step, and polled in that order, so that a replay sees outcomes as the first run did.
#[derive(Default)]
pub struct RunningActivities<'a>(BTreeMap<u64, Activity<'a>>);

impl<'a> RunningActivities<'a> {
    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// How large the next activity's argument may be, if there may be one.
    pub fn room(&self) -> Option<usize> {
        let used: usize = self.0.values().map(|activity| activity.bytes).sum();
        (self.0.len() < MAX_ACTIVITIES).then_some(MAX_ARGUMENT_BYTES - used)
    }

    /// With a `home`, only that runner's workers get the step, and it waits that long for one.
    pub fn start(
        &mut self,
        ctx: &'a WorkflowContext<Sandstep>,
        call: &Call,
        argument: RawValue,
        worker_timeout: Duration,
        home: Option<(PatchHome, Duration)>,
    ) {
        // Not the workflow's own token: the machine says what a cancel stops.
        let stop = WorkflowCancellationToken::new();
        let visit = &call.task.visit;
        let retries =
            RetryPolicy::builder().maximum_interval(MAX_RETRY_PAUSE).maximum_attempts(MAX_TRIES);
        let options = ActivityOptions::with_start_to_close_timeout(TRY_TIMEOUT)
            .activity_id(visit.number.to_string())
            .summary(visit.node.clone())
            .maybe_task_queue(home.as_ref().map(|(home, _)| home.queue.clone()))
            .maybe_schedule_to_start_timeout(home.as_ref().map(|(_, wait)| *wait))
            .heartbeat_timeout(worker_timeout)
            .retry_policy(retries.build())
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
            .cancellation_token(stop.clone());
        let bytes = payload::size(&argument);
        let answer = ctx.execute_activity(Activities::node, argument, options.build());
        let if_unclaimed = home.map(|(home, wait)| home.unreachable(wait));
        let activity = Activity { answer: answer.boxed_local(), stop, bytes, if_unclaimed };
        self.0.insert(visit.number, activity);
    }

    pub fn stop(&self, step: u64) {
        if let Some(activity) = self.0.get(&step) {
            activity.stop.cancel();
        }
    }

    /// A step whose activity is over, what came of it, and how large that was.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<(u64, NodeResult, usize)> {
        let over =
            self.0.iter_mut().find_map(|(step, activity)| match activity.answer.poll_unpin(cx) {
                Poll::Ready(answer) => Some((*step, answer)),
                Poll::Pending => None,
            });
        let Some((step, answer)) = over else { return Poll::Pending };
        let if_unclaimed = self.0.remove(&step).and_then(|activity| activity.if_unclaimed);
        let bytes = answer.as_ref().map_or(0, payload::size);
        let result = match answer {
            Ok(value) => payload::read(&value.payloads).unwrap_or_else(|error| {
                NodeResult::thrown(format!("its output cannot be kept: {error}"))
            }),
            Err(ActivityExecutionError::Cancelled(_)) => NodeResult::thrown("it was cancelled"),
            Err(error)
                if was_not_taken(&error)
                    && let Some(thrown) = if_unclaimed =>
            {
                NodeResult::unanswered(thrown)
            }
            // The step itself has not failed, so this is not left to `onFail`.
            Err(error) => NodeResult::thrown(match error.cause() {
                Some(cause) => format!("it has no outcome: {}", cause.failure().message),
                None => format!("it has no outcome: {error}"),
            }),
        };
        Poll::Ready((step, result, bytes))
    }
}

fn was_not_taken(error: &ActivityExecutionError) -> bool {
    error.as_timeout().is_some_and(|timeout| timeout.timeout_type() == TimeoutType::ScheduleToStart)
}
