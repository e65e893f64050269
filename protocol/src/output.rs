//! The answers to shell and container steps. Summaries, results, file names and host names hold
//! text that the step chose, so a client must treat them as untrusted.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CacheUse, Json, KeptFile, PullRequest};

/// The exit code of a step whose image is not allowed.
pub const IMAGE_REFUSED: i32 = 126;
/// The codes that `passExitCodes` may list. The runner and the shell report failures with the rest.
pub const PASS_EXIT_CODES: RangeInclusive<i32> = 0..=123;

/// The answer to a shell step, whether it passed or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShellOutput {
    /// The command exited with one of `passExitCodes`, there is no `resultError`, its changes were
    /// persisted, and any pull request is open.
    pub passed: bool,
    /// The command's exit code, or 128 plus the signal that ended it. The runner's own: 124 for a
    /// timeout, 125 when the container could not run, 126 for a refused image.
    pub exit_code: i32,
    /// One sentence on what happened, then the end of the output if the step failed.
    pub summary: String,
    /// False only when the changes could not be pushed or the image was refused.
    pub persisted: bool,
    /// The step failed for an outside cause that may be temporary: a pull, a lost container, a push
    /// or a pull request. A repeat under the same idempotency key is then another try.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retryable: bool,
    /// The policy refused the step's image, its changes or its pull request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused_by_policy: bool,
    /// The JSON that the command wrote to the file `$SANDSTEP_OUTPUT`, with secrets masked.
    #[serde(
        default,
        deserialize_with = "Json::deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub result: Option<Json>,
    /// Why there is no `result`, although the command wrote that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_error: Option<String>,
    /// The paths that the step added, changed or deleted. Empty when the command failed.
    pub files_changed: Vec<String>,
    /// The changed paths that `paths` or `trackedOnly` left out of the commit and the patch: 200 of
    /// them, and then an entry that counts the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_committed: Vec<String>,
    /// After a session's commit was rebased: the paths that others had changed, and that the session
    /// could not be given. No commit changes them until the session has their version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_updated: Vec<String>,
    /// In the result of a session's own job: why the session ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_end: Option<SessionEnd>,
    /// The commit that was checked out. Absent if there was no checkout, or the repository is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<String>,
    /// The commit that was pushed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_sha: Option<String>,
    /// The signed statement of how that commit was made, if the connection has a signing key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance_artifact_id: Option<String>,
    /// The pull request that was opened or updated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    /// The branch moved during the step, and the commit sits on its new tip.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebased: bool,
    /// The signal that ended the command, such as `SIGKILL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The runner stopped the command at its time limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// The kernel killed a process of the step at its memory limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub oom_killed: bool,
    /// The stored log, when the step printed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_id: Option<String>,
    /// The stored patch, when there were changes that were not pushed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_artifact_id: Option<String>,
    /// The SHA-256 of that patch, in hex. `POST /v1/jobs/{id}/push` takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_sha256: Option<String>,
    /// The files that matched `artifacts`, sorted by path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<KeptFile>,
    /// For people: which matches of `artifacts` were not kept and why, and which globs had none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifact_notes: Vec<String>,
    /// Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
    /// then an entry that counts the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// What became of the cache, if the step named one and ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheUse>,
    /// The job's record.
    pub job_id: String,
    /// What the step consumed.
    pub usage: Usage,
    /// What the step reached, and what it was refused.
    pub egress: Egress,
}

/// The answer to a container step that succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerOutput {
    /// The step's result.
    pub result: Json,
    /// With the `ndjson` transport, every line that the step printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<Json>>,
    /// The commit that was checked out. Absent if there was no checkout, or the repository is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<String>,
    /// The stored log, when the step printed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_id: Option<String>,
    /// The files that matched `artifacts`, sorted by path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<KeptFile>,
    /// For people: which matches of `artifacts` were not kept and why, and which globs had none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifact_notes: Vec<String>,
    /// Submodules and LFS files whose content the checkout did not have: the first 200 paths, and
    /// then an entry that counts the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// The job's record.
    pub job_id: String,
    /// What the step consumed.
    pub usage: Usage,
    /// What the step reached, and what it was refused.
    pub egress: Egress,
}

/// What a step consumed. A figure that the kernel does not give is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// The sandbox's highest memory use, page cache and `/tmp` included.
    pub peak_memory_bytes: Option<u64>,
    /// User and system time of the step's processes.
    pub cpu_time_ms: Option<f64>,
    /// A started sandbox was waiting for the step.
    pub warm: bool,
    /// Wall-clock time per phase.
    pub phases: PhaseTimes,
}

/// Milliseconds spent in each phase of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseTimes {
    /// Waiting for a free slot.
    pub queue_ms: f64,
    /// Getting the image, the sandbox and the checkout.
    pub prepare_ms: f64,
    /// Running the command.
    pub run_ms: f64,
    /// Finding what changed.
    pub collect_ms: f64,
    /// Committing and pushing.
    pub push_ms: f64,
}

/// The hosts that a step reached, and those that it was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Egress {
    /// Hosts that it connected to.
    pub reached: Vec<Reached>,
    /// Lookups, connections and requests that were turned down.
    pub refused: Vec<Refused>,
}

/// Traffic with one host and port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reached {
    /// A name, or a literal address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// How many connections were made.
    pub connections: u64,
    /// Bytes from the step to the host.
    pub bytes_sent: u64,
    /// Bytes from the host to the step.
    pub bytes_received: u64,
}

/// Refusals of one host for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    /// A name, or a literal address.
    pub host: String,
    /// The TCP port; absent for a lookup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// A stable code for the cause.
    pub reason: String,
    /// The method and the path, without the query, if it was an HTTP request that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// How often it happened.
    pub count: u64,
}

/// Why a session ended, if that was no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum SessionEnd {
    /// A caller closed it.
    Closed,
    /// Nobody had used it for its idle limit.
    Idle,
    /// It reached the end of its lifetime.
    Expired,
}
