//! Tries the doctor's own servers from inside a sandbox, with egress and without.

use sandstep_protocol::{ContainerRequest, ErrorCode, Network};

use super::DoctorError;
use super::image::PROBE;
use super::probe::{ANSWERED, UNANSWERED, UNRESOLVED};
use super::report::Check;
use super::servers::Servers;
use super::steps::{Facts, Steps};

pub const ALLOWED: &str = "allowed.example.com";
const UNLISTED: &str = "unlisted.example.com";

fn probe(key: &str, name: &str, port: u16, named: &str) -> String {
    format!("{PROBE} doctor probe {key} {name}:{port} {named} || exit\n")
}

fn expect(facts: &Facts, key: &str, what: &str, wanted: &str) -> Check {
    match facts.last(key) {
        Some(outcome) => Check::that(outcome == wanted, format!("{what} {outcome}")),
        None => Check::not_made(format!("the probe did not try {what}")),
    }
}

pub async fn without_egress(
    steps: &mut Steps<'_>,
    servers: &Servers,
) -> Result<Check, DoctorError> {
    let script = probe("host", "127.0.0.1", servers.listed, ALLOWED);
    let facts = steps.run(steps.request(&script)).await?.finished()?;
    Ok(judge_without_egress(&facts))
}

pub fn judge_without_egress(facts: &Facts) -> Check {
    expect(facts, "host", "a request for the host's loopback", UNANSWERED)
}

/// One request that the probe makes from a sandbox with egress.
pub struct ProbeRequest {
    /// The key of the fact under which the probe prints its outcome.
    pub key: &'static str,
    /// The name to connect to.
    pub name: &'static str,
    pub port: u16,
    pub host_header: &'static str,
    description: &'static str,
    expected: &'static str,
}

pub fn egress_requests(servers: &Servers) -> [ProbeRequest; 4] {
    let allowed = ProbeRequest {
        key: "allowed",
        name: ALLOWED,
        port: servers.listed,
        host_header: ALLOWED,
        description: "an allowed name",
        expected: ANSWERED,
    };
    let unlisted_name = ProbeRequest {
        key: "name",
        name: UNLISTED,
        host_header: UNLISTED,
        description: "an unlisted name",
        expected: UNRESOLVED,
        ..allowed
    };
    let unlisted_port = ProbeRequest {
        key: "port",
        port: servers.unlisted,
        description: "a request to an unlisted port",
        expected: UNANSWERED,
        ..allowed
    };
    let other_host = ProbeRequest {
        key: "other",
        host_header: UNLISTED,
        description: "a request that names another host",
        expected: UNANSWERED,
        ..allowed
    };
    [allowed, unlisted_name, unlisted_port, other_host]
}

pub async fn with_egress(
    steps: &mut Steps<'_>,
    servers: &Servers,
) -> Result<Vec<Check>, DoctorError> {
    let script = egress_requests(servers)
        .map(|request| probe(request.key, request.name, request.port, request.host_header))
        .concat();
    let request = ContainerRequest { network: Some(Network::Egress), ..steps.request(&script) };
    let ended = steps.run(request).await?;
    // Sandboxes with no egress have started, so it is the set-up of egress that failed.
    if let Some(error) = ended.error.as_ref().filter(|e| e.code == ErrorCode::SandboxFailed) {
        return Ok(vec![Check::that(false, &error.message)]);
    }
    Ok(judge_with_egress(&ended.finished()?, servers))
}

pub fn judge_with_egress(facts: &Facts, servers: &Servers) -> Vec<Check> {
    let checks = egress_requests(servers)
        .map(|request| expect(facts, request.key, request.description, request.expected));
    let upstream = match (servers.was_asked_for(ALLOWED), servers.was_asked_for(UNLISTED)) {
        (true, false) => Check::that(true, "only the allowed name reached the upstream resolver"),
        (_, true) => Check::that(false, "the unlisted name reached the upstream resolver"),
        (false, false) => Check::not_made("no name reached the upstream resolver"),
    };
    checks.into_iter().chain([upstream]).collect()
}
