//! What the runner knows about how a commit was made, as a statement and as trailers.
//!
//! The runner has masked the step's secrets in all of it. The command and the hosts go only into
//! the statement, since everyone who can read the repository can read the trailers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandstep_protocol::{Caller, VerifiedApproval};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::trailer;

pub(crate) const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
/// Names the format of the parameters. A change that a reader could misread needs a new name.
pub(crate) const BUILD_TYPE: &str = "urn:sandstep:shell-step:v1";

/// How a commit was made.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The id of the runner.
    pub runner_id: String,
    /// The branch that the commit is pushed to.
    pub branch: String,
    /// The step that made the changes.
    pub step: StepFacts,
    /// Set if the changes waited as a patch.
    pub later_push: Option<LaterPush>,
}

/// A shell step that has run, or a session so far. The runner stores this beside a patch, so its JSON
/// is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepFacts {
    /// The step's job.
    pub job_id: String,
    /// Who asked for it.
    pub caller: Caller,
    /// The team whose rules applied.
    pub team: String,
    /// The connection's name.
    pub connection: String,
    /// The SHA-256 of the policy that admitted it.
    pub policy_sha256: String,
    /// The image, as the request named it.
    pub image: String,
    /// The id of the image that ran, such as `sha256:…`.
    pub image_id: String,
    /// The id of each service's image, by the service's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_images: BTreeMap<String, String>,
    /// The session in which the changes were made. Its commands are in the audit log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The command. It is empty for a session.
    pub command: String,
    /// The command's exit code. `None` if it did not exit by itself.
    pub exit_code: Option<i32>,
    /// The commit that was checked out. `None` if the repository was empty.
    pub base: Option<String>,
    /// Each `HOST:PORT` that it connected to.
    pub hosts_reached: Vec<String>,
    /// The names of the secrets that it was given.
    pub secrets: Vec<String>,
    /// The names of the credentials whose keys its requests carried.
    pub credentials_used: Vec<String>,
    /// The name of the cache that it asked for, through which earlier steps may have affected it.
    pub cache: Option<String>,
    /// The entry that was written before the command started. For a session, it is one that comes after
    /// those of all its commands so far.
    pub audit_entry: AuditEntry,
    /// When the request arrived.
    pub created_at: Timestamp,
}

/// The push of a stored patch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaterPush {
    /// The push's own job.
    pub job_id: String,
    /// Who asked for it.
    pub caller: Caller,
    /// Who approved the patch. Without `approvals`, this is only that caller's word.
    pub approver: Option<String>,
    /// The signatures by which the runner verified `approver`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<VerifiedApproval>,
    /// The SHA-256 of the patch.
    pub patch_sha256: String,
    /// The SHA-256 of the policy that admitted the push.
    pub policy_sha256: String,
    /// The entry that was written before the push.
    pub audit_entry: AuditEntry,
}

/// A place in the audit log. The hash depends on every entry up to there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// The entry's number.
    pub seq: u64,
    /// The entry's hash.
    pub hash: String,
}

impl Origin {
    /// The statement for the commit of `tree` on `parent`.
    pub(crate) fn statement(&self, tree: &str, parent: Option<&str>) -> Value {
        let step = &self.step;
        let mut dependencies = vec![image_dependency("image", &step.image_id)];
        for (name, image_id) in &step.service_images {
            dependencies.push(image_dependency(&format!("service {name}"), image_id));
        }
        for (name, commit) in [("base", step.base.as_deref()), ("parent", parent)] {
            dependencies
                .extend(commit.map(|id| json!({"name": name, "digest": {"gitCommit": id}})));
        }
        let mut statement = json!({
            "_type": STATEMENT_TYPE,
            "subject": [{"name": format!("refs/heads/{}", self.branch), "digest": {"gitTree": tree}}],
            "predicateType": PREDICATE_TYPE,
            "predicate": {
                "buildDefinition": {
                    "buildType": BUILD_TYPE,
                    "externalParameters": {
                        "connection": step.connection,
                        "image": step.image,
                        "command": step.command,
                        "secrets": step.secrets,
                        "cache": step.cache,
                    },
                    "internalParameters": {
                        "caller": step.caller,
                        "team": step.team,
                        "policySha256": step.policy_sha256,
                        "exitCode": step.exit_code,
                        "hostsReached": step.hosts_reached,
                        "credentialsUsed": step.credentials_used,
                        "auditEntry": step.audit_entry,
                        "push": self.later_push,
                    },
                    "resolvedDependencies": dependencies,
                },
                "runDetails": {
                    "builder": {
                        "id": format!("urn:sandstep:runner:{}", self.runner_id),
                        "version": {"sandstep": env!("CARGO_PKG_VERSION")},
                    },
                    "metadata": {"invocationId": step.job_id, "startedOn": step.created_at},
                },
            },
        });
        if let Some(session) = &step.session {
            let definition = &mut statement["predicate"]["buildDefinition"];
            definition["externalParameters"]["session"] = session.as_str().into();
        }
        statement
    }

    /// The names and values of the trailers for the commit of `tree` on `parent`, whose statement has
    /// `digest`.
    pub fn trailers(
        &self,
        tree: &str,
        parent: Option<&str>,
        digest: &str,
    ) -> Vec<(&'static str, String)> {
        let step = &self.step;
        let mut trailers = Vec::new();
        match &self.later_push {
            None => trailers.push((trailer::JOB, step.job_id.clone())),
            Some(push) => {
                trailers.push((trailer::JOB, push.job_id.clone()));
                trailers.push((trailer::STEP, step.job_id.clone()));
                trailers.push((trailer::PATCH, format!("sha256:{}", push.patch_sha256)));
                trailers.extend(push.approver.clone().map(|name| (trailer::APPROVER, name)));
                let keys = Vec::from_iter(push.approvals.iter().map(|given| given.key.as_str()));
                if !keys.is_empty() {
                    trailers.push((trailer::APPROVER_VERIFIED, keys.join(" ")));
                }
            }
        }
        match (&step.session, step.exit_code) {
            (Some(session), _) => trailers.push((trailer::SESSION, session.clone())),
            (None, Some(0)) => {}
            (None, Some(code)) => trailers.push((trailer::EXIT, code.to_string())),
            (None, None) => trailers.push((trailer::EXIT, "none".to_owned())),
        }
        trailers.extend([
            (trailer::IMAGE, step.image_id.clone()),
            (trailer::POLICY, format!("sha256:{}", step.policy_sha256)),
            (trailer::AUDIT, format!("{} {}", step.audit_entry.seq, step.audit_entry.hash)),
            (trailer::CHANGE, trailer::change(tree, parent)),
            (trailer::PROVENANCE, digest.to_owned()),
        ]);
        trailers
    }
}

fn image_dependency(name: &str, image_id: &str) -> Value {
    let (algorithm, digest) = image_id.split_once(':').unwrap_or(("sha256", image_id));
    json!({"name": name, "digest": {algorithm: digest}})
}
