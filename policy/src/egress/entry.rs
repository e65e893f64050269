//! One entry of a team's `egress` list: how it is written, and which hosts and ports it matches.
//!
//! The operator writes entries. A form that might be misread, such as a URL or a bare `*`, is an
//! error that says what to write instead.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use url::Url;

use super::address::AddressRange;
use super::error::{Cause, EgressError};
use super::host::{Host, HostName};
use crate::quote::excerpt;

/// Some hosts, on one port or on all. It displays in a form that parses back to the same entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EgressEntry {
    /// The hosts.
    pub target: EgressTarget,
    /// The port. `None` matches every port.
    pub port: Option<u16>,
}

/// The hosts of an entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EgressTarget {
    /// `example.com`: that name.
    Name(HostName),
    /// `*.example.com`: any name below that domain, but not the domain itself.
    Below(HostName),
    /// `10.20.1.0/24`: literal addresses.
    Range(AddressRange),
}

impl EgressEntry {
    /// Reads a host, `*.host`, an address or a range, each with an optional `:port`.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        Self::read(text).map_err(|cause| EgressError::new(text, "an egress entry", cause))
    }

    fn read(text: &str) -> Result<Self, Cause> {
        if looks_like_url(text) {
            return Err(Cause::Url(excerpt(&entry_to_suggest(text))));
        }
        if text.contains(|c: char| c.is_whitespace() || c == ',' || c == ';') {
            return Err(Cause::SeveralHosts);
        }
        let (target, port) = split_port(text);
        let target = EgressTarget::read(target)?;
        let port = match port {
            Some(digits) => Some(read_port(digits)?),
            None => None,
        };
        Ok(Self { target, port })
    }

    /// Whether the entry matches this host, whatever its port.
    pub fn matches_host(&self, host: &Host) -> bool {
        match (&self.target, host) {
            (target, Host::Name(name)) => target.matches_name(name),
            (EgressTarget::Range(range), Host::Address(address)) => range.contains(*address),
            _ => false,
        }
    }

    /// Whether the entry matches this port, whatever its host.
    pub fn matches_port(&self, port: u16) -> bool {
        self.port.is_none_or(|listed| listed == port)
    }

    /// Whether the entry matches this name on this port.
    pub fn matches_name(&self, name: &HostName, port: u16) -> bool {
        self.target.matches_name(name) && self.matches_port(port)
    }

    /// The names and ports that both entries match, if there are any. Addresses do not count.
    pub(crate) fn shared_names(&self, other: &Self) -> Option<Self> {
        let target = if self.target.includes_names(&other.target) {
            &other.target
        } else if other.target.includes_names(&self.target) {
            &self.target
        } else {
            return None;
        };
        if other.port.is_some_and(|port| !self.matches_port(port)) {
            return None;
        }
        Some(Self { target: target.clone(), port: self.port.or(other.port) })
    }

    /// Whether this entry matches every name and port that `other` does.
    pub(crate) fn includes_names(&self, other: &Self) -> bool {
        self.shared_names(other).as_ref() == Some(other)
    }
}

impl EgressTarget {
    fn matches_name(&self, name: &HostName) -> bool {
        match self {
            Self::Name(listed) => name == listed,
            Self::Below(domain) => name.is_below(domain),
            Self::Range(_) => false,
        }
    }

    fn includes_names(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Name(name)) => self.matches_name(name),
            (Self::Below(domain), Self::Below(inner)) => inner == domain || inner.is_below(domain),
            _ => false,
        }
    }

    fn read(text: &str) -> Result<Self, Cause> {
        if matches!(text, "*" | "*." | "*.*" | "**") {
            return Err(Cause::BareStar);
        }
        if let Some(domain) = text.strip_prefix("*.")
            && !domain.contains('*')
        {
            return HostName::from_unicode(domain).map(Self::Below);
        }
        if text.contains('*') || text.starts_with('.') {
            return Err(Cause::Wildcard);
        }
        if text.contains([':', '/']) || text.parse::<Ipv4Addr>().is_ok() {
            return AddressRange::read(text).map(Self::Range);
        }
        HostName::from_unicode(text).map(Self::Name)
    }
}

/// Whether the text has a scheme, a user, or a path after a name. A range has a slash too, but
/// after an address.
fn looks_like_url(text: &str) -> bool {
    if text.contains("://") || text.contains('@') {
        return true;
    }
    let Some((authority, _path)) = text.split_once('/') else { return false };
    let (host, _port) = split_port(authority);
    HostName::from_unicode(host).is_ok()
}

/// The host and port of a URL, which its error offers as the entry to write.
fn entry_to_suggest(text: &str) -> String {
    const EXAMPLE_HOST: &str = "example.com";
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("any://{text}") };
    let Ok(url) = Url::parse(&with_scheme) else { return EXAMPLE_HOST.to_owned() };
    let host = url.host_str().unwrap_or(EXAMPLE_HOST);
    match url.port() {
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

/// Splits `HOST:PORT` at its last colon, unless that colon is part of an IPv6 address.
fn split_port(text: &str) -> (&str, Option<&str>) {
    let Some((host, port)) = text.rsplit_once(':') else { return (text, None) };
    // A closing bracket or a prefix length marks the end of an IPv6 address.
    let is_inside_ipv6 = host.contains(':') && !host.contains([']', '/']);
    if is_inside_ipv6 { (text, None) } else { (host, Some(port)) }
}

fn read_port(text: &str) -> Result<u16, Cause> {
    let port: u16 = text.parse().map_err(|_| Cause::Port)?;
    if port == 0 || text.starts_with('+') {
        return Err(Cause::Port);
    }
    Ok(port)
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
            EgressTarget::Name(name) => write!(f, "{name}")?,
            EgressTarget::Below(domain) => write!(f, "*.{domain}")?,
            EgressTarget::Range(range) if range.is_ipv6() && self.port.is_some() => {
                write!(f, "[{range}]")?;
            }
            EgressTarget::Range(range) => write!(f, "{range}")?,
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}
