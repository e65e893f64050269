//! Who runs now, who waits, and who is turned away.

use std::num::NonZero;
use std::sync::Arc;

use futures_util::FutureExt;
use sandstep_policy::{Limits, MemoryLimit};
use sandstep_protocol::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Steps mostly wait, on Docker, git or the network.
const JOBS_PER_CORE: usize = 8;
/// What the requests of all unfinished jobs may hold in memory together.
const BODIES_BYTES: u64 = 256 << 20;

pub struct Queue {
    slots: usize,
    waiting_limit: usize,
    /// One permit for each job that may exist, running or waiting.
    places: Arc<Semaphore>,
    running: Arc<Semaphore>,
    /// The host's memory in MiB, unless the operator has chosen the number of slots.
    memory: Option<(u32, Arc<Semaphore>)>,
    bodies: Arc<Semaphore>,
}

/// The right to wait for a slot.
pub struct Place(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit);

/// The right to run.
pub struct Slot {
    _count: OwnedSemaphorePermit,
    _memory: Option<OwnedSemaphorePermit>,
}

/// The right to hold a request in memory.
#[derive(Default)]
pub struct BodyPermit(Option<OwnedSemaphorePermit>);

impl Queue {
    pub fn new(limits: &Limits) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let slots = limits.running_jobs.unwrap_or(cores * JOBS_PER_CORE);
        let ram = nix::sys::sysinfo::sysinfo().ok().map(|host| mebibytes(host.ram_total()));
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            slots,
            waiting_limit: limits.waiting_jobs,
            places: permits(slots + limits.waiting_jobs),
            running: permits(slots),
            memory: (ram.filter(|_| limits.running_jobs.is_none()))
                .map(|total| (total, permits(total as usize))),
            bodies: permits(BODIES_BYTES.max(limits.request_bytes) as usize),
        }
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    /// How many jobs may exist, running or waiting.
    pub fn capacity(&self) -> usize {
        self.slots + self.waiting_limit
    }

    pub fn join(&self) -> Result<Place, ApiError> {
        if self.is_closed() {
            return Err(shutting_down());
        }
        self.places.clone().try_acquire_owned().map(Place).map_err(|_| {
            let message = format!(
                "the queue is full: {} jobs may wait (limits.waiting_jobs); try again later",
                self.waiting_limit
            );
            ApiError::new(ErrorCode::QueueFull, message)
        })
    }

    /// Waits, first come first served, until a job with this memory limit can run.
    pub async fn turn(&self, _: &Place, limit: MemoryLimit) -> Result<Slot, ApiError> {
        let count = self.running.clone().acquire_owned().await.map_err(|_| shutting_down())?;
        let memory = self.memory.as_ref().map(|(total, free)| {
            free.clone().acquire_many_owned(mebibytes(limit.bytes()).min(*total))
        });
        let memory = futures_util::future::OptionFuture::from(memory).map(Option::transpose).await;
        Ok(Slot { _count: count, _memory: memory.map_err(|_| shutting_down())? })
    }

    /// Makes `permit` cover `bytes` more.
    pub fn hold(&self, permit: &mut BodyPermit, bytes: usize) -> Result<(), ApiError> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let more = self.bodies.clone().try_acquire_many_owned(bytes).map_err(|_| {
            let message = "the queue is full: unfinished requests hold 256 MiB; try again later";
            ApiError::new(ErrorCode::QueueFull, message)
        })?;
        match &mut permit.0 {
            Some(held) => held.merge(more),
            none => *none = Some(more),
        }
        Ok(())
    }

    /// Turns away every job that is not running yet.
    pub fn close(&self) {
        self.running.close();
        self.memory.iter().for_each(|(_, free)| free.close());
    }

    pub fn is_closed(&self) -> bool {
        self.running.is_closed()
    }
}

pub fn shutting_down() -> ApiError {
    ApiError::new(ErrorCode::ShuttingDown, "the runner is stopping and starts no more jobs")
}

fn mebibytes(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}
