//! The decisions on a step's lookups and connections.
//!
//! Two rules apply independently. The allowlist says which hosts a step may ask for, and an
//! empty list or the `egress_mode` can waive it. A non-public address is refused in every mode,
//! unless an address entry or `private_ranges` allows it. Behind a proxy, the addresses of a name
//! are not seen, and so not checked. The rules come from the operator; all else is hostile.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use super::address::{AddressRange, non_public_block};
use super::entry::{EgressEntry, EgressTarget};
use super::host::{Endpoint, Host, HostName};
use super::mode::EgressMode;
use super::permit::{AllowedAddress, AllowedBecause, AllowedTunnel, EgressPermit};
use super::proxy_guard::ProxyGuard;
use super::refusal::{EgressReason, EgressRefusal};
use crate::network::Proxy;

/// The `egress`, `egress_mode` and `private_ranges` of a team that has egress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EgressRules {
    entries: Vec<EgressEntry>,
    mode: EgressMode,
    private_ranges: Vec<AddressRange>,
    proxy: Option<Arc<Proxy>>,
    /// No host is allowed, although `entries` is empty.
    is_closed: bool,
}

impl EgressRules {
    /// Rules for a runner with no proxy. An empty list of entries allows every public host.
    pub fn new(
        entries: Vec<EgressEntry>,
        mode: EgressMode,
        private_ranges: Vec<AddressRange>,
    ) -> Self {
        Self { entries, mode, private_ranges, proxy: None, is_closed: false }
    }

    /// Rules that allow no host at all, for a step that may reach only its own services.
    pub fn closed() -> Self {
        Self { is_closed: true, ..Self::new(Vec::new(), EgressMode::Enforce, Vec::new()) }
    }

    pub(crate) fn with_proxy(self, proxy: Option<Arc<Proxy>>) -> Self {
        Self { proxy, ..self }
    }

    /// The allowlist, in the file's order.
    pub fn entries(&self) -> &[EgressEntry] {
        &self.entries
    }

    /// How strictly the allowlist is applied.
    pub fn mode(&self) -> EgressMode {
        self.mode
    }

    /// Non-public addresses that an allowed name may resolve to.
    pub fn private_ranges(&self) -> &[AddressRange] {
        &self.private_ranges
    }

    /// Decides whether a step may look a name up. It may if the name is allowed on any port.
    pub fn admit_lookup(&self, name: &HostName) -> Result<AllowedBecause, EgressRefusal> {
        self.admit_host(&Host::Name(name.clone()), None)
    }

    /// Decides whether a step may connect to a host and port.
    pub fn admit_connection(&self, host: &Host, port: u16) -> Result<EgressPermit, EgressRefusal> {
        let allowed_because = self.admit_host(host, Some(port))?;
        Ok(EgressPermit { host: host.clone(), port, allowed_because })
    }

    /// Every mode checks the allowlist in the same way. They differ only in what follows a miss.
    fn admit_host(&self, host: &Host, port: Option<u16>) -> Result<AllowedBecause, EgressRefusal> {
        let reason = match self.check_allowlist(host, port) {
            Ok(allowed_because) => return Ok(allowed_because),
            Err(reason) => reason,
        };
        match self.mode {
            EgressMode::Enforce => Err(EgressRefusal { host: host.clone(), port, reason }),
            EgressMode::Audit | EgressMode::Off => Ok(AllowedBecause::Waived(self.mode, reason)),
        }
    }

    /// Finds the first entry that matches. With no `port`, an entry for any port matches.
    fn check_allowlist(
        &self,
        host: &Host,
        port: Option<u16>,
    ) -> Result<AllowedBecause, EgressReason> {
        if self.entries.is_empty() && !self.is_closed {
            return Ok(AllowedBecause::EmptyList);
        }
        let mut reason = match host {
            Host::Name(_) => EgressReason::NotListed,
            Host::Address(_) => EgressReason::AddressNotListed,
        };
        for entry in &self.entries {
            if !entry.matches_host(host) {
                continue;
            }
            if port.is_none_or(|port| entry.matches_port(port)) {
                return Ok(AllowedBecause::Entry(entry.clone()));
            }
            reason = EgressReason::PortNotListed;
        }
        Err(reason)
    }

    /// Decides whether the relay may connect to one address of a permitted host.
    /// `runner_addresses` are those of the runner's own machine, which count as non-public.
    pub fn admit_address(
        &self,
        permit: &EgressPermit,
        address: IpAddr,
        runner_addresses: &[IpAddr],
    ) -> Result<AllowedAddress, EgressRefusal> {
        let non_public_range = self.check_address(permit, address, runner_addresses)?;

        let is_public = non_public_range.is_none();
        let required_name = match &permit.host {
            Host::Name(_) if self.mode == EgressMode::Off && is_public => None,
            Host::Name(name) => Some(name.clone()),
            Host::Address(_) => None,
        };
        let address = SocketAddr::new(address.to_canonical(), permit.port);
        let may_omit_name =
            required_name.is_some() && self.allows_literal_address(address, runner_addresses);
        Ok(AllowedAddress {
            address,
            port: permit.port,
            non_public_range,
            required_name,
            may_omit_name,
        })
    }

    /// Refuses the proxy's address, and a non-public one that nothing allows. For a non-public
    /// address that is allowed, returns the range that allows it.
    fn check_address(
        &self,
        permit: &EgressPermit,
        address: IpAddr,
        runner_addresses: &[IpAddr],
    ) -> Result<Option<AddressRange>, EgressRefusal> {
        let non_public_range = match non_public_block(address, runner_addresses) {
            Some(block) => Some(self.admit_non_public(permit, address, block)?),
            None => None,
        };
        self.check_not_proxy(permit, Some(address), runner_addresses)?;
        Ok(non_public_range)
    }

    /// Finds the address entry or the private range that allows `address`, which lies in the
    /// non-public `block`.
    fn admit_non_public(
        &self,
        permit: &EgressPermit,
        address: IpAddr,
        block: IpNet,
    ) -> Result<AddressRange, EgressRefusal> {
        for entry in &self.entries {
            let EgressTarget::Range(range) = entry.target else { continue };
            // An entry wider than the block, such as 0.0.0.0/0, allows only its public addresses.
            if range.is_within(block) && range.contains(address) && entry.matches_port(permit.port)
            {
                return Ok(range);
            }
        }
        if may_use_private_ranges(permit)
            && let Some(range) = self.private_ranges.iter().find(|range| range.contains(address))
        {
            return Ok(*range);
        }
        Err(permit.refusal(EgressReason::NonPublicAddress))
    }

    /// Whether a step that asked for this address itself, with no name, would be connected to it
    /// directly.
    fn allows_literal_address(&self, address: SocketAddr, runner_addresses: &[IpAddr]) -> bool {
        let host = Host::Address(address.ip());
        if self.proxy_for(&host, Some(address.port())).is_some() {
            return false;
        }
        let Ok(permit) = self.admit_connection(&host, address.port()) else { return false };
        self.check_address(&permit, address.ip(), runner_addresses).is_ok()
    }

    /// Decides whether the proxy may be asked for a tunnel to a permitted host.
    ///
    /// A literal address is checked as in [`Self::admit_address`]. A name is resolved by the proxy,
    /// so its addresses cannot be checked here.
    pub fn admit_tunnel(
        &self,
        permit: &EgressPermit,
        runner_addresses: &[IpAddr],
    ) -> Result<AllowedTunnel, EgressRefusal> {
        let target = Endpoint { host: permit.host.clone(), port: permit.port };
        let name = match &permit.host {
            Host::Name(name) => name,
            Host::Address(address) => {
                let allowed = self.admit_address(permit, *address, runner_addresses)?;
                let non_public_range = allowed.non_public_range;
                return Ok(AllowedTunnel { target, non_public_range, required_name: None });
            }
        };
        let is_listed = matches!(permit.allowed_because, AllowedBecause::Entry(_));
        if !is_listed && !is_in_public_dns_namespace(name) {
            return Err(permit.refusal(EgressReason::NonPublicAddress));
        }
        self.check_not_proxy(permit, None, runner_addresses)?;

        // Mode "off" skips the name check only for a public address. The address is unknown here,
        // so it counts as private whenever the policy would allow it to be.
        let may_be_private =
            is_listed || (may_use_private_ranges(permit) && !self.private_ranges.is_empty());
        let skips_name_check = self.mode == EgressMode::Off && !may_be_private;
        let required_name = if skips_name_check { None } else { Some(name.clone()) };
        Ok(AllowedTunnel { target, non_public_range: None, required_name })
    }

    /// The proxy through which a host is reached, or `None` if it is reached directly. With no
    /// `port`, this gives the proxy if any port of the host is reached through it.
    pub fn proxy_for(&self, host: &Host, port: Option<u16>) -> Option<&Proxy> {
        let proxy = self.proxy.as_deref()?;
        match proxy.bypass_reason(host, port) {
            Some(_) => None,
            None => Some(proxy),
        }
    }

    /// The proxy and a further check, if this connection could be one to the proxy itself. The
    /// relay must then resolve the proxy's name, and call [`ProxyGuard::admit`] with the result.
    pub fn proxy_guard<'a>(
        &'a self,
        permit: &'a EgressPermit,
    ) -> Option<(&'a Proxy, ProxyGuard<'a>)> {
        let proxy = self.proxy.as_deref()?;
        let guard = ProxyGuard::if_needed(permit, proxy.address(), &self.entries)?;
        Some((proxy, guard))
    }

    /// Refuses a connection to the proxy itself, as far as that shows without resolving its name.
    fn check_not_proxy(
        &self,
        permit: &EgressPermit,
        address: Option<IpAddr>,
        runner_addresses: &[IpAddr],
    ) -> Result<(), EgressRefusal> {
        let Some((_, guard)) = self.proxy_guard(permit) else { return Ok(()) };
        // This crate resolves no name. The relay repeats the check with the proxy's addresses.
        let resolved_proxy_addresses = [];
        guard.admit(address, &resolved_proxy_addresses, runner_addresses)
    }
}

/// Whether `private_ranges` applies to this connection.
fn may_use_private_ranges(permit: &EgressPermit) -> bool {
    match permit.allowed_because {
        AllowedBecause::Entry(_) => matches!(permit.host, Host::Name(_)),
        AllowedBecause::EmptyList => true,
        // Anyone can point a name of their own at a private address. So a host that got through
        // only because of the mode must be public.
        AllowedBecause::Waived(..) => false,
    }
}

/// Whether a name is under a public suffix such as `com`. Names such as `metadata` and
/// `db.internal` are not: the proxy would resolve them to hosts of its own network.
fn is_in_public_dns_namespace(name: &HostName) -> bool {
    let name = name.as_str();
    let has_public_suffix = psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known());
    has_public_suffix && name.contains('.') && !name.ends_with(".arpa")
}
