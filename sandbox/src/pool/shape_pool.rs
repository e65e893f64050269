//! The part of the pool that holds the sandboxes of one shape.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use super::shares::Demand;
use crate::error::SandboxError;
use crate::shape::Shape;
use crate::unused::UnusedSandbox;

/// Starting a sandbox takes more CPU time than most short steps do. So after a step has taken a
/// sandbox, the replacement waits this long if others are still ready, and the step runs first.
const REFILL_DELAY: Duration = Duration::from_millis(300);
/// The delay when the shape was already short of sandboxes, or has none left.
const URGENT_REFILL_DELAY: Duration = Duration::from_millis(20);
const DELAY_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How many sandboxes a shape gets the first time that a step finds none ready.
const FIRST_LEARNT_DEMAND: usize = 2;

/// The outcome of a start that is still under way.
pub type PendingStart = Receiver<Result<UnusedSandbox, SandboxError>>;

/// The best that the pool has for a step.
pub enum Available {
    Ready(Box<UnusedSandbox>),
    Starting(PendingStart),
    Nothing,
}

pub struct ShapePool {
    /// The name under which the shape's image was looked up.
    pub image_name: String,
    pub shape: Shape,
    pub demand: Demand,
    /// This shape's share of the pool's capacity.
    target: usize,
    ready: VecDeque<UnusedSandbox>,
    starting: VecDeque<PendingStart>,
    last_used: Instant,
    no_start_before: Instant,
}

impl ShapePool {
    pub fn new(image_name: &str, shape: &Shape) -> Self {
        Self {
            image_name: image_name.to_owned(),
            shape: shape.clone(),
            demand: Demand::default(),
            target: 0,
            ready: VecDeque::new(),
            starting: VecDeque::new(),
            last_used: Instant::now(),
            no_start_before: Instant::now(),
        }
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn starting_count(&self) -> usize {
        self.starting.len()
    }

    pub fn total_count(&self) -> usize {
        self.ready.len() + self.starting.len()
    }

    pub fn has_a_share(&self) -> bool {
        self.target > 0
    }

    fn is_below_target(&self) -> bool {
        self.total_count() < self.target
    }

    pub fn should_start_one(&self, now: Instant) -> bool {
        self.is_below_target() && self.no_start_before <= now
    }

    /// If the shape needs another sandbox and may not start it yet, how long that lasts.
    pub fn refill_delay_left(&self, now: Instant) -> Option<Duration> {
        let is_delayed = self.is_below_target() && self.no_start_before > now;
        is_delayed.then(|| self.no_start_before - now)
    }

    pub fn add_pending_start(&mut self, start: PendingStart) {
        self.starting.push_back(start);
    }

    /// Removes a ready sandbox for a step, or else one that is starting.
    pub fn take(&mut self) -> Available {
        self.refresh();
        let was_full = self.ready.len() >= self.target;
        let available = if let Some(sandbox) = self.ready.pop_front() {
            Available::Ready(Box::new(sandbox))
        } else if let Some(start) = self.starting.pop_front() {
            Available::Starting(start)
        } else {
            Available::Nothing
        };

        let refill_can_wait = was_full && !self.ready.is_empty();
        self.mark_used(if refill_can_wait { REFILL_DELAY } else { URGENT_REFILL_DELAY });
        available
    }

    /// Notes that a step found no sandbox ready, and asks for one more from now on.
    pub fn note_miss(&mut self, max_learnt: usize) {
        let one_more = self.demand.learnt.max(self.demand.configured) + 1;
        self.demand.learnt = one_more.max(FIRST_LEARNT_DEMAND).min(max_learnt);
        self.mark_used(URGENT_REFILL_DELAY);
    }

    fn mark_used(&mut self, refill_delay: Duration) {
        self.last_used = Instant::now();
        self.no_start_before = self.last_used + refill_delay;
    }

    pub fn forget_demand_if_idle(&mut self, idle_timeout: Duration) {
        if self.last_used.elapsed() >= idle_timeout {
            self.demand.learnt = 0;
        }
    }

    /// Sets how many sandboxes this shape may have, and drops any beyond that.
    pub fn set_target(&mut self, target: usize) {
        self.target = target;
        self.ready.truncate(target);
        self.starting.truncate(target - self.ready.len());
    }

    /// Collects the starts that have finished, and drops the sandboxes that have died.
    pub fn refresh(&mut self) {
        for mut start in std::mem::take(&mut self.starting) {
            match start.try_recv() {
                Ok(Ok(sandbox)) => self.ready.push_back(sandbox),
                Ok(Err(error)) => {
                    let image = &self.image_name;
                    tracing::warn!(image, %error, "cannot start a sandbox ahead of need");
                    self.no_start_before = Instant::now() + DELAY_AFTER_FAILURE;
                }
                Err(TryRecvError::Empty) => self.starting.push_back(start),
                Err(TryRecvError::Closed) => {}
            }
        }
        self.ready.retain(UnusedSandbox::is_alive);
    }
}
