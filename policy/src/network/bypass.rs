//! `no_proxy`: the hosts that are dialled directly.

use std::fmt;

use ipnet::IpNet;

use super::ProxyError;
use crate::error::excerpt;
use crate::{EgressEntry, EgressTarget, Host};

/// One word of `no_proxy`. It displays in a form that parses back to the same rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Bypass {
    /// `*`.
    Everything,
    /// `<local>`: a name with no dot.
    Undotted,
    /// As in `egress`, except that a name also stands for every name below it.
    Hosts(EgressEntry),
}

impl Bypass {
    /// Reads the value of a `NO_PROXY` variable, or of its Java or Windows counterpart.
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, ProxyError> {
        let words = text.split(|c: char| c.is_whitespace() || ",;|".contains(c));
        words.filter(|word| !word.is_empty()).map(Self::parse).collect()
    }

    fn parse(word: &str) -> Result<Self, ProxyError> {
        if word == "*" {
            return Ok(Self::Everything);
        }
        if word.eq_ignore_ascii_case("<local>") {
            return Ok(Self::Undotted);
        }
        let range = word.parse::<IpNet>().ok().or_else(|| starred_range(word));
        let entry = match range {
            Some(range) => EgressEntry::parse(&range.trunc().to_string()),
            None => EgressEntry::parse(word.strip_prefix('.').unwrap_or(word)),
        };
        // A pasted URL may hold a password.
        let shown = || excerpt(word.rsplit('@').next().unwrap_or_default());
        entry.map(Self::Hosts).map_err(|_| ProxyError::Bypass(shown()))
    }

    /// With no `port`, whether it covers the host on every port.
    pub(super) fn covers(&self, host: &Host, port: Option<u16>) -> bool {
        match (self, host) {
            (Self::Everything, _) => true,
            (Self::Undotted, Host::Name(name)) => !name.as_str().contains('.'),
            (Self::Undotted, Host::Address(_)) => false,
            (Self::Hosts(entry), _) => {
                let below = matches!((&entry.target, host),
                    (EgressTarget::Name(domain), Host::Name(name)) if name.is_below(domain));
                (below || entry.names(host)) && (entry.port.is_none() || entry.port == port)
            }
        }
    }
}

/// `192.168.*` and `192.168.*.*`.
fn starred_range(word: &str) -> Option<IpNet> {
    let known = word.strip_suffix(".*")?.trim_end_matches(".*");
    let count = known.split('.').count();
    format!("{known}{}/{}", ".0".repeat(4_usize.checked_sub(count)?), 8 * count).parse().ok()
}

impl fmt::Display for Bypass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("*"),
            Self::Undotted => f.write_str("<local>"),
            Self::Hosts(entry) => entry.fmt(f),
        }
    }
}
