//! Rations the runner's file descriptors, pipes and buffers, so that a step which opens connections
//! without end starves neither the runner nor another sandbox.
//!
//! Code that needs one of these first gets a [`Lease`] from its sandbox's [`Budget`], and keeps the
//! lease for as long as it holds the resource. Each count is a semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::limits;

/// The step's socket, and two attempts at once to reach the server.
const DESCRIPTORS_PER_CONNECTION: u32 = 3;
/// An A query and an AAAA query, at each of two servers.
const DESCRIPTORS_PER_LOOKUP: u32 = 4;
const DESCRIPTORS_PER_PIPE: u32 = 2;

/// What all sandboxes draw on.
pub struct SharedBudget {
    descriptors: Arc<Semaphore>,
    pipes: Arc<Semaphore>,
    max_descriptors_per_sandbox: usize,
}

/// What one sandbox may hold.
pub struct Budget {
    shared: Arc<SharedBudget>,
    /// Descriptors that this sandbox has without drawing on the shared ones.
    reserved_descriptors: Arc<Semaphore>,
    /// How many more of the shared descriptors this sandbox may draw.
    shared_descriptor_quota: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    queued_connections: Arc<Semaphore>,
    /// Set when a queued connection times out, and cleared when any connection is opened.
    is_queue_stalled: AtomicBool,
    large_buffers: Arc<Semaphore>,
    copy_buffers: Arc<Semaphore>,
    dns_connections: Arc<Semaphore>,
    pipes: Arc<Semaphore>,
}

/// What a new connection gets from the budget.
pub enum ConnectionSlot {
    /// It may be relayed now.
    Open(Lease),
    /// It must wait in [`Budget::wait_until_open`]. The lease covers only the step's socket.
    Queued(Lease),
}

/// The right to hold some descriptors or a buffer. Dropping it returns them to the budget.
#[derive(Default)]
pub struct Lease {
    permits: Vec<OwnedSemaphorePermit>,
}

impl SharedBudget {
    /// All sandboxes together get half of the runner's descriptors, and one gets a quarter of that.
    pub fn new(open_files_limit: u64) -> Self {
        let descriptors =
            (open_files_limit / 2).min(limits::MAX_SHARED_DESCRIPTORS as u64) as usize;
        Self {
            descriptors: semaphore(descriptors),
            pipes: semaphore(limits::MAX_SHARED_PIPES),
            max_descriptors_per_sandbox: descriptors / 4,
        }
    }
}

impl Budget {
    pub fn new(shared: Arc<SharedBudget>) -> Self {
        Self {
            reserved_descriptors: semaphore(limits::RESERVED_DESCRIPTORS),
            shared_descriptor_quota: semaphore(shared.max_descriptors_per_sandbox),
            connections: semaphore(limits::MAX_CONNECTIONS),
            queued_connections: semaphore(limits::MAX_QUEUED_CONNECTIONS),
            is_queue_stalled: AtomicBool::new(false),
            large_buffers: semaphore(limits::MAX_LARGE_BUFFERS),
            copy_buffers: semaphore(limits::MAX_COPY_BUFFERS),
            dns_connections: semaphore(limits::MAX_DNS_CONNECTIONS),
            pipes: semaphore(limits::MAX_PIPES),
            shared,
        }
    }

    /// `None` if the connection can be neither opened nor queued.
    pub fn try_connection(&self) -> Option<ConnectionSlot> {
        if let Ok(permit) = Arc::clone(&self.connections).try_acquire_owned() {
            return self.try_open_connection(permit).map(ConnectionSlot::Open);
        }
        // The step is closing none of its connections, so this one would only time out as well.
        if self.is_queue_stalled.load(Relaxed) {
            return None;
        }
        let mut lease = self.try_descriptors(1)?;
        lease.try_add(&self.queued_connections, 1)?;
        Some(ConnectionSlot::Queued(lease))
    }

    /// Returns the lease of an open connection. A queued connection first waits for another one to
    /// close, and gets `None` if none does in time.
    pub async fn wait_until_open(&self, slot: ConnectionSlot) -> Option<Lease> {
        let queue_lease = match slot {
            ConnectionSlot::Open(lease) => return Some(lease),
            ConnectionSlot::Queued(lease) => lease,
        };
        let next_permit = Arc::clone(&self.connections).acquire_owned();
        let Ok(Ok(permit)) = timeout(limits::QUEUE_TIMEOUT, next_permit).await else {
            self.is_queue_stalled.store(true, Relaxed);
            return None;
        };
        drop(queue_lease);
        self.try_open_connection(permit)
    }

    fn try_open_connection(&self, connection_permit: OwnedSemaphorePermit) -> Option<Lease> {
        self.is_queue_stalled.store(false, Relaxed);
        let mut lease = self.try_descriptors(DESCRIPTORS_PER_CONNECTION)?;
        lease.permits.push(connection_permit);
        Some(lease)
    }

    /// Waits for the right to hold a large ClientHello or HTTP head. The count is per sandbox, so
    /// only the step's own connections can keep it waiting.
    pub async fn wait_for_large_buffer(&self) -> Lease {
        let mut lease = Lease::default();
        // Acquiring fails only if the semaphore is closed, and nothing closes it.
        if let Ok(permit) = Arc::clone(&self.large_buffers).acquire_owned().await {
            lease.permits.push(permit);
        }
        lease
    }

    pub fn try_copy_buffer(&self) -> Option<Lease> {
        let mut lease = Lease::default();
        lease.try_add(&self.copy_buffers, 1)?;
        Some(lease)
    }

    pub fn try_dns_connection(&self) -> Option<Lease> {
        let mut lease = self.try_descriptors(1)?;
        lease.try_add(&self.dns_connections, 1)?;
        Some(lease)
    }

    pub fn try_lookup(&self) -> Option<Lease> {
        self.try_descriptors(DESCRIPTORS_PER_LOOKUP)
    }

    pub fn try_pipe(&self) -> Option<Lease> {
        let mut lease = self.try_descriptors(DESCRIPTORS_PER_PIPE)?;
        lease.try_add(&self.pipes, 1)?;
        lease.try_add(&self.shared.pipes, 1)?;
        Some(lease)
    }

    /// Uses the sandbox's reserved descriptors if enough are left, and otherwise shared ones.
    fn try_descriptors(&self, count: u32) -> Option<Lease> {
        let mut lease = Lease::default();
        if lease.try_add(&self.reserved_descriptors, count).is_none() {
            lease.try_add(&self.shared_descriptor_quota, count)?;
            lease.try_add(&self.shared.descriptors, count)?;
        }
        Some(lease)
    }
}

impl Lease {
    /// Adds `count` permits to the lease, or returns `None` if the semaphore has too few.
    #[must_use]
    fn try_add(&mut self, semaphore: &Arc<Semaphore>, count: u32) -> Option<()> {
        let permit = Arc::clone(semaphore).try_acquire_many_owned(count).ok()?;
        self.permits.push(permit);
        Some(())
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every slot that a new sandbox can get.
    fn flood(shared: &Arc<SharedBudget>) -> Vec<ConnectionSlot> {
        let budget = Budget::new(Arc::clone(shared));
        std::iter::from_fn(|| budget.try_connection()).collect()
    }

    #[test]
    fn floods_leave_every_sandbox_its_reserve_and_give_all_back() {
        let most = limits::MAX_CONNECTIONS + limits::MAX_QUEUED_CONNECTIONS;
        assert_eq!(flood(&Arc::new(SharedBudget::new(u64::MAX))).len(), most);

        let shared = Arc::new(SharedBudget::new(1200));
        let floods: Vec<_> = (0..6).map(|_| flood(&shared)).collect();
        assert_eq!(floods.iter().map(Vec::len).collect::<Vec<_>>(), [60, 60, 60, 60, 10, 10]);
        drop(floods);
        assert_eq!(flood(&shared).len(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn connection_past_the_limit_waits_for_one_to_close_but_not_for_ever() {
        let budget = Budget::new(Arc::new(SharedBudget::new(u64::MAX)));
        let new_slot = || budget.try_connection().unwrap();
        let mut open: Vec<_> = (0..limits::MAX_CONNECTIONS).map(|_| new_slot()).collect();

        let close_one = async { drop(open.pop()) };
        let (served, ()) = tokio::join!(budget.wait_until_open(new_slot()), close_one);
        assert!(served.is_some());

        assert!(budget.wait_until_open(new_slot()).await.is_none());
        assert!(budget.try_connection().is_none(), "the next one waits in vain too");
        drop(served);
        let reopened = new_slot();
        assert!(matches!(reopened, ConnectionSlot::Open(_)));
        assert!(matches!(new_slot(), ConnectionSlot::Queued(_)));
    }
}
