//! A node as a request to the runner.
//!
//! The runner refuses a key that comes back with another request, so nothing here may depend on
//! the time or on the process.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use sandstep_protocol::{
    CommonFields, ContainerRequest, History, Json, Network, PullRequestFields, PushRequest,
    Service, ShellRequest, Sidecar, Transport,
};
use sandstep_workflow::spec::{self, ContainerStep, Glob, PushPatch, Sandbox, Shell};
use sandstep_workflow::{Data, Task};

use super::send::Request;
use super::{HandlerError, RunnerAccess};

/// The label that holds a task's key, by which its job can be found again.
pub const KEY_LABEL: &str = "sandstep.step";
const NODE_LABEL: &str = "sandstep.node";

pub fn shell(
    shell: &Shell,
    sandbox: &Sandbox,
    inputs: &Data,
    task: &Task,
    runner_access: &RunnerAccess,
) -> Result<Request, HandlerError> {
    let input =
        |name, otherwise| inputs.get(name).and_then(Data::as_str).unwrap_or(otherwise).to_owned();
    Ok(Request::Shell(ShellRequest {
        image: input("image", &sandbox.image),
        command: input("command", &shell.command),
        branch: branch_of_shell(inputs, runner_access).to_owned(),
        push: shell.push,
        cache: shell.cache.as_deref().map(str::to_owned),
        message: shell.message.clone().map(|message| message.0),
        paths: shell.paths.as_deref().map(globs),
        tracked_only: shell.tracked_only,
        pass_exit_codes: shell.pass_exit_codes.as_deref().map(exit_codes),
        pull_request: shell.pull_request.as_deref().map(pull_request),
        git_ref: text_input(inputs, "ref")?.or(sandbox.git_ref.as_deref()).map(String::from),
        expected_sha: text_input(inputs, "expectedSha")?
            .or(shell.expected_sha.as_deref())
            .map(String::from),
        ..ShellRequest::from_common(with_checkout(
            sandbox,
            common_fields(sandbox, task, runner_access),
        ))
    }))
}

pub fn branch_of_shell<'a>(inputs: &'a Data, runner_access: &'a RunnerAccess) -> &'a str {
    inputs.get("branch").and_then(Data::as_str).unwrap_or(&runner_access.branch)
}

/// A value of another type is an error, since the node would run at the wrong commit without it.
fn text_input<'a>(inputs: &'a Data, name: &str) -> Result<Option<&'a str>, HandlerError> {
    match inputs.get(name) {
        None | Some(Data::Null) => Ok(None),
        Some(value) => {
            let not_text =
                || HandlerError::permanent(format!("its input {name:?} is not a string"));
            value.as_str().map(Some).ok_or_else(not_text)
        }
    }
}

pub fn container(
    step: &ContainerStep,
    sandbox: &Sandbox,
    inputs: &Data,
    checkout: Option<&str>,
    task: &Task,
    runner_access: &RunnerAccess,
) -> Result<Request, serde_json::Error> {
    let mut common = common_fields(sandbox, task, runner_access);
    if checkout.is_some() || sandbox.git_ref.is_some() {
        common = with_checkout(sandbox, common);
    }
    // A `ref` of its own replaces the branch that the node would get.
    let checkout = checkout.filter(|_| sandbox.git_ref.is_none());
    Ok(Request::Container(ContainerRequest {
        command: step.command.as_deref().map(String::from),
        inputs: Some(Json::of(inputs)?),
        checkout: checkout.map(String::from),
        // The run's own branch does not exist until a step has pushed to it. Any other name must.
        checkout_fallback: (checkout == Some(&runner_access.branch)).then_some(true),
        input_file: step.input_file,
        transport: step.transport.map(|transport| match transport {
            spec::Transport::Stdout => Transport::Stdout,
            spec::Transport::Ndjson => Transport::Ndjson,
            spec::Transport::Sidecar => Transport::Sidecar,
        }),
        sidecar: step.sidecar.as_ref().map(|sidecar| Sidecar {
            port: sidecar.port.get() as u16,
            request_path: sidecar.request_path.as_deref().map(String::from),
            readiness_path: sidecar.readiness_path.as_deref().map(String::from),
            ready_timeout_ms: sidecar.ready_timeout_ms.map(|ms| ms.get().into()),
        }),
        ..ContainerRequest::from_common(common)
    }))
}

pub fn push(settings: &PushPatch, patch_sha256: &str, task: &Task) -> PushRequest {
    PushRequest {
        patch_sha256: patch_sha256.to_owned(),
        branch: settings.branch.clone(),
        message: settings.message.clone().map(|message| message.0),
        pull_request: settings.pull_request.as_ref().map(pull_request),
        labels: labels(task),
        expected_sha: settings.expected_sha.clone(),
        ..PushRequest::default()
    }
}

/// The part of a request that is the same for both kinds of node.
fn common_fields(sandbox: &Sandbox, task: &Task, runner_access: &RunnerAccess) -> CommonFields {
    CommonFields {
        connection: runner_access.connection.clone(),
        image: sandbox.image.to_string(),
        network: sandbox.network.map(|network| match network {
            spec::Network::None => Network::None,
            spec::Network::Egress => Network::Egress,
        }),
        memory: sandbox.memory.as_ref().map(|memory| memory.as_str().to_owned()),
        cpus: sandbox.cpus.map(spec::Cpus::get),
        timeout_ms: sandbox.timeout_ms.map(|ms| ms.get().into()),
        env: sandbox.env.clone().unwrap_or_default(),
        secrets: sandbox.secrets.iter().map(|name| name.to_string()).collect(),
        credentials: sandbox.credentials.iter().map(|name| name.to_string()).collect(),
        labels: labels(task),
        artifacts: sandbox.artifacts.as_deref().map(globs).unwrap_or_default(),
        services: sandbox.services.iter().map(service).collect(),
        ..CommonFields::default()
    }
}

/// Adds the fields that the runner takes only from a step that has a checkout.
fn with_checkout(sandbox: &Sandbox, common: CommonFields) -> CommonFields {
    CommonFields {
        history: sandbox.history.and_then(history),
        git_ref: sandbox.git_ref.as_deref().map(String::from),
        submodules: sandbox.submodules,
        lfs: sandbox.lfs,
        ..common
    }
}

fn service(wanted: &spec::Service) -> Service {
    Service {
        name: wanted.name.to_string(),
        image: wanted.image.to_string(),
        port: wanted.port.get() as u16,
        command: wanted.command.as_deref().map(String::from),
        env: wanted.env.clone().unwrap_or_default(),
        memory: wanted.memory.as_ref().map(|memory| memory.as_str().to_owned()),
        ready_timeout_ms: wanted.ready_timeout_ms.map(|ms| ms.get().into()),
    }
}

fn history(wanted: spec::History) -> Option<History> {
    match wanted {
        spec::History::Depth(depth) => NonZeroU32::new(depth.get()).map(History::Depth),
        spec::History::Full(_) => Some(History::Full),
    }
}

fn labels(task: &Task) -> BTreeMap<String, String> {
    BTreeMap::from([
        (KEY_LABEL.into(), task.key.clone()),
        (NODE_LABEL.into(), task.visit.node.clone()),
    ])
}

fn globs(globs: &[Glob]) -> Vec<String> {
    globs.iter().map(|glob| glob.0.clone()).collect()
}

fn exit_codes(codes: &[spec::Whole<0, 123>]) -> Vec<i32> {
    codes.iter().map(|code| code.get().cast_signed()).collect()
}

fn pull_request(wanted: &spec::PullRequest) -> PullRequestFields {
    PullRequestFields {
        title: wanted.title.0.clone(),
        body: wanted.body.as_deref().map(String::from),
        base: wanted.base.as_deref().map(String::from),
        draft: wanted.draft,
        labels: wanted.labels.iter().map(|label| label.to_string()).collect(),
    }
}
