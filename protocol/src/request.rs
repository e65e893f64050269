//! The requests that run a step, or open a session.
//!
//! The `step_requests!` call below is the only list of the fields that all kinds of step share.
//! These types check only the shape of a request. The runner checks the values when it admits one.
//!
//! The runner stores a hash of the serialised request with each idempotency key. So the order of
//! the fields must not change, and a new field must be left out of the JSON when it is not set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{History, Json, PullRequestFields, Service};

/// The most bytes in a `command`. Linux allows no more in one argument of a program.
pub const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;

/// Declares [`CommonFields`] and one struct for each kind of request. A request has the `leading`
/// common fields, then its own, and then the `trailing` common fields.
///
/// `#[serde(flatten)]` would share the fields without a macro, but its errors do not name the
/// field that is wrong.
macro_rules! step_requests {
    (
        leading $leading:tt
        trailing $trailing:tt
        $($(#[$doc:meta])* request $name:ident $own:tt)*
    ) => {
        request_struct! {
            /// The fields that every kind of step has.
            CommonFields $leading {} $trailing
        }
        $(
            request_struct! { $(#[$doc])* $name $leading $own $trailing }
            common_field_conversions! { $name $leading $trailing }
        )*
    };
}

/// Declares a struct with three groups of fields.
macro_rules! request_struct {
    (
        $(#[$doc:meta])*
        $name:ident { $($leading:tt)* } { $($own:tt)* } { $($trailing:tt)* }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$doc])*
        pub struct $name { $($leading)* $($own)* $($trailing)* }
    };
}

/// Lets [`CommonFields`] be moved into a request and out of it.
macro_rules! common_field_conversions {
    ($name:ident $({ $($(#[$attribute:meta])* pub $field:ident: $type:ty,)* })*) => {
        impl $name {
            /// A request with these common fields, and with the defaults for its own fields.
            pub fn from_common(common: CommonFields) -> Self {
                Self { $($($field: common.$field,)*)* ..Self::default() }
            }

            /// Moves the common fields out of the request, and leaves their defaults behind.
            pub fn take_common(&mut self) -> CommonFields {
                CommonFields { $($($field: std::mem::take(&mut self.$field),)*)* }
            }
        }
    };
}

step_requests! {
    leading {
        /// A connection in the runner's policy. Its team's rules apply.
        pub connection: String,
        /// The image to run, which the team must be allowed.
        pub image: String,
    }

    trailing {
        /// `none` by default, but a sidecar that leaves it out has its team's egress.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub network: Option<Network>,
        /// A memory limit as Docker writes it, such as `1g`. `512m` by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub memory: Option<String>,
        /// A CPU limit, up to the team's `max_cpus`. 1 by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 0.1, maximum = 1024)]
        pub cpus: Option<f64>,
        /// Wall-clock limit of the command, or of a sidecar's request. 600000 by default.
        /// The team's `max_timeout` bounds it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1000, maximum = 604_800_000)]
        pub timeout_ms: Option<u64>,
        /// Variables for the command, on top of the image's.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub env: BTreeMap<String, String>,
        /// Secrets of the team, each delivered as the variable of its name.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub secrets: Vec<String>,
        /// Credentials of the team. The variable of each name holds a placeholder, which the runner
        /// replaces with the key in requests to the credential's hosts.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub credentials: Vec<String>,
        /// The caller's own notes, kept in the job's record.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub labels: BTreeMap<String, String>,
        /// Globs of files to keep, from the working directory. They are kept after a failure too.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub artifacts: Vec<String>,
        /// How much history git has inside the checkout. 50 commits by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub history: Option<History>,
        /// What to check out: a commit's full id, a branch, a tag, or a full ref such as
        /// `refs/pull/7/head`. The changes still go to `branch`.
        #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
        pub git_ref: Option<String>,
        /// With `true`, the checkout has its submodules. Each must be a connection of the same team.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub submodules: Option<bool>,
        /// With `true`, Git LFS files have their content, and changed ones are uploaded.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub lfs: Option<bool>,
        /// Servers that run beside the step, each in a sandbox of its own.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schema(max_items = 8)]
        pub services: Vec<Service>,
    }

    /// Runs a command in a checkout, then commits and pushes what it changed.
    request ShellRequest {
        /// The branch to check out and push to. If it is new, it starts from the base branch,
        /// and must not have the name of a tag or a commit. A step that has a `ref` may leave it
        /// out, and then only stores its changes as a patch.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        pub branch: String,
        /// Run by `sh -c` in `/workspace/repo`. Its limit is in bytes.
        #[schema(min_length = 1, max_length = 131_071)]
        pub command: String,
        /// With `false`, the changes are stored as a patch and nothing is pushed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub push: Option<bool>,
        /// Keeps `HOME` under this name for later steps of the connection. The team needs
        /// `caches = true`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cache: Option<String>,
        /// The commit message. By default it names the command.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub message: Option<String>,
        /// Globs from the repository's root. Only the changes that match one are committed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub paths: Option<Vec<String>>,
        /// With `true`, only changes to files that were checked out are committed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub tracked_only: Option<bool>,
        /// The exit codes, from 0 to 123, with which the step passes. `[0]` by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pass_exit_codes: Option<Vec<i32>>,
        /// The pull request to open or update after the push. The connection needs a `forge`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pull_request: Option<PullRequestFields>,
        /// Push only if the branch is still at this commit. Forty zeros mean that it must not exist.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expected_sha: Option<String>,
        /// At most one commit lands for all the requests that have this key. The `Idempotency-Key`
        /// by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(min_length = 1, max_length = 255)]
        pub commit_key: Option<String>,
        /// With `true`, the job pushes only once its `confirmPush` event has been answered.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub confirm_push: Option<bool>,
    }

    /// Runs an image that takes JSON and answers with JSON.
    request ContainerRequest {
        /// Run by `sh -c` in `/workspace`. Without it, the image's entrypoint runs.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(min_length = 1, max_length = 131_071)]
        pub command: Option<String>,
        /// An object, delivered in `CONTAINER_STEP_INPUT`. `{}` by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub inputs: Option<Json>,
        /// `stdout` by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub transport: Option<Transport>,
        /// Required by the `sidecar` transport.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub sidecar: Option<Sidecar>,
        /// Also deliver the inputs as a read-only file, named by `CONTAINER_STEP_INPUT_FILE`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub input_file: Option<bool>,
        /// A branch, a tag or a commit's full id, to check out at `/workspace/repo`. Changes to
        /// it are thrown away.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub checkout: Option<String>,
        /// With `true`, a `checkout` that names a branch which does not exist gives the base
        /// branch. By default it is refused.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub checkout_fallback: Option<bool>,
    }

    /// Opens a sandbox that runs command after command. `connection` and `image` are required, unless
    /// `fromJob` gives them. `timeoutMs` is the default for its commands.
    #[serde(default)]
    request SessionRequest {
        /// The branch to check out at `/workspace/repo`, and to push to. With neither this nor a `ref`,
        /// the session has no checkout.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub branch: Option<String>,
        /// A job that has ended. The session starts at that job's commit, with its patch applied. The
        /// job's connection, image, branch, limits, network, secrets, credentials and kind of checkout
        /// are the defaults.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub from_job: Option<String>,
        /// With `false`, the patch of `fromJob` is not applied.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub with_patch: Option<bool>,
        /// The session ends when nobody has used it for this long. The team's limit by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1000)]
        pub idle_timeout_ms: Option<u64>,
        /// The session ends this long after it has opened. The team's limit by default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1000)]
        pub lifetime_ms: Option<u64>,
        /// Restores `HOME` from this cache, and saves it when the session is closed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cache: Option<String>,
        /// Globs from the repository's root. Only the changes that match one are committed or kept.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub paths: Option<Vec<String>>,
        /// With `true`, only changes to files that are in the repository are committed or kept.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub tracked_only: Option<bool>,
        /// The default for the `push` of its commits.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub push: Option<bool>,
        /// The default for the `message` of its commits.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub message: Option<String>,
        /// The default for the `pullRequest` of its commits.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pull_request: Option<PullRequestFields>,
        /// Its first commit is pushed only if the branch is still at this commit, and each later one
        /// only if the branch is at the session's last.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expected_sha: Option<String>,
    }
}

/// What a step can reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// Its own loopback and nothing else.
    #[default]
    None,
    /// The hosts on its team's allowlist.
    Egress,
}

/// How a container step returns its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// It prints one JSON value.
    #[default]
    Stdout,
    /// It prints one JSON event a line.
    Ndjson,
    /// It serves HTTP, and the runner posts the inputs to it.
    Sidecar,
}

/// Where a sidecar listens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sidecar {
    /// Its TCP port inside the sandbox.
    #[schema(minimum = 1, maximum = 65535)]
    pub port: u16,
    /// Where the inputs are posted. `/` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_path: Option<String>,
    /// Polled with GET until it answers 2xx. The request path by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness_path: Option<String>,
    /// How long it may take to get ready. 30000 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1000, maximum = 300_000)]
    pub ready_timeout_ms: Option<u64>,
}
