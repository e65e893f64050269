//! The fields that belong to one kind of work, such as a shell step: their types, defaults and limits.
//!
//! The values come straight from the caller. These checks are the same under every policy.

use std::ops::RangeInclusive;
use std::time::Duration;

use hyper::http::uri::PathAndQuery;
use sandstep_checkout::{GitRef, RefLookup, Selection};
use sandstep_policy::{Branch, CacheName};
use sandstep_protocol::{
    ContainerRequest, JobKind, Json, PullRequestFields, SessionRequest, ShellRequest, Sidecar,
    Transport,
};

use super::delivery::{
    check_commit_key, check_expected_sha, check_message, check_pass_exit_codes, check_pull_request,
    check_selection,
};
use super::error::{AdmitError, invalid};
use super::fields::{
    INPUT_VARIABLE, check_command, check_range, fits_in_a_variable, parse_optional,
};

const MAX_SIDECAR_PATH_BYTES: usize = 2048;
const DEFAULT_READY_TIMEOUT_MS: u64 = 30_000;
const READY_TIMEOUT_RANGE_MS: RangeInclusive<u64> = 1000..=300_000;

/// What a step is asked to do.
pub enum Work {
    Shell(ShellWork),
    Container(ContainerWork),
    Session(SessionWork),
}

/// Run a command in a checkout, and keep what it changes.
pub struct ShellWork {
    /// The branch to push to. If the request has none, this is its `ref`, and `push` is `false`.
    pub branch: Branch,
    /// Says which of the two `branch` is.
    lookup: RefLookup,
    /// Where the branch must be for the push, in hex.
    pub expected_sha: Option<String>,
    /// Takes the place of the idempotency key in the commit.
    pub commit_key: Option<String>,
    pub confirm_push: bool,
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

/// Keep a sandbox open, and run the commands that come later.
pub struct SessionWork {
    /// The branch to push to, or the revision to check out if `lookup` allows that.
    pub checkout: Option<Branch>,
    pub lookup: RefLookup,
    /// Set if the session starts where an earlier job was.
    pub start: Option<StartingPoint>,
    /// Which changes are committed or kept.
    pub selection: Selection,
    /// These three are the defaults of its commits. They are not masked yet.
    pub push: bool,
    pub message: Option<String>,
    pub pull_request: Option<PullRequestFields>,
    /// Where the branch must be for its first push, in hex.
    pub expected_sha: Option<String>,
    /// What the request asks for. `Admitted::session_times` has what the policy allows.
    pub(super) idle_timeout: Option<Duration>,
    pub(super) lifetime: Option<Duration>,
    requested_cache: Option<CacheName>,
}

/// What a session takes from an earlier job of the same connection and team.
pub struct StartingPoint {
    pub job_id: String,
    pub image_id: Option<String>,
    /// The commit that the job pushed, or else the one that it had checked out.
    pub commit: Option<String>,
    /// The SHA-256 of the job's patch, if that is to be applied.
    pub patch_sha256: Option<String>,
    /// How that patch differs from the job's changes, if it does.
    pub patch_flaw: Option<crate::store::PatchFlaw>,
}

impl StartingPoint {
    /// This is not so for a job that never had a checkout. One on an empty repository has only a patch.
    pub fn is_at_a_commit(&self) -> bool {
        self.commit.is_some() || self.patch_sha256.is_some()
    }
}

impl SessionWork {
    /// The branch that its commits go to.
    pub fn branch(&self) -> Option<&Branch> {
        self.checkout.as_ref().filter(|_| self.lookup == RefLookup::BranchOrNew)
    }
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
    pub(super) fn shell(
        request: ShellRequest,
        git_ref: Option<GitRef>,
    ) -> Result<Self, AdmitError> {
        let (branch, lookup) = match git_ref {
            Some(GitRef { name, lookup }) if request.branch.is_empty() => {
                refuse_without_branch([
                    ("push", request.push == Some(true)),
                    ("pullRequest", request.pull_request.is_some()),
                    ("expectedSha", request.expected_sha.is_some()),
                ])?;
                (name, lookup)
            }
            None if request.branch.is_empty() => {
                return Err(invalid("branch", "it is missing; give it, or \"ref\""));
            }
            _ => {
                let branch =
                    Branch::parse(&request.branch).map_err(|problem| invalid("branch", problem))?;
                (branch, RefLookup::BranchOrNew)
            }
        };
        Ok(Self::Shell(ShellWork {
            command: check_command(request.command)?,
            push: request.push.unwrap_or(lookup == RefLookup::BranchOrNew),
            lookup,
            expected_sha: check_expected_sha(request.expected_sha)?,
            commit_key: check_commit_key(request.commit_key)?,
            confirm_push: request.confirm_push.unwrap_or(false),
            requested_cache: parse_optional("cache", request.cache.as_deref(), CacheName::parse)?,
            selection: check_selection(request.paths.as_deref(), request.tracked_only)?,
            pass_exit_codes: check_pass_exit_codes(request.pass_exit_codes)?,
            message: check_message(request.message)?,
            pull_request: check_pull_request(request.pull_request, &branch)?,
            branch,
        }))
    }

    /// Checks a container request's own fields.
    pub(super) fn container(
        request: ContainerRequest,
        git_ref: Option<GitRef>,
    ) -> Result<Self, AdmitError> {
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
        let (checkout, lookup) = match git_ref {
            None => (checkout, lookup),
            Some(GitRef { name, lookup }) if checkout.is_none() => (Some(name), lookup),
            Some(_) => return Err(invalid("ref", "give either it or \"checkout\"")),
        };
        let work = ContainerWork { command, inputs, input_file, transport, checkout, lookup };
        Ok(Self::Container(work))
    }

    /// Checks a session request's own fields.
    pub(super) fn session(
        request: SessionRequest,
        git_ref: Option<GitRef>,
        start: Option<StartingPoint>,
    ) -> Result<Self, AdmitError> {
        let branch = parse_optional("branch", request.branch.as_deref(), Branch::parse)?;
        if branch.is_none() {
            refuse_without_branch([
                ("cache", request.cache.is_some()),
                ("paths", request.paths.is_some()),
                ("trackedOnly", request.tracked_only.is_some()),
                ("message", request.message.is_some()),
                ("pullRequest", request.pull_request.is_some()),
                ("expectedSha", request.expected_sha.is_some()),
            ])?;
        }
        let pull_request = match &branch {
            Some(branch) => check_pull_request(request.pull_request, branch)?,
            None => None,
        };
        let commit = start.as_ref().and_then(|start| start.commit.as_deref());
        let (checkout, lookup) = match (branch, git_ref) {
            (Some(branch), _) => (Some(branch), RefLookup::BranchOrNew),
            (None, Some(GitRef { name, lookup })) => (Some(name), lookup),
            (None, None) => {
                (parse_optional("fromJob", commit, Branch::parse)?, RefLookup::Revision)
            }
        };
        Ok(Self::Session(SessionWork {
            checkout,
            expected_sha: check_expected_sha(request.expected_sha)?,
            lookup,
            start,
            selection: check_selection(request.paths.as_deref(), request.tracked_only)?,
            push: request.push.unwrap_or(true),
            message: check_message(request.message)?,
            pull_request,
            idle_timeout: check_session_time("idleTimeoutMs", request.idle_timeout_ms)?,
            lifetime: check_session_time("lifetimeMs", request.lifetime_ms)?,
            requested_cache: parse_optional("cache", request.cache.as_deref(), CacheName::parse)?,
        }))
    }

    pub fn kind(&self) -> JobKind {
        match self {
            Self::Shell(_) | Self::Session(_) => JobKind::Shell,
            Self::Container(_) => JobKind::ContainerStep,
        }
    }

    /// The script for `sh -c`, or `None` for the image's entrypoint or a session.
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Shell(shell) => Some(&shell.command),
            Self::Container(container) => container.command.as_deref(),
            Self::Session(_) => None,
        }
    }

    /// The name to check out, if the step has a checkout.
    pub fn branch(&self) -> Option<&Branch> {
        match self {
            Self::Shell(shell) => Some(&shell.branch),
            Self::Container(container) => container.checkout.as_ref(),
            Self::Session(session) => session.checkout.as_ref(),
        }
    }

    /// How the name from [`Self::branch`] is resolved to a commit.
    pub fn lookup(&self) -> RefLookup {
        match self {
            Self::Shell(shell) => shell.lookup,
            Self::Container(container) => container.lookup,
            Self::Session(session) => session.lookup,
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

    /// The session's fields, if this is one.
    pub fn as_session(&self) -> Option<&SessionWork> {
        match self {
            Self::Session(session) => Some(session),
            Self::Shell(_) | Self::Container(_) => None,
        }
    }

    /// The commit message and the pull request that the request gave.
    pub(super) fn commit_fields(&self) -> (Option<&String>, Option<&PullRequestFields>) {
        match self {
            Self::Shell(ShellWork { message, pull_request, .. })
            | Self::Session(SessionWork { message, pull_request, .. }) => {
                (message.as_ref(), pull_request.as_ref())
            }
            Self::Container(_) => (None, None),
        }
    }

    /// Whether its changes are to be pushed. `None` if it has no branch for them.
    pub(super) fn pushes(&self) -> Option<bool> {
        match self {
            Self::Shell(shell) => Some(shell.push),
            Self::Session(session) => session.branch().map(|_| session.push),
            Self::Container(_) => None,
        }
    }

    pub(super) fn cache_name(&self) -> Option<&CacheName> {
        match self {
            Self::Shell(shell) => shell.requested_cache.as_ref(),
            Self::Session(session) => session.requested_cache.as_ref(),
            Self::Container(_) => None,
        }
    }
}

/// `fields` says of each field that needs a branch whether it is set.
fn refuse_without_branch<const N: usize>(
    fields: [(&'static str, bool); N],
) -> Result<(), AdmitError> {
    match fields.into_iter().find(|(_field, is_set)| *is_set) {
        Some((field, _)) => Err(invalid(field, "it needs \"branch\"")),
        None => Ok(()),
    }
}

fn check_session_time(
    field: &'static str,
    ms: Option<u64>,
) -> Result<Option<Duration>, AdmitError> {
    match ms {
        Some(ms @ ..1000) => Err(invalid(field, format!("{ms} is less than 1000"))),
        ms => Ok(ms.map(Duration::from_millis)),
    }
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
    fn a_command_is_measured_in_bytes() {
        assert!(check_command("e".repeat(131_071)).is_ok());
        assert!(check_command("é".repeat(65_536)).is_err());
    }

    #[test]
    fn a_sidecar_path_cannot_add_a_header() {
        assert!(check_path("p", "/run?mode=a%20b").is_ok());
        for text in ["/a\r\nHost: b", "/a b", "run", "http://example.com/"] {
            assert!(check_path("p", text).is_err(), "{text}");
        }
    }
}
