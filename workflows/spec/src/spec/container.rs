//! The nodes that run in a sandbox.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CommitMessage, Cpus, Glob, List, Memory, PullRequest, Text, Whole};
use crate::{Contract, Data};

/// The container that a node runs in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    /// An image that the connection's team may run.
    pub image: Text<1, 512>,
    /// What it can reach. `none` by default, but a sidecar that leaves it out has its team's egress.
    pub network: Option<Network>,
    /// Its memory limit. `512m` by default.
    pub memory: Option<Memory>,
    /// Its CPU limit. 1 by default.
    pub cpus: Option<Cpus>,
    /// Its time limit. 10 minutes by default. The team's `max_timeout` bounds it.
    pub timeout_ms: Option<Whole<1000, 604_800_000>>,
    /// Variables for the command.
    pub env: Option<BTreeMap<String, String>>,
    /// The team's secrets to deliver, each as the variable of its name.
    #[serde(default)]
    pub secrets: List<Text<1, 256>, 0, 256>,
    /// The team's credentials that it may use. The variable of each name holds a placeholder.
    #[serde(default)]
    pub credentials: List<Text<1, 256>, 0, 256>,
    /// Globs of files to keep, from the working directory. They are kept after a failure too.
    pub artifacts: Option<List<Glob, 0, 64>>,
    /// How much history git has inside its checkout, if it has one. 50 commits by default.
    pub history: Option<History>,
    /// What to check out: a commit's full id, a branch, a tag, or a ref such as `refs/pull/7/head`.
    #[serde(rename = "ref")]
    pub git_ref: Option<Text<1, 256>>,
    /// With `true`, its checkout has the submodules. Each must be a connection of the same team.
    pub submodules: Option<bool>,
    /// With `true`, Git LFS files have their content, and changed ones are uploaded.
    pub lfs: Option<bool>,
    /// Servers that run beside it, each in a sandbox of its own.
    #[serde(default)]
    pub services: List<Service, 0, 8>,
    /// For an editor's own use. The container does not get it.
    pub config: Option<Data>,
}

/// A server that only its node can reach, as `name:port`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[serde(expecting = "an object with a name, an image and a port")]
pub struct Service {
    /// Its host name.
    pub name: Text<1, 63>,
    /// An image that the connection's team may run.
    pub image: Text<1, 512>,
    /// The TCP port on which it listens.
    pub port: Whole<1, 65535>,
    /// Run by `sh -c`. Without it, the image's entrypoint runs.
    pub command: Option<Text<1, 8000>>,
    /// Variables for the server.
    pub env: Option<BTreeMap<String, String>>,
    /// Its memory limit. `512m` by default.
    pub memory: Option<Memory>,
    /// How long it may take to accept a connection. 60 seconds by default.
    pub ready_timeout_ms: Option<Whole<1000, 300_000>>,
}

/// A number of commits, or `full`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of commits from 1, or \"full\"")]
pub enum History {
    /// This many generations of commits.
    Depth(Whole<1, 1_000_000_000>),
    /// All commits.
    Full(FullHistory),
}

/// The one word that a history can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FullHistory {
    /// All commits.
    Full,
}

/// What a container can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// Nothing.
    None,
    /// The hosts on its team's allowlist.
    Egress,
}

/// Runs a command on a checkout, then commits and pushes what it changed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shell {
    /// Run by `sh -c` in `/workspace/repo`.
    pub command: Text<1, 8000>,
    /// With `false`, the changes are stored as a patch and nothing is pushed.
    pub push: Option<bool>,
    /// Keeps `HOME` under this name for later steps. The team needs `caches = true`.
    pub cache: Option<Text<1, 64>>,
    /// The commit message. By default it names the command.
    pub message: Option<CommitMessage>,
    /// Globs from the repository's root. Only the changes that match one are committed.
    pub paths: Option<List<Glob, 1, 64>>,
    /// With `true`, only changes to files that were checked out are committed.
    pub tracked_only: Option<bool>,
    /// The exit codes with which the node passes. `[0]` by default.
    pub pass_exit_codes: Option<List<Whole<0, 123>, 1, 124>>,
    /// The pull request to open or update after the push. The connection needs a `forge`.
    pub pull_request: Option<Box<PullRequest>>,
    /// Push only if the branch is still at this commit. Forty zeros mean that it must not exist.
    pub expected_sha: Option<Text<40, 40>>,
}

/// Runs an image that takes JSON and answers with JSON.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStep {
    /// Run by `sh -c`. Without it, the image's entrypoint runs.
    pub command: Option<Text<1, 8000>>,
    /// How the result comes back. `stdout` by default.
    pub transport: Option<Transport>,
    /// Required by the `sidecar` transport.
    pub sidecar: Option<Sidecar>,
    /// Deliver the inputs as the file `$CONTAINER_STEP_INPUT_FILE`. Needed past 128 KiB.
    pub input_file: Option<bool>,
    /// A JSON Schema, of draft 2020-12, that the inputs must fit.
    pub input_schema: Option<Contract>,
    /// One that the result must fit. The result may then have no key twice.
    pub output_schema: Option<Contract>,
}

/// How a container step returns its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// It prints one JSON value.
    Stdout,
    /// It prints one JSON event a line.
    Ndjson,
    /// It serves HTTP, and the inputs are posted to it.
    Sidecar,
}

/// Where a sidecar listens.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object with a port")]
pub struct Sidecar {
    /// Its TCP port.
    pub port: Whole<1, 65535>,
    /// Where the inputs are posted. `/` by default.
    pub request_path: Option<Text<1, 2048>>,
    /// Polled until it answers 2xx. The request path by default.
    pub readiness_path: Option<Text<1, 2048>>,
    /// How long it may take to get ready. 30 seconds by default.
    pub ready_timeout_ms: Option<Whole<1000, 300_000>>,
}
