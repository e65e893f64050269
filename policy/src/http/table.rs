//! Reads a team's `credentials`, `requests`, `max_requests` and `max_upload_bytes`.
//!
//! The files that hold the keys are not opened here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::credential::TeamCredential;
use super::error::HttpRuleError;
use super::rule::RequestRule;
use super::rules::HttpRules;
use crate::egress::{EgressEntry, EgressTarget};
use crate::error::{PolicyError, Problem};
use crate::quantity::{Quantity, read_count, read_size};
use crate::quote::excerpt;
use crate::source::{Source, Text, parse_variable_name};

/// Each request is an entry of the audit log, so a step is limited even if the policy is silent.
const DEFAULT_MAX_REQUESTS: u64 = 100_000;
const HIGHEST_MAX_REQUESTS: u64 = 100_000_000;
const HIGHEST_MAX_UPLOAD_BYTES: u64 = 1 << 40;
const MAX_CREDENTIALS: usize = 64;
const MAX_RULES: usize = 4096;
const MAX_HEADER_BYTES: usize = 64;
const MAX_USER_BYTES: usize = 256;
const DEFAULT_HEADER: &str = "authorization";
/// The relay sets, checks or removes these headers itself.
const RESERVED_HEADERS: [&str; 13] = [
    "accept-encoding",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "range",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// One entry of `credentials`, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ file = \"PATH\", hosts = [\"HOST\"] }")]
pub(crate) struct CredentialTable {
    file: Text,
    hosts: Vec<Text>,
    header: Option<Text>,
    user: Option<Text>,
}

/// The four keys of a `[teams.NAME]` table, as written.
pub(crate) struct HttpTables<'a> {
    pub(crate) credentials: &'a BTreeMap<Text, CredentialTable>,
    pub(crate) requests: &'a BTreeMap<Text, Vec<Text>>,
    pub(crate) max_requests: &'a Quantity,
    pub(crate) max_upload_bytes: &'a Quantity,
}

impl HttpTables<'_> {
    /// `secrets` are the team's, whose names a credential may not have.
    pub(crate) fn read(
        &self,
        source: &Source,
        secrets: &BTreeMap<String, PathBuf>,
    ) -> Result<HttpRules, PolicyError> {
        let max_requests = read_count(source, self.max_requests, 1..=HIGHEST_MAX_REQUESTS)?;
        Ok(HttpRules {
            credentials: self.read_credentials(source, secrets)?,
            requests: self.read_requests(source)?,
            max_requests: max_requests.unwrap_or(DEFAULT_MAX_REQUESTS),
            max_upload_bytes: read_size(
                source,
                self.max_upload_bytes,
                1..=HIGHEST_MAX_UPLOAD_BYTES,
            )?,
        })
    }

    fn read_credentials(
        &self,
        source: &Source,
        secrets: &BTreeMap<String, PathBuf>,
    ) -> Result<Vec<TeamCredential>, PolicyError> {
        let mut credentials = BTreeMap::new();
        for (key, table) in self.credentials {
            let name = source.parse(key, parse_variable_name)?;
            if credentials.contains_key(&name) {
                return Err(source.error(key, Problem::Repeated(name)));
            }
            if secrets.contains_key(&name) {
                return Err(source.error(key, HttpRuleError::AlsoASecret(name)));
            }
            if table.hosts.is_empty() {
                return Err(source.error(key, HttpRuleError::NoHosts(name)));
            }
            if credentials.len() == MAX_CREDENTIALS {
                return Err(
                    source.error(key, HttpRuleError::TooMany(MAX_CREDENTIALS, "credentials"))
                );
            }
            let header = source.parse_optional(&table.header, parse_header)?;
            let credential = TeamCredential {
                name: name.clone(),
                file: source.path(&table.file)?,
                hosts: source.parse_each(&table.hosts, parse_hosts)?,
                header: header.unwrap_or_else(|| DEFAULT_HEADER.to_owned()),
                user: source.parse_optional(&table.user, parse_user)?,
            };
            credentials.insert(name, credential);
        }
        Ok(credentials.into_values().collect())
    }

    fn read_requests(
        &self,
        source: &Source,
    ) -> Result<BTreeMap<EgressEntry, Vec<RequestRule>>, PolicyError> {
        let mut requests = BTreeMap::new();
        let mut rule_count = 0;
        for (key, rules) in self.requests {
            let hosts = source.parse(key, parse_hosts)?;
            if requests.contains_key(&hosts) {
                return Err(source.error(key, Problem::Repeated(hosts.to_string())));
            }
            rule_count += rules.len();
            if rule_count > MAX_RULES {
                return Err(source.error(key, HttpRuleError::TooMany(MAX_RULES, "request rules")));
            }
            requests.insert(hosts, source.parse_each(rules, RequestRule::parse)?);
        }
        Ok(requests)
    }
}

/// The relay does not inspect a connection to a literal address, so only names can be intercepted.
fn parse_hosts(text: &str) -> Result<EgressEntry, Problem> {
    let entry = EgressEntry::parse(text)?;
    if matches!(entry.target, EgressTarget::Range(_)) {
        return Err(HttpRuleError::Address(excerpt(text)).into());
    }
    Ok(entry)
}

fn parse_user(text: &str) -> Result<String, HttpRuleError> {
    if text.len() > MAX_USER_BYTES || text.contains(':') {
        return Err(HttpRuleError::User);
    }
    Ok(text.to_owned())
}

fn parse_header(text: &str) -> Result<String, HttpRuleError> {
    let name = text.to_ascii_lowercase();
    let is_valid = (1..=MAX_HEADER_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && !RESERVED_HEADERS.contains(&name.as_str());
    if is_valid {
        return Ok(name);
    }
    // If `NAME: KEY` was written by mistake, the key is left out of the error.
    let before_value = text.split_inclusive([':', ' ']).next().unwrap_or_default();
    Err(HttpRuleError::Header(excerpt(before_value)))
}
