//! `sandstep policy explain`: what the runner would decide, and by which rule.
//!
//! Each answer comes from the `admit_…` method that the runner itself calls. No name is resolved,
//! and the runner's own addresses are not known, so the notes say where those could matter.

use std::net::IpAddr;
use std::str::FromStr;

use serde::Serialize;

use super::explain_request::{RequestUrl, RequestVerdict, check_request};
use crate::branch::Branch;
use crate::connection::Connection;
use crate::egress::{
    AddressRange, EgressEntry, EgressError, EgressPermit, EgressRefusal, EgressRules, EgressTarget,
    Host,
};
use crate::http::RequestMethod;
use crate::image::ImageRef;
use crate::quote::{quote, quote_path};
use crate::team::Team;

/// The port that is tried when neither the question nor an entry has one.
const DEFAULT_PORT: u16 = 443;

/// One host, on one port or on any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    host: Host,
    port: Option<u16>,
}

/// Why a text is not a [`Destination`].
#[derive(Debug, thiserror::Error)]
pub enum DestinationError {
    /// It is not a host at all.
    #[error(transparent)]
    Syntax(#[from] EgressError),
    /// It is a wildcard or a range.
    #[error("name one host, not a wildcard or a range")]
    Several,
}

impl FromStr for Destination {
    type Err = DestinationError;

    fn from_str(text: &str) -> Result<Self, DestinationError> {
        if let Ok(host) = Host::parse(text.trim()) {
            return Ok(Self { host, port: None });
        }
        let EgressEntry { target, port } = text.trim().parse()?;
        let host = match target {
            EgressTarget::Name(name) => Some(Host::Name(name)),
            EgressTarget::Range(range) => range.single_address().map(Host::Address),
            EgressTarget::Below(_) => None,
        };
        Ok(Self { host: host.ok_or(DestinationError::Several)?, port })
    }
}

/// Something that a step or a caller may try.
#[derive(Clone, Debug)]
pub enum Question {
    /// Running an image.
    Image(ImageRef),
    /// Connecting to a host. The address, if given, is what its name is assumed to resolve to.
    Host(Destination, Option<IpAddr>),
    /// Sending an HTTP request. The address is as for a host.
    Request(RequestMethod, RequestUrl, Option<IpAddr>),
    /// Pushing to a branch.
    Branch(Branch),
    /// Changing a path, given from the repository's root.
    Path(String),
    /// Being given a secret.
    Secret(String),
    /// Using a credential.
    Credential(String),
    /// Acting for the team, with a uid and groups.
    Caller(u32, Vec<u32>),
}

/// What the runner would decide.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    /// Whether the runner would allow it.
    pub allowed: bool,
    /// The rule that allows it, or the refusal that the runner would give.
    pub rule: String,
    /// What else follows, and what the decision depends on.
    pub notes: Vec<String>,
}

impl Explanation {
    fn allowed_by(rule: impl ToString) -> Self {
        Self { allowed: true, rule: rule.to_string(), notes: Vec::new() }
    }

    fn refused(refusal: impl ToString) -> Self {
        Self { allowed: false, rule: refusal.to_string(), notes: Vec::new() }
    }
}

/// Puts a question to a team's rules, as the runner would.
pub fn explain(team: &Team, question: &Question) -> Explanation {
    match question {
        Question::Image(image) => explain_image(team, image),
        Question::Host(destination, resolved) => explain_host(team, destination, *resolved),
        Question::Request(method, url, resolved) => explain_request(team, method, url, *resolved),
        Question::Branch(branch) => explain_branch(team, branch),
        Question::Path(path) => explain_path(team, path),
        Question::Secret(name) => explain_secret(team, name),
        Question::Credential(name) => explain_credential(team, name),
        Question::Caller(uid, groups) => explain_caller(team, *uid, groups),
    }
}

/// As [`explain`], for a step on one of the team's connections, which can have rules of its own.
pub fn explain_on(connection: &Connection, team: &Team, question: &Question) -> Explanation {
    let mut answer = explain(team, question);
    if !answer.allowed {
        return answer;
    }
    let refusal = match question {
        Question::Branch(branch) => connection.admit_push(branch).err().map(Explanation::refused),
        Question::Path(path) => {
            connection.admit_path(as_in_a_commit(path).as_bytes()).err().map(Explanation::refused)
        }
        _ => None,
    };
    if matches!(question, Question::Branch(_)) && connection.push_rules.push_branches.is_some() {
        answer.notes.push("it matches the connection's own push_branches".into());
    }
    refusal.unwrap_or(answer)
}

fn explain_image(team: &Team, image: &ImageRef) -> Explanation {
    let allowed = match team.admit_image(image) {
        Ok(allowed) => allowed,
        Err(refusal) => return Explanation::refused(refusal),
    };
    let mut notes = Vec::new();
    if allowed.reference() != image {
        notes.push(format!("a pin runs \"{}\" in its place", allowed.reference()));
    }
    if let Some(user) = allowed.user {
        notes.push(format!("image_users runs it as {user}"));
    }
    let keys: Vec<_> =
        allowed.signing_keys().iter().map(|key| quote_path(key).to_string()).collect();
    if !keys.is_empty() {
        notes.push(format!("it runs only with a cosign signature by {}", keys.join(" or ")));
    }
    Explanation { notes, ..Explanation::allowed_by(allowed.rule()) }
}

fn explain_host(team: &Team, destination: &Destination, resolved: Option<IpAddr>) -> Explanation {
    let Some(rules) = team.egress() else {
        let name = team.name();
        return Explanation::refused(format!(
            "team {name:?} has no egress key, so it reaches nothing"
        ));
    };
    let host = &destination.host;
    let address = host.literal_address().or(resolved);
    let port = destination.port.unwrap_or_else(|| port_to_try(rules, host, address));
    let connection = match try_connection(rules, host, port, address) {
        Ok(connection) => connection,
        Err(refusal) => return Explanation::refused(refusal),
    };

    let mut notes = Vec::new();
    if let Some(proxy) = &team.network().proxy {
        notes.push(match proxy.bypass_reason(host, Some(port)) {
            Some(reason) => format!("it is dialled directly: {reason}"),
            None => format!("it goes through the proxy {proxy}, whose own rules apply too"),
        });
    }
    if matches!(host, Host::Name(_)) && rules.proxy_for(host, Some(port)).is_some() {
        notes.push("the proxy resolves the name, so the runner vets no address".into());
    } else {
        notes.push(address_note(address, connection.non_public_range));
    }
    if matches!(host, Host::Name(name) if team.http().intercepts(name, port)) {
        notes.push("the host is intercepted: only HTTP passes, and each request is checked".into());
    }
    Explanation { notes, ..Explanation::allowed_by(connection.permit.allowed_because()) }
}

fn explain_request(
    team: &Team,
    method: &RequestMethod,
    url: &RequestUrl,
    resolved: Option<IpAddr>,
) -> Explanation {
    let destination = Destination { host: url.host.clone(), port: Some(url.port) };
    let connection = explain_host(team, &destination, resolved);
    if !connection.allowed {
        return connection;
    }
    match check_request(team, method, url) {
        Ok(RequestVerdict { rule, mut notes }) => {
            notes.push(format!("the host is allowed by {}", connection.rule));
            notes.extend(connection.notes);
            Explanation { notes, ..Explanation::allowed_by(rule) }
        }
        Err(refusal) => Explanation::refused(refusal),
    }
}

struct AllowedConnection {
    permit: EgressPermit,
    non_public_range: Option<AddressRange>,
}

/// Makes the relay's checks, as far as the host's address is known.
fn try_connection(
    rules: &EgressRules,
    host: &Host,
    port: u16,
    address: Option<IpAddr>,
) -> Result<AllowedConnection, EgressRefusal> {
    let runner_addresses = [];
    let permit = rules.admit_connection(host, port)?;
    let non_public_range = if rules.proxy_for(host, Some(port)).is_some() {
        rules.admit_tunnel(&permit, &runner_addresses)?.non_public_range()
    } else if let Some(address) = address {
        rules.admit_address(&permit, address, &runner_addresses)?.non_public_range()
    } else {
        None
    };
    Ok(AllowedConnection { permit, non_public_range })
}

/// For a question with no port: the first port listed for the host on which it would be allowed.
fn port_to_try(rules: &EgressRules, host: &Host, address: Option<IpAddr>) -> u16 {
    for entry in rules.entries() {
        let port = entry.port.unwrap_or(DEFAULT_PORT);
        if entry.matches_host(host) && try_connection(rules, host, port, address).is_ok() {
            return port;
        }
    }
    DEFAULT_PORT
}

fn address_note(address: Option<IpAddr>, non_public_range: Option<AddressRange>) -> String {
    let Some(address) = address else {
        return "a non-public address needs private_ranges or an address entry too".into();
    };
    match non_public_range {
        Some(range) => format!("{address} is not public; \"{range}\" opens it"),
        None => format!("{address} is public, unless it is one of the runner's own addresses"),
    }
}

fn explain_branch(team: &Team, branch: &Branch) -> Explanation {
    if let Err(refusal) = team.admit_push(branch) {
        return Explanation::refused(refusal);
    }
    let patterns = team.push_rules.push_branches.as_deref().unwrap_or_default();
    let rule = match patterns.iter().find(|pattern| pattern.matches(branch.as_str().as_bytes())) {
        Some(pattern) => format!("push_branches entry {:?}", quote(pattern.written())),
        None => "the team has no push_branches, so any branch is allowed".into(),
    };
    Explanation::allowed_by(rule)
}

/// A person may type `./a//b`, where a commit has `a/b`.
fn as_in_a_commit(path: &str) -> String {
    let components: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    components.join("/")
}

fn explain_path(team: &Team, path: &str) -> Explanation {
    match team.admit_path(as_in_a_commit(path).as_bytes()) {
        Ok(()) => Explanation::allowed_by("no protected_paths entry matches"),
        Err(refusal) => Explanation::refused(refusal),
    }
}

fn explain_secret(team: &Team, name: &str) -> Explanation {
    match team.admit_secret(name) {
        Ok(file) => {
            Explanation::allowed_by(format!("secrets entry {name:?}, from {}", quote_path(file)))
        }
        Err(refusal) => Explanation::refused(refusal),
    }
}

fn explain_credential(team: &Team, name: &str) -> Explanation {
    let credential = match team.admit_credential(name) {
        Ok(credential) => credential,
        Err(refusal) => return Explanation::refused(refusal),
    };
    let header = credential.header();
    let notes =
        credential.hosts.iter().map(|hosts| format!("its key goes to \"{hosts}\", in {header}"));
    let rule = format!("credentials entry {name:?}, from {}", quote_path(credential.file()));
    Explanation { notes: notes.collect(), ..Explanation::allowed_by(rule) }
}

fn explain_caller(team: &Team, uid: u32, groups: &[u32]) -> Explanation {
    let Some(callers) = &team.callers else {
        let rule = "the team has no caller_uids or caller_gids, so any caller is allowed";
        return Explanation::allowed_by(rule);
    };
    if let Err(refusal) = team.admit_caller(uid, groups) {
        let mut notes = Vec::new();
        if !callers.gids.is_empty() {
            notes.push(format!("it is allowed if it is in one of the groups {:?}", callers.gids));
        }
        return Explanation { notes, ..Explanation::refused(refusal) };
    }
    let rule = match groups.iter().find(|gid| callers.gids.contains(gid)) {
        Some(gid) if !callers.uids.contains(&uid) => format!("caller_gids entry {gid}"),
        _ => format!("caller_uids entry {uid}"),
    };
    Explanation::allowed_by(rule)
}
