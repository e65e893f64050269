//! Keeps a step from connecting to the runner's own proxy.
//!
//! A step that reached the proxy could ask it for any host, and so bypass the allowlist. A wildcard
//! or a range may cover the proxy by accident, and a step can point a name of its own at it. So the
//! proxy is refused under every name and address, unless an entry lists exactly that host and port.
//!
//! The runner does not resolve a name that it reaches through the proxy. So if such a name is an
//! alias of the proxy, only the proxy itself can refuse it.

use std::net::IpAddr;

use super::address::unwrap_ipv4;
use super::entry::{EgressEntry, EgressTarget};
use super::host::{Endpoint, Host};
use super::permit::EgressPermit;
use super::refusal::{EgressReason, EgressRefusal};

/// The further check on a connection that has the same port number as the runner's proxy.
#[derive(Clone, Copy, Debug)]
pub struct ProxyGuard<'a> {
    permit: &'a EgressPermit,
    proxy_host: &'a Host,
}

impl<'a> ProxyGuard<'a> {
    pub(super) fn if_needed(
        permit: &'a EgressPermit,
        proxy: &'a Endpoint,
        entries: &[EgressEntry],
    ) -> Option<Self> {
        if permit.port != proxy.port || entries.iter().any(|entry| lists_exactly(entry, permit)) {
            return None;
        }
        Some(Self { permit, proxy_host: &proxy.host })
    }

    /// Refuses the connection if its host is the proxy.
    ///
    /// `address` is what the step's host resolved to, if that is known. `proxy_addresses` are what
    /// the proxy's name resolved to, and `runner_addresses` are those of the runner's machine.
    pub fn admit(
        &self,
        address: Option<IpAddr>,
        proxy_addresses: &[IpAddr],
        runner_addresses: &[IpAddr],
    ) -> Result<(), EgressRefusal> {
        if self.permit.host == *self.proxy_host {
            return Err(self.permit.refusal(EgressReason::IsTheProxy));
        }
        let Some(address) = address.or(self.permit.host.literal_address()) else { return Ok(()) };

        let literal_proxy_address = self.proxy_host.literal_address();
        for proxy_address in proxy_addresses.iter().chain(&literal_proxy_address) {
            if reach_same_server(address, *proxy_address, runner_addresses) {
                return Err(self.permit.refusal(EgressReason::IsTheProxy));
            }
        }
        Ok(())
    }
}

/// A proxy on the runner's machine may listen on all of that machine's addresses, so any two of
/// those count as the same.
fn reach_same_server(first: IpAddr, second: IpAddr, runner_addresses: &[IpAddr]) -> bool {
    let is_runner = |address: IpAddr| {
        address.is_loopback() || address.is_unspecified() || runner_addresses.contains(&address)
    };
    let first = unwrap_ipv4(first);
    let second = unwrap_ipv4(second);
    first == second || (is_runner(first) && is_runner(second))
}

/// Whether the entry matches the permit's host and port, and no other host or port.
fn lists_exactly(entry: &EgressEntry, permit: &EgressPermit) -> bool {
    let is_single_host = match &entry.target {
        EgressTarget::Name(_) => true,
        EgressTarget::Below(_) => false,
        EgressTarget::Range(range) => range.single_address().is_some(),
    };
    is_single_host && entry.port == Some(permit.port) && entry.matches_host(&permit.host)
}
