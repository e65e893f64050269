//! Carries out a run's commands as activities and a timer, and feeds it what comes of them.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sandstep_workflow::Status;
use sandstep_workflow_cli::Standing;
use sandstep_workflow_cli::terminal::shortened;
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::{
    ApplicationFailure, ContinueAsNewOptions, TimerOptions, WaitConditionOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowResult, WorkflowTermination,
};

use super::crew::Crew;
use super::run::Run;
use super::{Sandstep, millis};
use crate::payload;

/// A server ends a run at 51,200 events or 50 MiB, and gives no cause of ours.
const LAST_EVENT: u32 = 40_000;
const LAST_BYTE: usize = 40_000_000;
/// The events after which a run that was too large to carry is measured again.
const SECOND_LOOK: u32 = 2_000;
const MESSAGE_WIDTH: usize = 1_000;

type Context = WorkflowContext<Sandstep>;

pub async fn drive(ctx: &Context) -> WorkflowResult<RawValue> {
    let mut driver = Driver { ctx, crew: Crew::default(), alarm: None, stay_until: 0 };
    let mut cancel = pin!(ctx.cancelled());
    loop {
        let standing = driver.change(|run, _| run.standing())?;
        if standing.status.is_final() {
            return conclude(&standing);
        }
        let seen = driver.change(|run, _| run.events)?;
        // A cancel does not follow a run into a new history, so it is looked for first.
        if poll_fn(|cx| Poll::Ready(cancel.poll_unpin(cx).is_ready())).await {
            driver.change(Run::cancel)?;
            continue;
        }
        if driver.act()? == Acted::Again {
            continue;
        }
        let stirred =
            |workflow: &Sandstep| workflow.run.as_ref().is_ok_and(|run| run.events != seen);
        let detached = WaitConditionOptions::builder()
            .cancellation_token(WorkflowCancellationToken::new())
            .build();
        let mut message = pin!(ctx.wait_condition_with_options(stirred, detached));
        poll_fn(|cx| {
            if message.poll_unpin(cx).is_ready() {
                Poll::Ready(Ok(()))
            } else if cancel.poll_unpin(cx).is_ready() {
                Poll::Ready(driver.change(Run::cancel))
            } else {
                driver.poll(cx)
            }
        })
        .await?;
    }
}

#[derive(PartialEq)]
enum Acted {
    /// The run has changed, and may have ended.
    Again,
    Done,
}

/// One timer, for the deadline that is due first.
struct Alarm<'a> {
    at: i64,
    ring: LocalBoxFuture<'a, ()>,
    stop: WorkflowCancellationToken,
}

struct Driver<'a> {
    ctx: &'a Context,
    crew: Crew<'a>,
    alarm: Option<Alarm<'a>>,
    /// The length of history below which the run does not try to leave it.
    stay_until: u32,
}

impl Driver<'_> {
    /// Gives `work` the run and the time. A run that could not begin fails the workflow here.
    fn change<T>(&self, work: impl FnOnce(&mut Run, i64) -> T) -> WorkflowResult<T> {
        let now = millis(self.ctx.workflow_time());
        self.ctx.state_mut(|workflow| match &mut workflow.run {
            Ok(run) => Ok(work(run, now)),
            Err(why) => Err(failure("INVALID_RUN", why, None)),
        })
    }

    fn act(&mut self) -> WorkflowResult<Acted> {
        let (stops, events, bytes, timeout) = self.change(|run, _| {
            (std::mem::take(&mut run.stops), run.events, run.recorded_bytes, run.worker_timeout)
        })?;
        stops.into_iter().for_each(|step| self.crew.stop(step));
        let length = self.ctx.history_length();
        let is_last_chance = length >= LAST_EVENT || bytes >= LAST_BYTE;
        let is_advised = self.ctx.continue_as_new_suggested() && length >= self.stay_until;
        if is_last_chance || (is_advised && events > 0) {
            // An activity cannot be carried, so none starts, and those under way are awaited.
            if self.crew.is_idle() {
                return self.leave(is_last_chance);
            }
        } else {
            while let Some(room) = self.crew.room()
                && let Some((call, argument)) = self.change(|run, now| run.assign(room, now))?
            {
                self.crew.start(self.ctx, &call, argument, timeout);
            }
        }
        self.set_alarm()?;
        Ok(if self.change(|run, _| run.events)? == events { Acted::Done } else { Acted::Again })
    }

    /// Continues as new. A run too large for that stays while it can, since it may yet shrink or end.
    fn leave(&mut self, is_last_chance: bool) -> WorkflowResult<Acted> {
        match self.change(|run, _| run.carry())? {
            Ok(order) => match self.ctx.continue_as_new(order, ContinueAsNewOptions::default())? {},
            Err(error) if is_last_chance => self
                .change(|run, _| run.failure = Some(format!("its history is full, and {error}")))?,
            Err(error) => {
                self.stay_until = self.ctx.history_length() + SECOND_LOOK;
                self.change(|run, _| run.news.remark(&format!("for now, {error}")))?;
            }
        }
        Ok(Acted::Again)
    }

    fn set_alarm(&mut self) -> WorkflowResult<()> {
        let (due, now) = self.change(|run, now| (run.machine().next_timer(), now))?;
        let due = due.map(|(at, _)| at);
        if self.alarm.as_ref().map(|alarm| alarm.at) != due {
            self.alarm.take().into_iter().for_each(|alarm| alarm.stop.cancel());
            self.alarm = due.map(|at| {
                let wait = Duration::from_millis((at - now).max(1).unsigned_abs());
                let stop = WorkflowCancellationToken::new();
                let options = TimerOptions::builder(wait).cancellation_token(stop.clone()).build();
                Alarm { at, ring: self.ctx.timer(options).map(drop).boxed_local(), stop }
            });
        }
        Ok(())
    }

    /// Gives the run one outcome or deadline.
    fn poll(&mut self, cx: &mut std::task::Context) -> Poll<WorkflowResult<()>> {
        if let Poll::Ready((step, done, bytes)) = self.crew.poll(cx) {
            return Poll::Ready(self.change(|run, now| run.finished(step, done, bytes, now)));
        }
        match self.alarm.take_if(|alarm| alarm.ring.poll_unpin(cx).is_ready()) {
            Some(Alarm { at, .. }) => Poll::Ready(self.change(|run, now| run.expire(at.max(now)))),
            None => Poll::Pending,
        }
    }
}

/// Temporal's own status agrees with the run's. Each way of ending carries the same value.
fn conclude(standing: &Standing) -> WorkflowResult<RawValue> {
    let kind = standing.status.to_string();
    let value =
        payload::write(standing).map_err(|error| failure(&kind, &error.to_string(), None))?;
    match (standing.status, &standing.error) {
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
