//! The activities that send the notices of a run's open questions. The run never waits for one.
//!
//! A history has none until a worker with a notifier sees a question open. That worker records a
//! patch marker, and from there on every worker schedules them. So a history without the marker,
//! such as any of an earlier release, replays as it always did.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sandstep_interpreter::Notifier;
use temporalio_common::RetryPolicy;
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::{ActivityOptions, WorkflowCancellationToken, WorkflowContext};

use super::Sandstep;
use crate::activities::{NoticeActivity, notice_queue};

const MAX_UNDER_WAY: usize = 8;
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(300);
/// The notifier has its own, shorter limit. This one expires only if the worker has died.
const TRY_TIMEOUT: Duration = Notifier::MAX_TIMEOUT.saturating_add(Duration::from_secs(30));

/// The SDK makes the workflows, and passes them nothing of the worker's.
static WORKER_HAS_NOTIFIER: AtomicBool = AtomicBool::new(false);

/// Makes the workflows of this process schedule notices.
pub fn enable_notices() {
    WORKER_HAS_NOTIFIER.store(true, Ordering::Relaxed);
}

struct Activity<'a> {
    ended: LocalBoxFuture<'a, ()>,
    stop: WorkflowCancellationToken,
}

#[derive(Default)]
pub struct Notices<'a> {
    has_marker: bool,
    /// By the step that asks.
    under_way: BTreeMap<u64, Activity<'a>>,
}

impl<'a> Notices<'a> {
    /// Whether this history sends notices, now that `step` has asked. Ask once for a step.
    pub fn are_on(&mut self, ctx: &WorkflowContext<Sandstep>, step: u64) -> bool {
        if !self.has_marker && (ctx.is_replaying() || WORKER_HAS_NOTIFIER.load(Ordering::Relaxed)) {
            // The SDK remembers a no. With an id of its own, a later question can still get a yes.
            self.has_marker = ctx.patched(&format!("notices-from-step-{step}"));
        }
        self.has_marker
    }

    /// Whether the notice of this step can be started now.
    pub fn can_start(&self, step: u64) -> bool {
        self.under_way.len() < MAX_UNDER_WAY && !self.under_way.contains_key(&step)
    }

    /// It is tried until it succeeds or is stopped.
    pub fn start(&mut self, ctx: &'a WorkflowContext<Sandstep>, step: u64, notice: RawValue) {
        let stop = WorkflowCancellationToken::new();
        let options = ActivityOptions::with_start_to_close_timeout(TRY_TIMEOUT)
            .activity_id(format!("notice-{step}"))
            .task_queue(notice_queue(ctx.task_queue()))
            .retry_policy(RetryPolicy::builder().maximum_interval(MAX_RETRY_PAUSE).build())
            .cancellation_token(stop.clone());
        let ended = ctx.execute_activity(NoticeActivity::send, notice, options.build());
        self.under_way.insert(step, Activity { ended: ended.map(drop).boxed_local(), stop });
    }

    /// Stops the notices of the questions that have closed.
    pub fn stop_unless(&self, is_open: impl Fn(u64) -> bool) {
        for (step, activity) in &self.under_way {
            if !is_open(*step) {
                activity.stop.cancel();
            }
        }
    }

    /// A step whose notice is over.
    pub fn poll(&mut self, cx: &mut Context) -> Poll<u64> {
        let mut over =
            self.under_way.extract_if(.., |_, activity| activity.ended.poll_unpin(cx).is_ready());
        over.next().map_or(Poll::Pending, |(step, _)| Poll::Ready(step))
    }
}
