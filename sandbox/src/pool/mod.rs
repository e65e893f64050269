//! The pool: sandboxes that are started in advance, so that a step need not wait for a start.
//!
//! A waiting sandbox has run nothing but init, and has been told nothing about any step, so it
//! belongs to no team. It is handed out once, and never returns to the pool. Sandboxes are matched
//! by [`Shape`], which holds the image id that the step has just looked up. So a step never gets a
//! sandbox of an image that its tag no longer names.

mod shape_pool;
mod shares;

use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::error::SandboxError;
use crate::sandboxes::Sandboxes;
use crate::shape::Shape;
use crate::unused::UnusedSandbox;
use shape_pool::{Available, PendingStart, ShapePool};
use shares::{Demand, share_out};

/// How often the pool is maintained when nothing happens to it.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// A shape that the policy asks the pool to keep, whether steps use it or not.
pub struct ConfiguredShape {
    /// The name under which its image was looked up.
    pub image_name: String,
    /// What to start.
    pub shape: Shape,
    /// How many to keep waiting.
    pub count: usize,
}

/// A sandbox for a step.
pub struct Taken {
    /// The sandbox.
    pub sandbox: UnusedSandbox,
    /// Whether it was ready in the pool, so that the step did not wait for a start.
    pub was_warm: bool,
}

/// Hands out sandboxes, and refills itself in the background.
pub struct Pool {
    shared: Arc<Shared>,
    _maintenance: AbortOnDropHandle<()>,
}

struct Shared {
    sandboxes: Sandboxes,
    state: Mutex<State>,
    /// Wakes the maintenance task.
    changed: Notify,
    /// Each start keeps a core busy, and half of the cores are left to running steps.
    max_parallel_starts: usize,
}

struct State {
    capacity: usize,
    idle_timeout: Duration,
    /// The most recently used shape comes first.
    shapes: Vec<ShapePool>,
}

impl Pool {
    /// Makes a pool of at most `capacity` sandboxes. It learns which shapes steps use, and forgets
    /// a shape that has not been used for `idle_timeout`.
    pub fn new(sandboxes: Sandboxes, capacity: usize, idle_timeout: Duration) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let shared = Arc::new(Shared {
            sandboxes,
            state: Mutex::new(State { capacity, idle_timeout, shapes: Vec::new() }),
            changed: Notify::new(),
            max_parallel_starts: cores.div_ceil(2),
        });
        let maintenance = tokio::spawn(shared.clone().maintain_forever());
        Self { shared, _maintenance: AbortOnDropHandle::new(maintenance) }
    }

    /// Returns a sandbox of `shape`, whose image was looked up as `image_name`. If none is waiting,
    /// it starts one.
    pub async fn take(&self, image_name: &str, shape: Shape) -> Result<Taken, SandboxError> {
        let available = self.shared.lock().take(image_name, &shape);
        let mut just_started = None;
        match available {
            Available::Ready(mut sandbox) => {
                self.shared.changed.notify_one();
                match sandbox.check_again().await {
                    Ok(()) => return Ok(Taken { sandbox: *sandbox, was_warm: true }),
                    Err(error) => tracing::warn!(%error, "a waiting sandbox was thrown away"),
                }
            }
            Available::Starting(start) => {
                if let Ok(Ok(sandbox)) = start.await {
                    just_started = Some(sandbox);
                }
            }
            Available::Nothing => {}
        }
        let sandbox = match just_started {
            Some(sandbox) => sandbox,
            None => self.shared.sandboxes.start(shape.clone()).await?,
        };

        // The miss is noted only after the start. So the pool does not learn a shape that cannot
        // start, and its refills do not compete with this start for the CPU.
        self.shared.lock().note_miss(image_name, &shape);
        self.shared.changed.notify_one();
        Ok(Taken { sandbox, was_warm: false })
    }

    /// Replaces the configured shapes and the idle timeout.
    pub fn configure(&self, configured: Vec<ConfiguredShape>, idle_timeout: Duration) {
        let mut state = self.shared.lock();
        state.idle_timeout = idle_timeout;
        for pool in &mut state.shapes {
            pool.demand.configured = 0;
        }
        for ConfiguredShape { image_name, shape, count } in configured {
            state.find_or_add(&image_name, &shape).demand.configured += count;
        }
        self.shared.changed.notify_one();
    }

    /// How many sandboxes are ready.
    pub fn waiting(&self) -> usize {
        let mut ready = 0;
        for pool in &mut self.shared.lock().shapes {
            pool.refresh();
            ready += pool.ready_count();
        }
        ready
    }

    /// Drops every waiting sandbox, and starts no more in advance.
    pub fn close(&self) {
        let mut state = self.shared.lock();
        state.capacity = 0;
        state.shapes.clear();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn maintain_forever(self: Arc<Self>) {
        loop {
            let pause = {
                let mut state = self.lock();
                state.update_targets();
                let now = Instant::now();
                self.refill(&mut state, now);
                // A start that waits only for another to end is woken by that one.
                let delays = state.shapes.iter().filter_map(|pool| pool.refill_delay_left(now));
                delays.fold(IDLE_INTERVAL, Duration::min)
            };
            let _ = timeout(pause, self.changed.notified()).await;
        }
    }

    /// Begins as many starts as may run at once, each for the shape that has the fewest sandboxes.
    fn refill(self: &Arc<Self>, state: &mut State, now: Instant) {
        let under_way: usize = state.shapes.iter().map(ShapePool::starting_count).sum();
        for _ in under_way..self.max_parallel_starts {
            let candidates = state.shapes.iter_mut().filter(|pool| pool.should_start_one(now));
            let Some(emptiest) = candidates.min_by_key(|pool| pool.total_count()) else { break };
            emptiest.add_pending_start(self.begin_start(emptiest.shape.clone()));
        }
    }

    fn begin_start(self: &Arc<Self>, shape: Shape) -> PendingStart {
        let (sender, receiver) = oneshot::channel();
        let shared = self.clone();
        self.sandboxes.background().spawn(async move {
            let outcome = shared.sandboxes.start(shape).await;
            let _ = sender.send(outcome);
            shared.changed.notify_one();
        });
        receiver
    }
}

impl State {
    /// Divides the capacity among the shapes again, and drops the shapes that get none of it.
    fn update_targets(&mut self) {
        for pool in &mut self.shapes {
            pool.refresh();
            pool.forget_demand_if_idle(self.idle_timeout);
        }
        let demands: Vec<Demand> = self.shapes.iter().map(|pool| pool.demand).collect();
        let shares = share_out(self.capacity, &demands);
        for (pool, share) in self.shapes.iter_mut().zip(shares) {
            pool.set_target(share);
        }
        self.shapes.retain(ShapePool::has_a_share);
    }

    fn take(&mut self, image_name: &str, shape: &Shape) -> Available {
        self.drop_outdated_images(image_name, shape);
        let Some(index) = self.position(shape) else { return Available::Nothing };
        let mut pool = self.shapes.remove(index);
        let available = pool.take();
        self.shapes.insert(0, pool);
        available
    }

    fn note_miss(&mut self, image_name: &str, shape: &Shape) {
        if self.capacity > 0 {
            let max_for_one_shape = self.capacity.div_ceil(2);
            self.find_or_add(image_name, shape).note_miss(max_for_one_shape);
        }
    }

    fn find_or_add(&mut self, image_name: &str, shape: &Shape) -> &mut ShapePool {
        self.drop_outdated_images(image_name, shape);
        if let Some(index) = self.position(shape) {
            return &mut self.shapes[index];
        }
        self.shapes.insert(0, ShapePool::new(image_name, shape));
        &mut self.shapes[0]
    }

    fn position(&self, shape: &Shape) -> Option<usize> {
        self.shapes.iter().position(|pool| pool.shape == *shape)
    }

    /// Drops the sandboxes of any other image that `image_name` used to stand for. They would keep
    /// the backend from deleting that image.
    fn drop_outdated_images(&mut self, image_name: &str, current: &Shape) {
        self.shapes
            .retain(|pool| pool.image_name != image_name || pool.shape.image == current.image);
    }
}
