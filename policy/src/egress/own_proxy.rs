//! Keeps steps from the runner's proxy, which would take them to any host that they ask it for.

use std::net::IpAddr;

use super::address::unwrapped;
use super::{EgressEntry, EgressPermit, EgressReason, EgressRefusal, EgressTarget, Host};
use crate::Endpoint;

/// Stands before a connection to the proxy's port that no entry allows in so many words.
#[derive(Clone, Copy, Debug)]
pub struct ProxyGuard<'a> {
    permit: &'a EgressPermit,
    proxy: &'a Host,
}

impl<'a> ProxyGuard<'a> {
    pub(super) fn new(
        permit: &'a EgressPermit,
        proxy: &'a Endpoint,
        entries: &[EgressEntry],
    ) -> Option<Self> {
        let guarded = permit.port == proxy.port && !entries.iter().any(|e| is_just(e, permit));
        guarded.then_some(Self { permit, proxy: &proxy.host })
    }

    /// Decides on the permitted host, at `address` if that is known. `resolved` are the addresses
    /// of the proxy's name, and `own` those of the runner's host.
    pub fn admit(
        &self,
        address: Option<IpAddr>,
        resolved: &[IpAddr],
        own: &[IpAddr],
    ) -> Result<(), EgressRefusal> {
        let EgressPermit { host, port, .. } = self.permit;
        // A proxy on the runner's host may listen on every address of it.
        let is_here = |at: IpAddr| at.is_loopback() || at.is_unspecified() || own.contains(&at);
        let is_proxy = |address: IpAddr| {
            let known = resolved.iter().copied().chain(literal(self.proxy));
            known.map(unwrapped).any(|at| at == address || (is_here(at) && is_here(address)))
        };
        if host == self.proxy || address.or(literal(host)).map(unwrapped).is_some_and(is_proxy) {
            let reason = EgressReason::IsTheProxy;
            return Err(EgressRefusal { host: host.clone(), port: Some(*port), reason });
        }
        Ok(())
    }
}

fn literal(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Address(address) => Some(*address),
        Host::Name(_) => None,
    }
}

/// Whether the entry is about this host and port, and no other.
fn is_just(entry: &EgressEntry, permit: &EgressPermit) -> bool {
    let one_host = match &entry.target {
        EgressTarget::Name(_) => true,
        EgressTarget::Below(_) => false,
        EgressTarget::Range(range) => range.net().prefix_len() == range.net().max_prefix_len(),
    };
    one_host && entry.port == Some(permit.port) && entry.names(&permit.host)
}
