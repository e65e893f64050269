//! What a runner says about itself: the answers of `GET /v1/health` and `GET /v1/policy`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A runner that can take steps. One that cannot answers with an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Always `ok`.
    pub status: String,
    /// The runner's version.
    pub version: String,
    /// The id that names its cgroups, or is the `dev.sandstep.runner` label of its Docker objects.
    pub runner_id: String,
    /// What makes its sandboxes: `native` or `docker`.
    #[serde(default = "backend_of_the_first_release")]
    pub backend: String,
    /// For people: why it has that backend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_reason: Option<String>,
    /// What holds a step to the limit on its workspace: `kernel` or `polled`.
    #[serde(default = "disk_limit_of_the_first_release")]
    pub disk_limit: String,
    /// For people: why the limit is enforced that way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_limit_reason: Option<String>,
    /// The Docker engine's version. It is empty if the backend is native.
    pub docker_version: String,
    /// Jobs under way, without the sessions.
    pub running: usize,
    /// Sessions under way.
    #[serde(default)]
    pub sessions: usize,
    /// The most jobs that run at once.
    #[serde(default)]
    pub slots: usize,
    /// Jobs waiting for a slot.
    pub waiting: usize,
    /// Started sandboxes that wait for a step.
    pub warm_sandboxes: usize,
    /// The last reload failed, so the policy in force is older than its file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub policy_stale: bool,
}

/// Release 0.1.0 could only poll.
fn disk_limit_of_the_first_release() -> String {
    "polled".to_owned()
}

/// Release 0.1.0 names no backend, since it had only one.
fn backend_of_the_first_release() -> String {
    "docker".to_owned()
}

/// The policy in force, as far as it concerns the caller. It holds no URL and no credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyView {
    /// SHA-256 of the policy file.
    pub hash: String,
    /// Teams by name.
    pub teams: BTreeMap<String, TeamView>,
    /// Connections by name.
    pub connections: BTreeMap<String, ConnectionView>,
}

/// What a team may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TeamView {
    /// The images that it may run, built-in ones included.
    pub images: Vec<String>,
    /// What really runs when a step names one of these images.
    pub pins: BTreeMap<String, String>,
    /// An image must be named or pinned by digest.
    pub require_digest: bool,
    /// Paths that its steps may not change.
    pub protected_paths: Vec<String>,
    /// Branches that it may push to; null for any.
    pub push_branches: Option<Vec<String>>,
    /// The most memory that a step may ask for; null for any.
    pub max_memory: Option<String>,
    /// The most `cpus` that a step may ask for, in thousandths of a core.
    #[serde(default)]
    pub max_millicpus: u32,
    /// The longest time for which a step may run.
    #[serde(default)]
    pub max_timeout_ms: u64,
    /// Its egress allowlist; null for no egress, and empty for every public host.
    pub egress: Option<Vec<String>>,
    /// `enforce`, `audit` or `off`; null for no egress.
    pub egress_mode: Option<String>,
    /// Non-public addresses that an allowed name may resolve to.
    pub private_ranges: Vec<String>,
    /// The names of its secrets.
    pub secrets: Vec<String>,
    /// The names of its credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// Its request rules, by the hosts that they limit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Vec<String>>,
    /// Its shell steps may name a cache.
    #[serde(default)]
    pub caches: bool,
    /// How many sessions it may have open.
    pub max_sessions: usize,
    /// The longest `idleTimeoutMs` of a session.
    pub session_idle_timeout_ms: u64,
    /// The longest `lifetimeMs` of a session.
    pub session_lifetime_ms: u64,
    /// Its sessions may have a terminal.
    pub debug_shell: bool,
}

/// A repository that steps can name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionView {
    /// The team whose rules apply.
    pub team: String,
    /// Where new branches start; null for the remote's HEAD.
    pub base_branch: Option<String>,
    /// Paths that its steps may not change, besides those of the team.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub protected_paths: Vec<String>,
    /// If present, a branch must match one of these as well as the team's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push_branches: Option<Vec<String>>,
    /// Its commits are signed, and have provenance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signs_commits: bool,
    /// It has a forge, so a step may ask for a pull request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub opens_pull_requests: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_of_the_first_release_reads_as_the_docker_backend() {
        let released = r#"{"status": "ok", "version": "0.1.0", "runnerId": "a", "running": 0,
            "dockerVersion": "27.0.1", "waiting": 0, "warmSandboxes": 0}"#;
        let health: Health = serde_json::from_str(released).unwrap();
        assert_eq!(health.backend, "docker");
    }
}
