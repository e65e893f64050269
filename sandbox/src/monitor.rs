//! Watches a sandbox's cgroup, for code that does not hold the sandbox itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::cgroup::Counters;
use crate::confinement::Confinement;
use crate::error::SandboxError;
use crate::kernel_memory;

/// How often a sandbox's limits are read while a command runs.
const LIMIT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Asks the kernel about one sandbox.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) confinement: Arc<Confinement>,
    pub(crate) has_overlay: bool,
}

impl Monitor {
    /// Checks that the limits still hold, and returns the counters.
    pub async fn check_limits(&self) -> Result<Counters, SandboxError> {
        let read = |confinement: &Confinement| match confinement.lifted_limit() {
            Some(gap) => Err(SandboxError::LimitLifted(gap)),
            None => Ok(confinement.cgroup.counters()),
        };
        self.confinement.read(read).await
    }

    /// What the sandbox has used so far.
    pub async fn counters(&self) -> Counters {
        self.confinement.read(|confinement| confinement.cgroup.counters()).await
    }

    /// Whether init is the only process, so that nothing can happen until the runner gives an order.
    pub async fn is_quiet(&self) -> bool {
        self.confinement.init_is_alone().await
    }

    /// Moves what the sandbox has written to its own disk, if it has one, onto the host's disk.
    /// Others can then fill that without harm to these files.
    pub async fn flush_disk(&self) {
        if let Some(disk) = &self.confinement.own_disk {
            disk.flush_and_measure().await;
        }
    }

    /// Waits until one of the sandbox's limits no longer holds, which may be never.
    pub async fn wait_for_lifted_limit(&self) -> SandboxError {
        loop {
            sleep(LIMIT_CHECK_INTERVAL).await;
            if let Some(gap) = self.confinement.read(Confinement::lifted_limit).await {
                return SandboxError::LimitLifted(gap);
            }
        }
    }

    /// Waits until the sandbox may be using memory that its cgroup does not count, which may be never.
    pub async fn wait_for_uncharged_memory(&self) -> SandboxError {
        if !self.has_overlay {
            std::future::pending::<()>().await;
        }
        kernel_memory::wait_until_grown().await;
        SandboxError::KernelMemory
    }
}
