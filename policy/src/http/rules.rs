//! The decisions on a step's HTTP requests: which hosts are intercepted, and which methods and
//! paths are allowed there. The host, the method and the path come from the step.

use std::collections::BTreeMap;
use std::fmt;

use super::credential::TeamCredential;
use super::path::RequestPath;
use super::rule::{RequestMethod, RequestRule};
use crate::egress::{EgressEntry, HostName};

/// The `credentials`, `requests`, `max_requests` and `max_upload_bytes` of a team.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRules {
    pub(crate) credentials: Vec<TeamCredential>,
    /// The keys are names and wildcards, never addresses.
    pub(crate) requests: BTreeMap<EgressEntry, Vec<RequestRule>>,
    pub(super) max_requests: u64,
    pub(super) max_upload_bytes: Option<u64>,
}

/// Why a request is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllowedRequest<'a> {
    /// `requests` has no entry for the host.
    HostHasNoRules,
    /// This is the first rule that matches, with the key of `requests` that it is under.
    Rule(&'a EgressEntry, &'a RequestRule),
}

/// A host has rules, and none of them matches a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no request rule allows this; add \"{rule}\" to the team's requests for \"{hosts}\"")]
pub struct RequestNotListed {
    /// The key of `requests` to which the rule could be added.
    pub hosts: EgressEntry,
    /// The narrowest rule that would allow the request, in printable ASCII.
    pub rule: String,
}

impl HttpRules {
    /// Every host that has a credential or a rule. One may be listed more than once.
    pub fn intercepted_hosts(&self) -> impl Iterator<Item = &EgressEntry> {
        let with_credentials = self.credentials.iter().flat_map(|credential| &credential.hosts);
        with_credentials.chain(self.requests.keys())
    }

    /// Whether the relay reads the requests to this host and port. That does not depend on which
    /// credentials a step asks for, so a step that asks for none cannot bring a key of its own.
    pub fn intercepts(&self, host: &HostName, port: u16) -> bool {
        self.intercepted_hosts().any(|entry| entry.matches_name(host, port))
    }

    /// Decides on a request. If several keys of `requests` match the host, all their rules count.
    pub fn admit_request(
        &self,
        host: &HostName,
        port: u16,
        method: &RequestMethod,
        path: &RequestPath,
    ) -> Result<AllowedRequest<'_>, RequestNotListed> {
        for (hosts, rules) in &self.requests {
            if hosts.matches_name(host, port)
                && let Some(rule) = rules.iter().find(|rule| rule.matches(method, path))
            {
                return Ok(AllowedRequest::Rule(hosts, rule));
            }
        }
        match self.rules_key_for(host, port) {
            None => Ok(AllowedRequest::HostHasNoRules),
            Some(hosts) => {
                let rule = format!("{method} {}", path.printable);
                Err(RequestNotListed { hosts: hosts.clone(), rule })
            }
        }
    }

    /// Whether these rules have every rule that `other` has for a host. No rules at all allow anything.
    pub(crate) fn allows_all_that(&self, other: &Self, host: &HostName, port: u16) -> bool {
        let Some(own) = self.rules_for(host, port) else { return true };
        other.rules_for(host, port).is_some_and(|rules| rules.iter().all(|rule| own.contains(rule)))
    }

    fn rules_for(&self, host: &HostName, port: u16) -> Option<Vec<&RequestRule>> {
        self.rules_key_for(host, port)?;
        let matching = self.requests.iter().filter(|(hosts, _)| hosts.matches_name(host, port));
        Some(matching.flat_map(|(_, rules)| rules).collect())
    }

    /// A key of `requests` that matches the host and port. A name comes before a wildcard.
    pub fn rules_key_for(&self, host: &HostName, port: u16) -> Option<&EgressEntry> {
        self.requests.keys().find(|hosts| hosts.matches_name(host, port))
    }

    /// The team's credentials, in the order of their names.
    pub fn credentials(&self) -> &[TeamCredential] {
        &self.credentials
    }

    /// How many requests one step may send to intercepted hosts.
    pub fn max_requests(&self) -> u64 {
        self.max_requests
    }

    /// How many bytes one step may send to intercepted hosts, if that is limited.
    pub fn max_upload_bytes(&self) -> Option<u64> {
        self.max_upload_bytes
    }
}

impl fmt::Display for AllowedRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostHasNoRules => f.write_str("the host has no request rules"),
            Self::Rule(hosts, rule) => write!(f, "request rule \"{rule}\" for \"{hosts}\""),
        }
    }
}
