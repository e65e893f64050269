//! The record of a job, and lists of records. A job is one accepted request to run a step. The
//! runner stores these records and serves them under `/v1/jobs`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ApiError, History, Json, Network, Phase, ServiceRecord, VerifiedApproval};

/// One request to run a step, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Unique, and ordered by time.
    pub id: String,
    /// The kind of step.
    pub kind: JobKind,
    /// Whether it waits, runs or has ended.
    pub state: JobState,
    /// What it is doing, until it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// Who asked.
    pub caller: Caller,
    /// The SHA-256 of the policy file that admitted it.
    pub policy_hash: String,
    /// The team whose rules applied.
    pub team: String,
    /// The connection that the request named.
    pub connection: String,
    /// The image as the request named it.
    pub image: String,
    /// The image that a pin of the policy put in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_image: Option<String>,
    /// The runner's backend: `native` or `docker`. Release 0.1.0 had only Docker, and stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The id of the image that ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// Its `repository@digest` names. An image that was never pulled or pushed may have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_digests: Vec<String>,
    /// The names of the secrets that the step was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The names of the credentials that the step may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// The command, if there was one, with the step's secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The branch, if there was a checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit that was checked out, once there is a checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<String>,
    /// The request's `ref`.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// The request's `history`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The request asked for the content of Git LFS files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lfs: bool,
    /// Set if the request asked for submodules: the connections that they came from, once there is
    /// a checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submodules: Option<Vec<String>>,
    /// The servers that ran beside the step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceRecord>,
    /// The cache that the step named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    /// Its memory limit. A record of release 0.1.0 has none of this and the next two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// Its CPU limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    /// What it could reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Whether its changes were to be pushed, or only stored. A container step has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push: Option<bool>,
    /// The names of the variables that the request set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// The request's `traceparent` header, if it was valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// Who cancelled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<Caller>,
    /// The job is a session. Its commands are in the audit log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub session: bool,
    /// The session whose changes this job commits. This job then runs no command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_of: Option<String>,
    /// The job at whose commit and patch this session started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_job: Option<String>,
    /// The request's `Idempotency-Key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The request's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// When the request arrived.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When the job ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// The stored log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_id: Option<String>,
    /// The stored patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_artifact_id: Option<String>,
    /// The SHA-256 of the stored patch, or of the patch that this job pushes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_sha256: Option<String>,
    /// The job whose stored patch this job pushes. This job then runs no command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_of: Option<String>,
    /// Who approved that patch. Without `approvals`, this is only the caller's word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// The signatures by which the runner verified `approver`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<VerifiedApproval>,
    /// The commit that was pushed. It is recorded before any pull request is opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_sha: Option<String>,
    /// The step's answer: a `ShellOutput` or a `ContainerOutput`. Lists leave it out.
    #[serde(
        default,
        deserialize_with = "Json::deserialize_any_depth",
        skip_serializing_if = "Option::is_none"
    )]
    pub result: Option<Json>,
    /// Why there is no result. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ApiError>,
}

/// The process at the other end of the socket, as the kernel names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    /// Its user.
    pub uid: u32,
    /// Its primary group.
    pub gid: u32,
    /// Its process id, or 0 if the runner cannot see the process.
    pub pid: i32,
}

/// The kinds of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum JobKind {
    /// `POST /v1/shell`, a session, a session's commit, or the push of a stored patch.
    Shell,
    /// `POST /v1/container-step`.
    ContainerStep,
}

/// Whether a job waits, runs or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    /// Waiting for a free slot.
    Queued,
    /// Under way.
    Running,
    /// It has a result and, if it is a shell step, passed.
    Passed,
    /// It has an error, or is a shell step that did not pass.
    Failed,
    /// A caller stopped it, or a reload of the policy did.
    Cancelled,
}

/// Jobs, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobList {
    /// At most `limit` of them.
    pub jobs: Vec<Job>,
    /// The ids of up to 100 jobs that are left out because their records are damaged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<String>,
}

impl JobList {
    /// The most ids that `damaged` holds.
    pub const MOST_DAMAGED: usize = 100;
}

/// Which jobs to list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// How many, from 1 to 1000. 100 by default.
    pub limit: Option<usize>,
    /// Only jobs older than the one with this id. Give a page's last id to get the next page.
    pub before: Option<String>,
    /// Only jobs in this state.
    pub state: Option<JobState>,
    /// Only jobs on this connection.
    pub connection: Option<String>,
    /// Only jobs on this branch.
    pub branch: Option<String>,
    /// Only jobs with this label: `NAME=VALUE`, or `NAME` for any value.
    pub label: Option<String>,
    /// Only jobs whose request had this `Idempotency-Key`.
    pub key: Option<String>,
    /// Only jobs whose id starts with this.
    pub id_prefix: Option<String>,
}

/// Whose jobs to cancel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TeamQuery {
    /// The team's name.
    pub team: String,
}

/// The ids of a team's jobs that had not ended when they were all cancelled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CancelledJobs {
    /// Those that were stopped.
    pub cancelled: Vec<String>,
    /// Those whose command had already ended. One that had begun to push may have pushed.
    pub ended_otherwise: Vec<String>,
}
