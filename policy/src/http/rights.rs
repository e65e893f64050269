//! Describes a team's credentials and request rules for people. Nothing is decided here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::rules::HttpRules;
use crate::egress::{EgressEntry, EgressMode, EgressRules};

/// A team's credentials and request rules, for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpRights {
    /// Each credential, by its name.
    pub credentials: BTreeMap<String, CredentialRights>,
    /// The rules, by the hosts that they limit.
    pub requests: BTreeMap<String, Vec<String>>,
    /// How many requests one step may send to intercepted hosts.
    pub max_requests: u64,
    /// How many bytes it may send to them. `None` means any number.
    pub max_upload_bytes: Option<u64>,
}

/// One credential, for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CredentialRights {
    /// The file that holds its key.
    pub file: PathBuf,
    /// The hosts that may get the key.
    pub hosts: Vec<String>,
    /// The header that carries it.
    pub header: String,
    /// The only user that a Basic login may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl HttpRules {
    /// The rules with every default filled in.
    pub fn rights(&self) -> HttpRights {
        let mut credentials = BTreeMap::new();
        for credential in &self.credentials {
            let rights = CredentialRights {
                file: credential.file.clone(),
                hosts: credential.hosts.iter().map(ToString::to_string).collect(),
                header: credential.header.clone(),
                user: credential.user.clone(),
            };
            credentials.insert(credential.name.clone(), rights);
        }
        let mut requests = BTreeMap::new();
        for (hosts, rules) in &self.requests {
            requests.insert(hosts.to_string(), rules.iter().map(ToString::to_string).collect());
        }
        HttpRights {
            credentials,
            requests,
            max_requests: self.max_requests,
            max_upload_bytes: self.max_upload_bytes,
        }
    }

    /// A warning for each intercepted host that the team's `egress` does not let a step reach.
    pub(crate) fn unreachable_host_warnings(&self, egress: Option<&EgressRules>) -> Vec<String> {
        let mut warnings = Vec::new();
        for hosts in self.intercepted_hosts() {
            let warning = format!(
                "\"{hosts}\" has a credential or request rules, but no step can reach it; \
                 add it to egress"
            );
            if !egress.is_some_and(|rules| may_reach(rules, hosts)) && !warnings.contains(&warning)
            {
                warnings.push(warning);
            }
        }
        warnings
    }
}

fn may_reach(rules: &EgressRules, hosts: &EgressEntry) -> bool {
    rules.entries().is_empty()
        || rules.mode() != EgressMode::Enforce
        || rules.entries().iter().any(|entry| entry.shared_names(hosts).is_some())
}
