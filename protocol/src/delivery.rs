//! How a step's work is delivered: the push of a stored patch, pull requests, and kept files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The most `approvals` that one push may have.
pub const MAX_APPROVALS: usize = 16;

/// Pushes the stored patch of a job. No command runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PushRequest {
    /// The SHA-256 of the patch that was approved, in hex.
    pub patch_sha256: String,
    /// The branch to push to. The step's own by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit message. The step's own by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The pull request to open or update. The step's own by default, if it asked for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestFields>,
    /// Who approved the patch, for the audit log and the provenance. The runner takes the caller's
    /// word for it. If it has verified `approvals`, their signers take this name's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 256)]
    pub approver: Option<String>,
    /// The caller's own notes, kept in the job's record.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Push only if the branch is at this commit. The step's own by default, on the step's branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha: Option<String>,
    /// SSH signatures of this push by different approvers, as `ssh-keygen -Y sign` writes them. A
    /// team with an `approvers_file` needs at least one. For any other team they are not checked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 16)]
    pub approvals: Vec<String>,
    /// As for a shell step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirm_push: Option<bool>,
}

/// An approval of a push, whose signature the runner has verified.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VerifiedApproval {
    /// The signer's name in the team's `approvers_file`.
    pub approver: String,
    /// The fingerprint of the signer's key.
    pub key: String,
    /// The armoured signature, with which anyone can repeat the check.
    pub signature: String,
}

/// Which attempt at a push may go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ConfirmQuery {
    /// The `attempt` of the job's `confirmPush` event.
    pub attempt: u64,
}

/// The pull request that a branch should have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PullRequestFields {
    /// One line.
    #[schema(min_length = 1, max_length = 240)]
    pub title: String,
    /// The description. Without it, a pull request that exists keeps its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The branch to merge into. A new pull request has the connection's base branch by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Whether it is a draft. Without this, a new one is not, and one that exists stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<bool>,
    /// Labels to add to those that it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

/// An open pull request, which GitLab calls a merge request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    /// Its number in the repository.
    pub number: u64,
    /// Its page on the forge.
    pub url: String,
}

/// A file that matched a step's `artifacts`, and was kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptFile {
    /// Its path from the working directory. The step chose it.
    pub path: String,
    /// What `GET /v1/artifacts/{id}` takes.
    pub artifact_id: String,
    /// The size of the stored copy, in which the step's secrets are masked.
    pub bytes: u64,
    /// The SHA-256 of the stored copy, in hex.
    pub sha256: String,
}
