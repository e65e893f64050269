//! Why a step's lookup or connection is refused.
//!
//! Each reason has a stable code, which the runner puts in the step's result and the audit log.

use std::fmt;

use super::host::Host;

/// A lookup or a connection that the policy refuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EgressRefusal {
    /// The host that the step wanted.
    pub host: Host,
    /// The port that it wanted. A lookup has none.
    pub port: Option<u16>,
    /// The cause.
    pub reason: EgressReason,
}

/// Why the policy refuses a lookup or a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EgressReason {
    /// No entry matches the name.
    NotListed,
    /// Entries match the host, but on other ports.
    PortNotListed,
    /// No entry contains the literal address.
    AddressNotListed,
    /// The address is not public, and no address entry or private range allows it.
    NonPublicAddress,
    /// The step connected to one name, and then named another host in TLS or HTTP.
    NameMismatch,
    /// The step connected to a name, and then named no host in TLS or HTTP.
    NameMissing,
    /// The host is the runner's proxy, and no entry lists exactly that host and port.
    IsTheProxy,
}

impl EgressReason {
    /// The stable code in answers and records.
    pub fn code(self) -> &'static str {
        match self {
            Self::NotListed => "not_listed",
            Self::PortNotListed => "port_not_listed",
            Self::AddressNotListed => "address_not_listed",
            Self::NonPublicAddress => "non_public_address",
            Self::NameMismatch => "name_mismatch",
            Self::NameMissing => "name_missing",
            Self::IsTheProxy => "is_the_proxy",
        }
    }
}

impl fmt::Display for EgressReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotListed => "no egress entry matches the name",
            Self::PortNotListed => "its egress entries are for other ports",
            Self::AddressNotListed => "a literal address needs an address entry in egress",
            Self::NonPublicAddress => {
                "a non-public address needs an address entry, or a listed name and private_ranges"
            }
            Self::NameMismatch => "it was named on a connection to another host",
            Self::NameMissing => "the TLS handshake or HTTP request names no host",
            Self::IsTheProxy => "the runner's proxy needs an entry for just its host and port",
        })
    }
}

impl fmt::Display for EgressRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.host)?;
        if let Some(port) = self.port {
            write!(f, " port {port}")?;
        }
        write!(f, " is refused: {}", self.reason)
    }
}

impl std::error::Error for EgressRefusal {}
