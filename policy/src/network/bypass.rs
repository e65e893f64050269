//! The entries of `no_proxy`: hosts that are reached directly and not through the proxy.
//!
//! An operator can paste the site's `NO_PROXY` variable, or its Java or Windows counterpart. An
//! entry only chooses the route. It allows a step nothing that its team's `egress` does not.

use std::fmt;

use ipnet::IpNet;

use super::error::ProxyError;
use crate::egress::{EgressEntry, EgressTarget, Host};
use crate::quote::excerpt;

/// One entry of `no_proxy`. It displays in a form that parses back to the same entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Bypass {
    /// `*`: every host.
    Everything,
    /// `<local>`: every name with no dot.
    DotlessNames,
    /// As in `egress`, except that a name also stands for every name below it.
    Hosts(EgressEntry),
}

impl Bypass {
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, ProxyError> {
        let entries = text.split(|c: char| c.is_whitespace() || ",;|".contains(c));
        entries.filter(|entry| !entry.is_empty()).map(Self::parse).collect()
    }

    fn parse(text: &str) -> Result<Self, ProxyError> {
        if text == "*" {
            return Ok(Self::Everything);
        }
        if text.eq_ignore_ascii_case("<local>") {
            return Ok(Self::DotlessNames);
        }
        let range = text.parse::<IpNet>().ok().or_else(|| parse_starred_range(text));
        let entry = match range {
            // Unlike `egress`, `no_proxy` accepts a range with host bits, such as 10.1.2.3/8.
            Some(range) => EgressEntry::parse(&range.trunc().to_string()),
            None => EgressEntry::parse(text.strip_prefix('.').unwrap_or(text)),
        };
        entry.map(Self::Hosts).map_err(|_| {
            // A pasted URL may hold a password before its "@".
            let without_login = text.rsplit('@').next().unwrap_or_default();
            ProxyError::Bypass(excerpt(without_login))
        })
    }

    /// Whether the entry matches a host and port. With no `port`, it must match on every port.
    pub(super) fn matches(&self, host: &Host, port: Option<u16>) -> bool {
        match self {
            Self::Everything => true,
            Self::DotlessNames => matches!(host, Host::Name(name) if !name.as_str().contains('.')),
            Self::Hosts(entry) => {
                let host_matches = entry.matches_host(host) || is_subdomain(host, entry);
                let port_matches = entry.port.is_none() || entry.port == port;
                host_matches && port_matches
            }
        }
    }
}

fn is_subdomain(host: &Host, entry: &EgressEntry) -> bool {
    match (host, &entry.target) {
        (Host::Name(name), EgressTarget::Name(domain)) => name.is_below(domain),
        _ => false,
    }
}

/// Reads `192.168.*` or `192.168.*.*` as `192.168.0.0/16`.
fn parse_starred_range(text: &str) -> Option<IpNet> {
    let fixed = text.strip_suffix(".*")?.trim_end_matches(".*");
    let fixed_octets = fixed.split('.').count();
    let zeros = ".0".repeat(4_usize.checked_sub(fixed_octets)?);
    let prefix_len = 8 * fixed_octets;
    format!("{fixed}{zeros}/{prefix_len}").parse().ok()
}

impl fmt::Display for Bypass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("*"),
            Self::DotlessNames => f.write_str("<local>"),
            Self::Hosts(entry) => entry.fmt(f),
        }
    }
}
