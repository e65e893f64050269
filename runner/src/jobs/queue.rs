//! Limits how many jobs run and wait, and how much memory and disk their requests take.
//!
//! Callers can send any number of requests of any size, so each limit here has permits, which a
//! request holds until it is done with them. In order, a request:
//!
//! 1. reserves room for its body as that arrives ([`BodyPermit`]);
//! 2. waits until it may be parsed ([`ParsePermit`]);
//! 3. counts as a job until its outcome is stored ([`QueueEntry`]);
//! 4. gets a [`Place`], in which it waits for a slot, or is refused if the queue is full.
//!
//! A small request needs no room. So no caller's large requests can keep out another's small ones.
//!
//! Sessions are counted apart from other jobs, and hold a slot only while they open. So however many
//! are open, they leave the queue and the slots to the steps.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex};

use sandstep_policy::{Limits, Policy, Share};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::place::{Place, Places, Turn};
use super::queue_error::QueueError;
use super::scheduler::{Capacity, Demand};
use crate::lock::lock;

/// The default number of slots for each core. Steps mostly wait, on the backend, git or the network.
const SLOTS_PER_CORE: usize = 8;
/// How many requests may be between their parsing and their job or refusal.
const MAX_PARSED_REQUESTS: usize = 8;
/// The limit on the bodies of all unfinished requests together. Large ones wait on disk.
const MAX_TOTAL_BODY_BYTES: u64 = 256 << 20;
/// A request up to this size waits in memory. Only the number of such requests is limited.
pub const MAX_UNSPOOLED_REQUEST_BYTES: usize = 12 << 10;
/// Larger requests that wait may hold at least this much memory together, however short the queue is.
const MIN_REQUEST_MEMORY_BYTES: usize = 8 << 20;
/// The limit on the large commands and `stdin` that all sessions together have yet to take.
const MAX_COMMAND_MEMORY_BYTES: u64 = 64 << 20;
/// The limit on the large `inputs` and `env` of all running jobs together.
const MAX_RUNNING_INPUT_BYTES: u64 = 24 << 20;
/// Inputs up to this size do not count towards that, so most jobs never wait for a large one.
const MAX_UNCOUNTED_INPUT_BYTES: u64 = 256 << 10;

pub struct Queue {
    slot_count: usize,
    max_waiting: usize,
    /// One permit for each job that may exist. There are more than can run and wait, for the jobs that
    /// are pushing or whose outcome is being stored.
    entries: Arc<Semaphore>,
    max_sessions: usize,
    /// One permit for each session that may exist.
    sessions: Arc<Semaphore>,
    /// A reference count for each team that has sessions. Each of those holds one clone.
    team_sessions: Mutex<HashMap<String, Arc<()>>>,
    closed: CancellationToken,
    places: Places,
    parsed_requests: Arc<Semaphore>,
    /// One permit for each byte of a request's body, in memory or on disk.
    body_bytes: Arc<Semaphore>,
    /// One permit for each byte of a request that stays in memory while its job waits.
    request_memory_bytes: Arc<Semaphore>,
    /// One permit for each byte of a large command that is on its way into a session.
    command_bytes: Arc<Semaphore>,
}

/// Lets a request be parsed and admitted.
pub struct ParsePermit {
    _permit: Option<OwnedSemaphorePermit>,
}

/// Counts a job as existing, whether it runs or waits.
pub struct QueueEntry {
    _entry: OwnedSemaphorePermit,
    _team_session: Option<Arc<()>>,
}

/// The room that one request has reserved.
#[derive(Default)]
pub struct BodyPermit {
    length: usize,
    body_bytes: Option<OwnedSemaphorePermit>,
    memory_bytes: Option<OwnedSemaphorePermit>,
}

impl BodyPermit {
    /// The size of the request's body.
    pub fn body_bytes(&self) -> usize {
        self.length
    }
}

impl Queue {
    pub fn new(limits: &Limits) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let slot_count = limits.running_jobs.unwrap_or(cores * SLOTS_PER_CORE);
        let capacity = Capacity {
            slots: slot_count,
            waiting_jobs: limits.waiting_jobs,
            memory_bytes: limits.total_memory.unwrap_or_else(host_memory_bytes),
            input_bytes: MAX_RUNNING_INPUT_BYTES,
        };
        let max_jobs = slot_count + limits.waiting_jobs;
        let request_memory = MIN_REQUEST_MEMORY_BYTES.max(max_jobs * MAX_UNSPOOLED_REQUEST_BYTES);
        Self {
            slot_count,
            max_waiting: limits.waiting_jobs,
            entries: semaphore(2 * max_jobs + MAX_PARSED_REQUESTS),
            max_sessions: limits.sessions,
            sessions: semaphore(limits.sessions),
            team_sessions: Mutex::default(),
            closed: CancellationToken::new(),
            places: Places::new(capacity),
            parsed_requests: semaphore(MAX_PARSED_REQUESTS),
            body_bytes: semaphore(MAX_TOTAL_BODY_BYTES.max(limits.request_bytes) as usize),
            request_memory_bytes: semaphore(request_memory),
            command_bytes: semaphore(MAX_COMMAND_MEMORY_BYTES.max(limits.request_bytes) as usize),
        }
    }

    /// How many jobs may run at once.
    pub fn slots(&self) -> usize {
        self.slot_count
    }

    /// How many jobs may exist, running or waiting.
    pub fn capacity(&self) -> usize {
        self.slot_count + self.max_waiting
    }

    /// How many sessions may exist.
    pub fn max_sessions(&self) -> usize {
        self.max_sessions
    }

    /// Reserves room for `bytes` more of a request's body.
    pub fn reserve_body(&self, permit: &mut BodyPermit, bytes: usize) -> Result<(), QueueError> {
        permit.length += bytes;
        if permit.length <= MAX_UNSPOOLED_REQUEST_BYTES {
            return Ok(());
        }
        let reserved = permit.body_bytes.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = try_acquire(&self.body_bytes, permit.length - reserved);
        let more = more.ok_or(QueueError::BodiesTooLarge)?;
        match &mut permit.body_bytes {
            Some(reserved) => reserved.merge(more),
            None => permit.body_bytes = Some(more),
        }
        Ok(())
    }

    /// Reserves room for the part of a request that stays in memory while its job waits.
    pub fn reserve_memory(&self, permit: &mut BodyPermit, bytes: usize) -> Result<(), QueueError> {
        if bytes <= MAX_UNSPOOLED_REQUEST_BYTES {
            return Ok(());
        }
        let memory =
            try_acquire(&self.request_memory_bytes, bytes).ok_or(QueueError::MemoryFull)?;
        permit.memory_bytes = Some(memory);
        Ok(())
    }

    /// Reserves room for a session's command, until that and its stdin have been sent to the sandbox.
    /// A small one needs none, since the number of connections and of commands bounds those.
    pub fn reserve_command_memory(&self, permit: &mut BodyPermit) -> Result<(), QueueError> {
        if permit.body_bytes() > MAX_UNSPOOLED_REQUEST_BYTES {
            let memory = try_acquire(&self.command_bytes, permit.body_bytes());
            permit.memory_bytes = Some(memory.ok_or(QueueError::CommandsTooLarge)?);
        }
        Ok(())
    }

    /// Waits until another request may be parsed. A burst of requests then waits as text, which
    /// takes less memory than parsed requests do.
    pub async fn wait_to_parse(&self) -> ParsePermit {
        // Acquiring fails only on a closed semaphore, and this one is never closed.
        ParsePermit { _permit: self.parsed_requests.clone().acquire_owned().await.ok() }
    }

    /// Counts a new job, unless the queue is full or closed.
    pub fn join(&self) -> Result<QueueEntry, QueueError> {
        if self.is_closed() {
            return Err(QueueError::ShuttingDown);
        }
        match try_acquire(&self.entries, 1) {
            Some(entry) => Ok(QueueEntry { _entry: entry, _team_session: None }),
            None => Err(QueueError::TooManyJobs { limit: self.max_waiting }),
        }
    }

    /// Counts a new session of `team`, which may have `limit` of them.
    pub fn join_as_session(&self, team: &str, limit: usize) -> Result<QueueEntry, QueueError> {
        if self.is_closed() {
            return Err(QueueError::ShuttingDown);
        }
        let mut counts = lock(&self.team_sessions);
        // The table's own reference is not a session.
        counts.retain(|_team, count| Arc::strong_count(count) > 1);
        let count = counts.entry(team.to_owned()).or_default();
        if Arc::strong_count(count) > limit {
            return Err(QueueError::TooManyTeamSessions { team: team.to_owned(), limit });
        }
        match try_acquire(&self.sessions, 1) {
            Some(entry) => Ok(QueueEntry { _entry: entry, _team_session: Some(count.clone()) }),
            None => Err(QueueError::TooManySessions { limit: self.max_sessions }),
        }
    }

    /// Gives a job its place, unless it would have to wait and there is no room for that.
    pub fn take_place(
        &self,
        mut demand: Demand,
        share: Share,
    ) -> Result<(Place, Turn), QueueError> {
        if demand.input_bytes <= MAX_UNCOUNTED_INPUT_BYTES {
            demand.input_bytes = 0;
        }
        self.places.take(demand, share)
    }

    /// Applies the teams' caps in `policy` to the jobs that wait.
    pub fn apply_policy(&self, policy: &Policy) {
        self.places.apply_policy(policy);
    }

    /// Turns away every job that is not running yet, now and from now on.
    pub fn close(&self) {
        self.closed.cancel();
        self.places.close();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Waits until the runner has begun to stop.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

fn host_memory_bytes() -> u64 {
    nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |host| host.ram_total())
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

fn try_acquire(from: &Arc<Semaphore>, count: usize) -> Option<OwnedSemaphorePermit> {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    from.clone().try_acquire_many_owned(count).ok()
}
