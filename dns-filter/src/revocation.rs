//! Withholds from a running step the hosts that a reload of the policy has taken from it.
//!
//! These checks come on top of those of the policy that admitted the step. So a reload never lets a
//! running step reach more.

use std::future::pending;
use std::net::IpAddr;
use std::sync::Arc;

use sandstep_policy::{EgressPermit, Grant, HostName, Policy};
use tokio::sync::watch;

/// A step's rights, and the policy that is in force at any time.
#[derive(Clone)]
pub struct Revocations {
    grant: Arc<Grant>,
    policies: watch::Receiver<Arc<Policy>>,
}

impl Revocations {
    /// `policies` gives the policy in force.
    pub fn new(grant: Arc<Grant>, mut policies: watch::Receiver<Arc<Policy>>) -> Self {
        // A reload may have come since the step was admitted.
        policies.mark_changed();
        Self { grant, policies }
    }

    pub(crate) fn keeps_name(&self, name: &HostName) -> bool {
        self.grant.keeps_name(&self.policies.borrow(), name)
    }

    pub(crate) fn keeps_host(&self, permit: &EgressPermit) -> bool {
        self.grant.keeps_host(&self.policies.borrow(), permit.host(), permit.port())
    }

    pub(crate) fn keeps_address(
        &self,
        permit: &EgressPermit,
        address: IpAddr,
        runner_addresses: &[IpAddr],
    ) -> bool {
        let destination = (permit.host(), permit.port());
        self.grant.keeps_address(&self.policies.borrow(), destination, address, runner_addresses)
    }

    /// Waits until an open connection is no longer allowed, which may be never. `address` is the
    /// server's, unless the connection goes through a proxy.
    pub(crate) async fn wait_until_revoked(
        mut self,
        permit: EgressPermit,
        address: Option<IpAddr>,
        runner_addresses: Arc<[IpAddr]>,
    ) {
        while self.policies.changed().await.is_ok() {
            let keeps_address = |address| self.keeps_address(&permit, address, &runner_addresses);
            if !(self.keeps_host(&permit) && address.is_none_or(keeps_address)) {
                return;
            }
        }
        pending().await
    }
}
