//! What an entry of the log says happened.
//!
//! The runner fills these in. Their JSON is a stored format, which `docs/audit.md` describes. The
//! command, the branch and the host names come from a caller or a step, so whatever prints them
//! must treat them as hostile text. No field holds a step's output or the value of a secret.

use std::collections::BTreeMap;

use sandstep_protocol::{
    Caller, Egress, ErrorCode, IMAGE_REFUSED, JobKind, JobState, Network, PASS_EXIT_CODES,
    ServiceRecord,
};
use serde::{Deserialize, Serialize};

use crate::request::HttpRequest;
use crate::signature::HeadSignature;

/// The kinds of event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// A policy came into force, at start-up or on a reload.
    Policy,
    /// A reload failed, and the policy stayed.
    PolicyRefused,
    /// A request was turned down before it became a job.
    Refused,
    /// A step's command is about to start, or a session is about to open.
    Started,
    /// A job ended, whether its command had started or not.
    Ended,
    /// The runner removed an unfinished line or NUL bytes, which a crash had left at the log's end.
    Recovered,
    /// The runner signed the chain up to here.
    Signature,
    /// A caller cleared caches.
    CacheCleared,
    /// An intercepted HTTP request ended.
    Request,
    /// A stored patch is about to be pushed.
    Push,
    /// Retention removed a patch that was never pushed.
    PatchRemoved,
    /// A command of a session is about to start.
    Command,
    /// A command of a session is about to get input.
    Input,
    /// A caller is about to write a file in a session.
    Write,
    /// A session's changes are about to be committed.
    Commit,
    /// A job first reached a host, or was first refused one.
    Host,
    /// A reload took something away that a job had been admitted with, so the job is stopped.
    Revoked,
    /// A kind that only a later release knows.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What happened. A field that does not apply is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Event {
    /// The kind of event.
    pub event: Kind,
    /// The SHA-256 of the policy file that applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Who asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Caller>,
    /// The job's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The kind of step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<JobKind>,
    /// The team whose rules applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The connection that the request named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    /// The image as the request named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The image that ran instead, because the policy pins the requested name to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_image: Option<String>,
    /// The id of the image that ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// That image's `repository@digest` names. One that was never pulled or pushed may have none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_digests: Vec<String>,
    /// The command, with the step's secrets masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The job is a session.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub session: bool,
    /// The job at whose commit and patch the session started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_job: Option<String>,
    /// The session whose changes this job commits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_of: Option<String>,
    /// The command's number in its session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<u64>,
    /// The command has a terminal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminal: bool,
    /// The directory in which the command starts, the file that is written, or the policy's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A line that was typed in the terminal, or the start of the command's stdin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The branch that was checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit that was checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<String>,
    /// The revision that the request asked for, in place of the branch's tip.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// The connections from which the checkout got submodules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub submodules: Vec<String>,
    /// The servers that ran beside the step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceRecord>,
    /// The cache that the step named, or the name by which caches were cleared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    /// The names of the secrets that the step was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The names of the credentials that the step may use, or whose keys a request carried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// What the step may reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Whether the request asked for its changes to be pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push: Option<bool>,
    /// The names of the variables that the request set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// The request's labels, with the step's secrets masked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The caller's place in a trace, as a W3C `traceparent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The intercepted request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<HttpRequest>,
    /// How the job ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<JobState>,
    /// The step's exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The code of the error or refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// Why the runner refused a request, an image, a push or a policy. Never the step's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Who cancelled the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<Caller>,
    /// The first of the paths that the job changed, with the step's secrets masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files_changed: Vec<String>,
    /// How many paths the job changed, if it changed any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_changed_count: Option<usize>,
    /// The commit that was pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The URL of the pull request that was opened or updated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// The SHA-256 of the patch that the job stored, or that it pushes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_sha256: Option<String>,
    /// The job whose stored patch this job pushes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push_of: Option<String>,
    /// Who approved that patch. Without `approvals`, this is only the caller's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    /// The signatures by which the runner verified `approver`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<sandstep_protocol::VerifiedApproval>,
    /// The hosts that were reached and refused, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// The runner's signature on the chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<HeadSignature>,
}

impl Event {
    /// The event of a `signature` entry, which has no other field.
    pub(crate) fn of_signature(signature: HeadSignature) -> Self {
        Self { event: Kind::Signature, signature: Some(signature), ..Self::default() }
    }

    /// Whether a job ended because its image is not allowed. A command can exit with the same
    /// code, but only the runner can put a reason in the log.
    pub(crate) fn is_image_refusal(&self) -> bool {
        self.exit_code == Some(IMAGE_REFUSED) && self.reason.is_some()
    }

    /// Whether a request, a policy, an image or a push was refused, or a job lost an access.
    pub(crate) fn is_refusal(&self) -> bool {
        // If a command passed, the only reason to give is why its changes were not delivered.
        let may_have_passed = self.exit_code.is_some_and(|code| PASS_EXIT_CODES.contains(&code));
        let is_push_refusal = may_have_passed && self.reason.is_some();
        matches!(self.event, Kind::Refused | Kind::PolicyRefused | Kind::Revoked)
            || self.is_image_refusal()
            || is_push_refusal
            || self.request.as_ref().is_some_and(|request| request.refused.is_some())
    }
}
