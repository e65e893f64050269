//! Shares the runner's descriptors out, so that a flood starves neither it nor another sandbox.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;

/// What all sandboxes draw on.
pub struct Pool {
    descriptors: Arc<Semaphore>,
    pipes: Arc<Semaphore>,
    /// The most descriptors that one sandbox may draw.
    share: usize,
}

/// One sandbox's allowance.
pub struct Budget {
    pool: Arc<Pool>,
    reserved: Arc<Semaphore>,
    share: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    dns_connections: Arc<Semaphore>,
    pipes: Arc<Semaphore>,
}

/// The right to hold some descriptors, until it is dropped.
pub struct Lease(Vec<OwnedSemaphorePermit>);

impl Pool {
    pub fn new(open_files: u64) -> Self {
        let descriptors = (open_files / 2).min(limits::SHARED_DESCRIPTORS as u64) as usize;
        Self {
            descriptors: counter(descriptors),
            pipes: counter(limits::SHARED_PIPES),
            share: descriptors / 4,
        }
    }
}

impl Budget {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            reserved: counter(limits::RESERVED_DESCRIPTORS),
            share: counter(pool.share),
            connections: counter(limits::CONNECTIONS),
            dns_connections: counter(limits::DNS_CONNECTIONS),
            pipes: counter(limits::PIPES),
            pool,
        }
    }

    /// The step's socket, and two attempts to reach the server.
    pub fn connection(&self) -> Option<Lease> {
        self.descriptors(3)?.and(&self.connections, 1)
    }

    pub fn dns_connection(&self) -> Option<Lease> {
        self.descriptors(1)?.and(&self.dns_connections, 1)
    }

    /// Two record types, each asked of two servers.
    pub fn lookup(&self) -> Option<Lease> {
        self.descriptors(4)
    }

    pub fn pipe(&self) -> Option<Lease> {
        self.descriptors(2)?.and(&self.pipes, 1)?.and(&self.pool.pipes, 1)
    }

    fn descriptors(&self, count: u32) -> Option<Lease> {
        let take = |from| Lease(Vec::new()).and(from, count);
        take(&self.reserved).or_else(|| take(&self.share)?.and(&self.pool.descriptors, count))
    }
}

impl Lease {
    fn and(mut self, from: &Arc<Semaphore>, count: u32) -> Option<Self> {
        self.0.push(Arc::clone(from).try_acquire_many_owned(count).ok()?);
        Some(self)
    }
}

fn counter(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(pool: &Arc<Pool>) -> Vec<Lease> {
        let budget = Budget::new(Arc::clone(pool));
        std::iter::from_fn(|| budget.connection()).collect()
    }

    #[test]
    fn floods_leave_every_sandbox_its_reserve_and_give_all_back() {
        assert_eq!(flood(&Arc::new(Pool::new(u64::MAX))).len(), limits::CONNECTIONS);

        let pool = Arc::new(Pool::new(1200));
        let floods: Vec<_> = (0..6).map(|_| flood(&pool)).collect();
        assert_eq!(floods.iter().map(Vec::len).collect::<Vec<_>>(), [60, 60, 60, 60, 10, 10]);
        drop(floods);
        assert_eq!(flood(&pool).len(), 60);
    }
}
