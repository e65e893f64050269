//! The workflow's main loop: it carries out the state machine's commands as activities and a timer,
//! and feeds their outcomes back to the machine as events.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sandstep_workflow::Status;
use sandstep_workflow_cli::RunReport;
use sandstep_workflow_cli::terminal::shortened;
use temporalio_common::RetryPolicy;
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, ApplicationFailure, ContinueAsNewOptions,
    TimerOptions, WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowResult,
    WorkflowTermination,
};

use super::notices::Notices;
use super::run::Run;
use super::running_activities::RunningActivities;
use super::{Sandstep, millis};
use crate::activities::Activities;
use crate::payload;

/// A server ends a workflow at 51,200 events or 50 MiB, with no message that a user could act on. So
/// a run moves to a new history, or fails, before it gets there.
const MAX_HISTORY_EVENTS: u32 = 40_000;
const MAX_HISTORY_BYTES: usize = 40_000_000;
/// If a run was too large to carry to a new history, it tries again after this many events.
const CARRY_RETRY_EVENTS: u32 = 2_000;
const MESSAGE_WIDTH: usize = 1_000;
/// Marks the history of a run that was refused for a misspelt guard.
const GUARD_PATCH: &str = "refuse-misspelt-guard";
/// For one try at confirming a retry, which may have a worker replay the failed run.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(60);
const CONFIRM_TRIES: u32 = 4;

type Context = WorkflowContext<Sandstep>;

pub async fn drive(ctx: &Context) -> WorkflowResult<RawValue> {
    let mut driver = Driver {
        ctx,
        running_activities: RunningActivities::default(),
        notices: Notices::default(),
        timer: None,
        next_carry_attempt: 0,
    };
    // A history of release 0.1.0 lacks the marker, so its run replays and goes on.
    if let Some(error) = driver.with_run(|run, _| run.misspelt_guard.take())?
        && ctx.patched(GUARD_PATCH)
    {
        ctx.state_mut(|workflow| workflow.run = Err(error.to_string()));
    }
    driver.confirm_retry().await?;
    let mut cancel = pin!(ctx.cancelled());
    loop {
        let run_report = driver.with_run(|run, _| run.run_report())?;
        if run_report.status.is_final() {
            return conclude(&run_report);
        }
        let seen = driver.with_run(|run, _| run.events)?;
        // A cancel does not follow a run into a new history, so it is looked for first.
        if poll_fn(|cx| Poll::Ready(cancel.poll_unpin(cx).is_ready())).await {
            driver.with_run(Run::cancel)?;
            continue;
        }
        if driver.execute_commands()? == Progress::Again {
            continue;
        }
        let has_new_event =
            |workflow: &Sandstep| workflow.run.as_ref().is_ok_and(|run| run.events != seen);
        let detached = WaitConditionOptions::builder()
            .cancellation_token(WorkflowCancellationToken::new())
            .build();
        let mut message = pin!(ctx.wait_condition_with_options(has_new_event, detached));
        poll_fn(|cx| {
            if message.poll_unpin(cx).is_ready() {
                Poll::Ready(Ok(()))
            } else if cancel.poll_unpin(cx).is_ready() {
                Poll::Ready(driver.with_run(Run::cancel))
            } else {
                driver.poll(cx)
            }
        })
        .await?;
    }
}

#[derive(PartialEq)]
enum Progress {
    /// The run has changed, and may have ended.
    Again,
    /// There is nothing to do until the next event.
    Idle,
}

/// One timer, for the deadline that is due first.
struct Timer<'a> {
    at: i64,
    fired: LocalBoxFuture<'a, ()>,
    stop: WorkflowCancellationToken,
}

struct Driver<'a> {
    ctx: &'a Context,
    running_activities: RunningActivities<'a>,
    notices: Notices<'a>,
    timer: Option<Timer<'a>>,
    /// The length of history below which the run does not try to continue as new.
    next_carry_attempt: u32,
}

impl Driver<'_> {
    /// Gives `work` the run and the time. A run that could not begin fails the workflow here.
    fn with_run<T>(&self, work: impl FnOnce(&mut Run, i64) -> T) -> WorkflowResult<T> {
        let now = millis(self.ctx.workflow_time());
        self.ctx.state_mut(|workflow| match &mut workflow.run {
            Ok(run) => Ok(work(run, now)),
            Err(why) => Err(failure("INVALID_RUN", why, None)),
        })
    }

    /// If this workflow is a retry, fails it unless a worker confirms its argument.
    async fn confirm_retry(&self) -> WorkflowResult<()> {
        let Some(claim) = self.with_run(|run, _| run.unconfirmed.clone())? else { return Ok(()) };
        let invalid = |why: &str| failure("INVALID_RUN", why, None);
        let claim = payload::write(&claim).map_err(|error| invalid(&error.to_string()))?;
        let options = ActivityOptions::with_start_to_close_timeout(CONFIRM_TIMEOUT)
            .activity_id("retry".to_owned())
            .retry_policy(RetryPolicy::builder().maximum_attempts(CONFIRM_TRIES).build());
        match self.ctx.execute_activity(Activities::confirm_retry, claim, options.build()).await {
            Ok(_) => self.with_run(|run, _| run.unconfirmed = None),
            Err(ActivityExecutionError::Cancelled(_)) => {
                let RunReport { id, is_flow, .. } = self.with_run(|run, _| run.run_report())?;
                conclude(&RunReport::new(&id, Status::Cancelled, is_flow)).map(drop)
            }
            Err(error) => {
                let cause = error.cause().map(|cause| cause.failure().message.clone());
                let why =
                    format!("the retry is not confirmed: {}", cause.unwrap_or(error.to_string()));
                self.with_run(|run, _| run.failure = Some(why.clone()))?;
                Err(invalid(&why))
            }
        }
    }

    fn execute_commands(&mut self) -> WorkflowResult<Progress> {
        let stops = self.with_run(|run, _| std::mem::take(&mut run.stops))?;
        for step in stops {
            self.running_activities.stop(step);
        }
        let events = self.with_run(|run, _| run.events)?;
        let bytes = self.with_run(|run, _| run.recorded_bytes)?;
        let timeout = self.with_run(|run, _| run.worker_timeout)?;
        let length = self.ctx.history_length();
        let is_last_chance = length >= MAX_HISTORY_EVENTS || bytes >= MAX_HISTORY_BYTES;
        let is_advised = self.ctx.continue_as_new_suggested() && length >= self.next_carry_attempt;
        if is_last_chance || (is_advised && events > 0) {
            // An activity cannot be carried, so none starts, and those under way are awaited.
            if self.running_activities.is_idle() {
                return self.continue_as_new(is_last_chance);
            }
        } else {
            while let Some(room) = self.running_activities.room()
                && let Some((call, argument)) =
                    self.with_run(|run, now| run.next_activity(room, now))?
            {
                let home = self.with_run(|run, _| Some((run.home_of(&call)?, run.machine_wait)))?;
                self.running_activities.start(self.ctx, &call, argument, timeout, home);
            }
        }
        if !is_last_chance {
            self.send_notices()?;
        }
        self.set_timer()?;
        Ok(if self.with_run(|run, _| run.events)? == events {
            Progress::Idle
        } else {
            Progress::Again
        })
    }

    /// Continues as new. A run that is too large for that keeps its history for as long as it can,
    /// since it may yet shrink or end.
    fn continue_as_new(&mut self, is_last_chance: bool) -> WorkflowResult<Progress> {
        match self.with_run(|run, _| run.carry())? {
            Ok(workflow_input) => {
                match self.ctx.continue_as_new(workflow_input, ContinueAsNewOptions::default())? {}
            }
            Err(error) if is_last_chance => self.with_run(|run, _| {
                run.failure = Some(format!("its history is full, and {error}"))
            })?,
            Err(error) => {
                self.next_carry_attempt = self.ctx.history_length() + CARRY_RETRY_EVENTS;
                self.with_run(|run, _| run.news.remark(&format!("for now, {error}")))?;
            }
        }
        Ok(Progress::Again)
    }

    fn send_notices(&mut self) -> WorkflowResult<()> {
        let unnotified = self.with_run(|run, _| run.unnotified.clone())?;
        self.notices.stop_unless(|step| unnotified.contains(&step));
        if unnotified.first().is_some_and(|step| !self.notices.are_on(self.ctx, *step)) {
            return self.with_run(|run, _| run.unnotified.clear());
        }
        for step in unnotified {
            if self.notices.can_start(step)
                && let Some(notice) = self.with_run(|run, _| run.notice(step))?
            {
                self.notices.start(self.ctx, step, notice);
            }
        }
        Ok(())
    }

    fn set_timer(&mut self) -> WorkflowResult<()> {
        let (due, now) = self.with_run(|run, now| (run.machine().next_timer(), now))?;
        let due = due.map(|(at, _)| at);
        if self.timer.as_ref().map(|timer| timer.at) != due {
            if let Some(timer) = self.timer.take() {
                timer.stop.cancel();
            }
            self.timer = due.map(|at| {
                let wait = Duration::from_millis((at - now).max(1).unsigned_abs());
                let stop = WorkflowCancellationToken::new();
                let options = TimerOptions::builder(wait).cancellation_token(stop.clone()).build();
                Timer { at, fired: self.ctx.timer(options).map(drop).boxed_local(), stop }
            });
        }
        Ok(())
    }

    /// Gives the run one outcome or deadline.
    fn poll(&mut self, cx: &mut std::task::Context) -> Poll<WorkflowResult<()>> {
        if let Poll::Ready((step, result, bytes)) = self.running_activities.poll(cx) {
            return Poll::Ready(self.with_run(|run, now| run.finished(step, result, bytes, now)));
        }
        if let Poll::Ready(step) = self.notices.poll(cx) {
            return Poll::Ready(self.with_run(|run, _| _ = run.unnotified.remove(&step)));
        }
        match self.timer.take_if(|timer| timer.fired.poll_unpin(cx).is_ready()) {
            Some(Timer { at, .. }) => {
                Poll::Ready(self.with_run(|run, now| run.expire(at.max(now))))
            }
            None => Poll::Pending,
        }
    }
}

/// Temporal's own status agrees with the run's. Each way of ending carries the same value.
fn conclude(run_report: &RunReport) -> WorkflowResult<RawValue> {
    let kind = run_report.status.to_string();
    let value =
        payload::write(run_report).map_err(|error| failure(&kind, &error.to_string(), None))?;
    match (run_report.status, &run_report.error) {
        (status, _) if status.is_success() || status == Status::Skipped => Ok(value),
        (Status::Cancelled, _) => Err(WorkflowTermination::cancelled_with_details(value)),
        (_, Some(error)) => Err(failure(&kind, &error.to_string(), Some(value))),
        (_, None) => Err(failure(&kind, &format!("the run ended as {kind}"), Some(value))),
    }
}

fn failure(kind: &str, message: &str, details: Option<RawValue>) -> WorkflowTermination {
    ApplicationFailure::builder(shortened(message, MESSAGE_WIDTH))
        .type_name(kind.to_owned())
        .non_retryable(true)
        .maybe_details(details)
        .build()
        .into()
}
