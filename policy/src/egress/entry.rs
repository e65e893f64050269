//! One entry of an `egress` list.

use std::fmt;
use std::str::FromStr;

use url::Url;

use super::error::{Cause, EgressError};
use super::{AddressRange, Host, HostName};
use crate::error::excerpt;

/// Hosts, on one port or on all. It displays in a form that parses back to the same entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EgressEntry {
    /// The hosts.
    pub target: EgressTarget,
    /// `None` is every port.
    pub port: Option<u16>,
}

/// The hosts of an entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EgressTarget {
    /// `example.com`: that name.
    Name(HostName),
    /// `*.example.com`: any name below it, but not itself.
    Below(HostName),
    /// `10.20.1.0/24`: literal addresses.
    Range(AddressRange),
}

impl EgressEntry {
    /// Reads a host, `*.host`, an address or a range, each with an optional `:port`.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        Self::read(text).map_err(|cause| cause.of(text, "an egress entry"))
    }

    fn read(text: &str) -> Result<Self, Cause> {
        if let Some(host) = host_of_url(text) {
            return Err(Cause::Url(excerpt(&host)));
        }
        if text.contains(|c: char| c.is_whitespace() || c == ',' || c == ';') {
            return Err(Cause::Several);
        }
        let (target, port) = split_port(text);
        Ok(Self { target: EgressTarget::read(target)?, port: port.map(read_port).transpose()? })
    }

    /// Whether the entry is about this host, on whichever port.
    pub fn names(&self, host: &Host) -> bool {
        match (&self.target, host) {
            (EgressTarget::Name(listed), Host::Name(name)) => name == listed,
            (EgressTarget::Below(domain), Host::Name(name)) => name.is_below(domain),
            (EgressTarget::Range(range), Host::Address(address)) => range.contains(*address),
            _ => false,
        }
    }

    /// Whether the entry is about this port.
    pub fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|listed| listed == port)
    }
}

impl EgressTarget {
    fn read(text: &str) -> Result<Self, Cause> {
        match text.strip_prefix("*.") {
            _ if matches!(text, "*" | "*." | "*.*" | "**") => Err(Cause::BareStar),
            Some(domain) if !domain.contains('*') => {
                HostName::from_unicode(domain).map(Self::Below)
            }
            _ if text.contains('*') || text.starts_with('.') => Err(Cause::Wildcard),
            _ if text.contains([':', '/']) || text.parse::<std::net::Ipv4Addr>().is_ok() => {
                AddressRange::read(text).map(Self::Range)
            }
            _ => HostName::from_unicode(text).map(Self::Name),
        }
    }
}

/// What to write in place of a URL, or of a name with a path or a user.
fn host_of_url(text: &str) -> Option<String> {
    let url = match text.split_once('/') {
        _ if text.contains("://") => Url::parse(text),
        Some((front, _)) if HostName::from_unicode(split_port(front).0).is_ok() => {
            Url::parse(&format!("any://{text}"))
        }
        _ if text.contains('@') => Url::parse(&format!("any://{text}")),
        _ => return None,
    };
    let url = url.ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or("example.com");
    Some(match url.as_ref().and_then(Url::port) {
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    })
}

/// The last colon starts a port unless it is part of an IPv6 address.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((front, port)) if !front.contains(':') || front.contains([']', '/']) => {
            (front, Some(port))
        }
        _ => (text, None),
    }
}

fn read_port(text: &str) -> Result<u16, Cause> {
    text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+')).ok_or(Cause::Port)
}

impl FromStr for EgressEntry {
    type Err = EgressError;

    fn from_str(text: &str) -> Result<Self, EgressError> {
        Self::parse(text)
    }
}

impl fmt::Display for EgressEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            EgressTarget::Name(name) => write!(f, "{name}"),
            EgressTarget::Below(domain) => write!(f, "*.{domain}"),
            EgressTarget::Range(range) if range.is_ipv6() && self.port.is_some() => {
                write!(f, "[{range}]")
            }
            EgressTarget::Range(range) => write!(f, "{range}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
