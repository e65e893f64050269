//! The fields that belong to one kind of step, shell or container: their types, defaults and limits.
//!
//! The values come straight from the caller. These checks are the same under every policy.

use std::ops::RangeInclusive;
use std::time::Duration;

use hyper::http::uri::PathAndQuery;
use sandstep_checkout::{RefLookup, Selection};
use sandstep_policy::{Branch, CacheName};
use sandstep_protocol::{
    ContainerRequest, JobKind, Json, PullRequestFields, ShellRequest, Sidecar, Transport,
};

use super::delivery::{check_message, check_pass_exit_codes, check_pull_request, check_selection};
use super::error::{AdmitError, invalid};
use super::fields::{INPUT_VARIABLE, check_range, fits_in_a_variable, parse_optional};

const MAX_COMMAND_CHARS: usize = 8000;
const MAX_SIDECAR_PATH_BYTES: usize = 2048;
const DEFAULT_READY_TIMEOUT_MS: u64 = 30_000;
const READY_TIMEOUT_RANGE_MS: RangeInclusive<u64> = 1000..=300_000;

/// What a step is asked to do.
pub enum Work {
    Shell(ShellWork),
    Container(ContainerWork),
}

/// Run a command in a checkout, and keep what it changes.
pub struct ShellWork {
    /// The branch to check out and push to.
    pub branch: Branch,
    pub command: String,
    /// With `false`, the changes are only stored as a patch.
    pub push: bool,
    /// Which changes are committed.
    pub selection: Selection,
    /// The exit codes after which the changes are delivered.
    pub pass_exit_codes: Vec<i32>,
    /// These two are not masked yet.
    pub message: Option<String>,
    pub pull_request: Option<PullRequestFields>,
    /// The cache that the request asks for. `Admitted::cache` has it once the policy allows it.
    requested_cache: Option<CacheName>,
}

/// Run an image on JSON inputs, and return its JSON result.
pub struct ContainerWork {
    /// With `None`, the image's entrypoint runs.
    pub command: Option<String>,
    /// A JSON object.
    pub inputs: Json,
    /// Whether the step also gets its inputs as a file.
    pub input_file: bool,
    pub transport: ResultTransport,
    /// The branch, tag or commit to check out.
    pub checkout: Option<Branch>,
    /// How the name in `checkout` is resolved.
    pub lookup: RefLookup,
}

/// How a container step returns its result.
pub enum ResultTransport {
    /// It prints one JSON value.
    Stdout,
    /// It prints one JSON event a line.
    Ndjson,
    /// It serves HTTP, and the runner posts the inputs to it.
    Sidecar(SidecarEndpoint),
}

/// Where a sidecar serves HTTP, on the sandbox's own loopback.
pub struct SidecarEndpoint {
    pub port: u16,
    /// Where the inputs are posted.
    pub request_path: PathAndQuery,
    /// What is polled until it answers 2xx.
    pub readiness_path: PathAndQuery,
    pub ready_timeout: Duration,
}

impl Work {
    /// Checks a shell request's own fields.
    pub(super) fn shell(request: ShellRequest) -> Result<Self, AdmitError> {
        let branch =
            Branch::parse(&request.branch).map_err(|problem| invalid("branch", problem))?;
        Ok(Self::Shell(ShellWork {
            command: check_command(request.command)?,
            push: request.push.unwrap_or(true),
            requested_cache: parse_optional("cache", request.cache.as_deref(), CacheName::parse)?,
            selection: check_selection(request.paths.as_deref(), request.tracked_only)?,
            pass_exit_codes: check_pass_exit_codes(request.pass_exit_codes)?,
            message: check_message(request.message)?,
            pull_request: check_pull_request(request.pull_request, &branch)?,
            branch,
        }))
    }

    /// Checks a container request's own fields.
    pub(super) fn container(request: ContainerRequest) -> Result<Self, AdmitError> {
        // Only the sidecar transport looks at `sidecar`. A workflow spec often keeps that table
        // when its author switches to another transport.
        let transport = match request.transport.unwrap_or_default() {
            Transport::Stdout => ResultTransport::Stdout,
            Transport::Ndjson => ResultTransport::Ndjson,
            Transport::Sidecar => ResultTransport::Sidecar(check_sidecar(request.sidecar)?),
        };
        let command = match request.command {
            Some(command) => Some(check_command(command)?),
            None => None,
        };

        let inputs = check_inputs(request.inputs)?;
        let input_file = request.input_file.unwrap_or(false);
        let is_sidecar = matches!(transport, ResultTransport::Sidecar(_));
        let needs_variable = !input_file && !is_sidecar;
        if needs_variable && !fits_in_a_variable(INPUT_VARIABLE, inputs.as_str()) {
            return Err(AdmitError::InputsTooLarge { bytes: inputs.as_str().len() });
        }

        let checkout = parse_optional("checkout", request.checkout.as_deref(), Branch::parse)?;
        let lookup = match request.checkout_fallback {
            Some(true) if checkout.is_some() => RefLookup::RevisionOrBase,
            Some(true) => return Err(invalid("checkoutFallback", "it needs \"checkout\"")),
            Some(false) | None => RefLookup::Revision,
        };
        let work = ContainerWork { command, inputs, input_file, transport, checkout, lookup };
        Ok(Self::Container(work))
    }

    pub fn kind(&self) -> JobKind {
        match self {
            Self::Shell(_) => JobKind::Shell,
            Self::Container(_) => JobKind::ContainerStep,
        }
    }

    /// The script for `sh -c`, or `None` if the image's entrypoint runs.
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Shell(shell) => Some(&shell.command),
            Self::Container(container) => container.command.as_deref(),
        }
    }

    /// The name to check out, if the step has a checkout.
    pub fn branch(&self) -> Option<&Branch> {
        match self {
            Self::Shell(shell) => Some(&shell.branch),
            Self::Container(container) => container.checkout.as_ref(),
        }
    }

    /// How the name from [`Self::branch`] is resolved to a commit.
    pub fn lookup(&self) -> RefLookup {
        match self {
            Self::Shell(_) => RefLookup::BranchOrNew,
            Self::Container(container) => container.lookup,
        }
    }

    /// Where the step serves HTTP, if it is a sidecar.
    pub fn sidecar(&self) -> Option<&SidecarEndpoint> {
        let Self::Container(container) = self else { return None };
        match &container.transport {
            ResultTransport::Sidecar(endpoint) => Some(endpoint),
            ResultTransport::Stdout | ResultTransport::Ndjson => None,
        }
    }

    pub(super) fn cache_name(&self) -> Option<&CacheName> {
        match self {
            Self::Shell(shell) => shell.requested_cache.as_ref(),
            Self::Container(_) => None,
        }
    }
}

fn check_command(command: String) -> Result<String, AdmitError> {
    if command.trim().is_empty() {
        return Err(invalid("command", "it is empty"));
    }
    if command.contains('\0') {
        return Err(invalid("command", "it holds a NUL character"));
    }
    let chars = command.chars().count();
    if chars > MAX_COMMAND_CHARS {
        let problem = format!("{chars} characters, and the limit is {MAX_COMMAND_CHARS}");
        return Err(invalid("command", problem));
    }
    Ok(command)
}

fn check_inputs(inputs: Option<Json>) -> Result<Json, AdmitError> {
    match inputs {
        None => Json::parse(b"{}").map_err(|problem| invalid("inputs", problem)),
        Some(inputs) if inputs.as_str().starts_with('{') => Ok(inputs),
        Some(_) => Err(invalid("inputs", "it must be an object")),
    }
}

fn check_sidecar(sidecar: Option<Sidecar>) -> Result<SidecarEndpoint, AdmitError> {
    let Some(sidecar) = sidecar else {
        return Err(invalid("sidecar", "the sidecar transport needs it, with at least a \"port\""));
    };
    let request_path = sidecar.request_path.as_deref().unwrap_or("/");
    let request_path = check_path("sidecar.requestPath", request_path)?;
    let ready_ms = sidecar.ready_timeout_ms.unwrap_or(DEFAULT_READY_TIMEOUT_MS);
    let ready_ms = check_range("sidecar.readyTimeoutMs", ready_ms, READY_TIMEOUT_RANGE_MS)?;
    let port = check_range("sidecar.port", sidecar.port, 1..=u16::MAX)?;
    let readiness_path = match &sidecar.readiness_path {
        Some(path) => check_path("sidecar.readinessPath", path)?,
        None => request_path.clone(),
    };
    let ready_timeout = Duration::from_millis(ready_ms);
    Ok(SidecarEndpoint { port, request_path, readiness_path, ready_timeout })
}

/// Parses a path that goes into an HTTP request line, where a space or a line break would let the
/// caller add headers.
fn check_path(field: &'static str, path: &str) -> Result<PathAndQuery, AdmitError> {
    if !path.starts_with('/') || path.len() > MAX_SIDECAR_PATH_BYTES {
        let problem = format!("it must start with / and be at most {MAX_SIDECAR_PATH_BYTES} bytes");
        return Err(invalid(field, problem));
    }
    path.parse().map_err(|problem| invalid(field, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_measured_in_characters() {
        assert!(check_command("é".repeat(8000)).is_ok());
        assert!(check_command("e".repeat(8001)).is_err());
    }

    #[test]
    fn a_sidecar_path_cannot_add_a_header() {
        assert!(check_path("p", "/run?mode=a%20b").is_ok());
        for text in ["/a\r\nHost: b", "/a b", "run", "http://example.com/"] {
            assert!(check_path("p", text).is_err(), "{text}");
        }
    }
}
