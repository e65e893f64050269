//! The permits that the egress checks return.
//!
//! Their fields are private to `egress`, so the relay can get one only by passing the check that
//! makes it. The last check, on the names in TLS and HTTP, is [`AllowedAddress::admit_name`].

use std::fmt;
use std::net::SocketAddr;

use super::address::AddressRange;
use super::entry::EgressEntry;
use super::host::{Endpoint, Host, HostName};
use super::mode::EgressMode;
use super::refusal::{EgressReason, EgressRefusal};

/// Why a host is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedBecause {
    /// This is the first entry of the allowlist that matches.
    Entry(EgressEntry),
    /// The team has `egress = []`, which allows every public host.
    EmptyList,
    /// The allowlist refuses the host for this reason, but this mode lets it through.
    Waived(EgressMode, EgressReason),
}

/// A host and port that passed the allowlist. The host's address must still be checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EgressPermit {
    pub(super) host: Host,
    pub(super) port: u16,
    pub(super) allowed_because: AllowedBecause,
}

/// An address that the relay may connect to for a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedAddress {
    pub(super) address: SocketAddr,
    pub(super) port: u16,
    pub(super) non_public_range: Option<AddressRange>,
    pub(super) required_name: Option<HostName>,
    /// Whether a ClientHello or an HTTP request may name no host at all. That is so only if the
    /// step could also reach this address and port literally, where no name is checked.
    pub(super) may_omit_name: bool,
}

/// A host and port that the relay may ask the runner's proxy for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedTunnel {
    pub(super) target: Endpoint,
    pub(super) non_public_range: Option<AddressRange>,
    pub(super) required_name: Option<HostName>,
}

impl EgressPermit {
    /// The host that the step asked for.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The port that the step asked for.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Why this host and port are allowed.
    pub fn allowed_because(&self) -> &AllowedBecause {
        &self.allowed_because
    }

    /// The refusal of this host and port by a later check.
    pub(super) fn refusal(&self, reason: EgressReason) -> EgressRefusal {
        EgressRefusal { host: self.host.clone(), port: Some(self.port), reason }
    }
}

impl AllowedTunnel {
    /// The host and port to ask the proxy for.
    pub fn target(&self) -> &Endpoint {
        &self.target
    }

    /// If the target is a non-public address, the address entry or private range that allows it.
    pub fn non_public_range(&self) -> Option<AddressRange> {
        self.non_public_range
    }

    /// The permit for the connection, once the proxy at `proxy_address` has opened the tunnel.
    pub fn through(self, proxy_address: SocketAddr) -> AllowedAddress {
        AllowedAddress {
            address: proxy_address,
            port: self.target.port,
            non_public_range: self.non_public_range,
            required_name: self.required_name,
            may_omit_name: false,
        }
    }
}

impl AllowedAddress {
    /// The address to connect to: the server's, which was checked, or the proxy's for a tunnel. Never
    /// connect to the name instead, since a second lookup could give another address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The server's port. Behind a proxy, that is not the port of [`Self::address`].
    pub fn port(&self) -> u16 {
        self.port
    }

    /// If the address is not public, the address entry or private range that allows it.
    pub fn non_public_range(&self) -> Option<AddressRange> {
        self.non_public_range
    }

    /// The name that TLS and HTTP must carry on this connection, if they are checked.
    pub fn required_name(&self) -> Option<&HostName> {
        self.required_name.as_ref()
    }

    /// Decides on the host that a ClientHello or an HTTP request names, or on its naming none.
    ///
    /// One address can serve many sites, of which the allowlist may have only one. A client that
    /// names no host gets the server's default site, which may belong to somebody else.
    pub fn admit_name(&self, named: Option<&Host>) -> Result<(), EgressRefusal> {
        let Some(required) = &self.required_name else { return Ok(()) };
        let refusal = |host, reason| EgressRefusal { host, port: Some(self.port), reason };
        match named {
            Some(Host::Name(name)) if name == required => Ok(()),
            Some(other) => Err(refusal(other.clone(), EgressReason::NameMismatch)),
            None if self.may_omit_name => Ok(()),
            None => Err(refusal(Host::Name(required.clone()), EgressReason::NameMissing)),
        }
    }
}

impl fmt::Display for AllowedBecause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(entry) => write!(f, "egress entry \"{entry}\""),
            Self::EmptyList => f.write_str("egress = [], which allows every public host"),
            Self::Waived(mode, reason) => write!(f, "egress_mode = \"{mode}\", although {reason}"),
        }
    }
}
