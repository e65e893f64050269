//! What a shell step's commit says, and how a retry recognises that commit as its own.
//!
//! Anyone who can read the repository can read the message, so it holds no secret, and no hash from
//! which one could be guessed.

use std::collections::BTreeSet;

use sandstep_audit::ChainHead;
use sandstep_protocol::{Egress, Job};
use sandstep_provenance::{AuditEntry, StepFacts};
use sha2::{Digest, Sha256};

use super::context::StepContext;
use super::execution::Execution;
use crate::admit::ShellWork;
use crate::delivery::mask_pull_request;
use crate::store::{CommitPlan, IdempotencyKey};

const REQUEST_HASH_BYTES: usize = 16;
const MAX_COMMAND_CHARS_IN_SUBJECT: usize = 80;

pub fn plan(context: StepContext<'_>, work: &ShellWork) -> CommitPlan {
    let commit_key =
        work.commit_key.clone().map(|name| IdempotencyKey { name, request_hash: String::new() });
    plan_under(context, work, commit_key.as_ref().or(context.key))
}

fn plan_under(
    context: StepContext<'_>,
    work: &ShellWork,
    key: Option<&IdempotencyKey>,
) -> CommitPlan {
    let mask = context.mask();
    // The key stands for the step's own push. Two tries of a step that only stores a patch can give
    // two patches, and each must land as itself.
    let key = key.filter(|_| work.push);
    CommitPlan {
        message: match &work.message {
            Some(message) => mask.text(message),
            None => subject(&masked_command(context)),
        },
        key: key.map(|key| key.digest(context.step.team().name())),
        request: key.map(|key| request_hash(context, key)),
        pull_request: work.pull_request.as_ref().map(|fields| mask_pull_request(fields, mask)),
        expected_sha: work.expected_sha.clone(),
        result_job: None,
    }
}

/// The plan that the request had before its caller gave it a `commitKey`, if that is another one.
pub fn plan_under_own_key(context: StepContext<'_>, work: &ShellWork) -> Option<CommitPlan> {
    let own_key = context.key?;
    let differs = work.commit_key.as_ref().is_some_and(|name| *name != own_key.name);
    differs.then(|| plan_under(context, work, Some(own_key)))
}

/// What the provenance of the step's commit says about the step.
pub fn facts(context: StepContext<'_>, execution: &Execution) -> StepFacts {
    let Execution { egress, credentials_used, audit_entry, .. } = execution;
    StepFacts {
        command: masked_command(context),
        exit_code: execution.own_exit_code(),
        ..facts_of_job(context.job.record(), egress, credentials_used, audit_entry)
    }
}

/// The facts that a step and a session have in common. `egress` must be masked.
pub fn facts_of_job(
    job: Job,
    egress: &Egress,
    credentials_used: &BTreeSet<String>,
    entry: &ChainHead,
) -> StepFacts {
    StepFacts {
        session: job.session.then(|| job.id.clone()),
        job_id: job.id,
        caller: job.caller,
        team: job.team,
        connection: job.connection,
        policy_sha256: job.policy_hash,
        image: job.image,
        image_id: job.image_id.unwrap_or_default(),
        service_images: job
            .services
            .into_iter()
            .map(|it| (it.name, it.image_id.unwrap_or_default()))
            .collect(),
        command: String::new(),
        exit_code: None,
        base: job.base_sha,
        hosts_reached: egress
            .reached
            .iter()
            .map(|row| host_and_port(&row.host, row.port))
            .collect(),
        secrets: job.secrets,
        credentials_used: credentials_used.iter().cloned().collect(),
        cache: job.cache,
        audit_entry: AuditEntry { seq: entry.seq, hash: entry.hash.clone() },
        created_at: job.created_at,
    }
}

fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Identifies the request. The hash leaves out `env` and secrets.
fn request_hash(context: StepContext<'_>, key: &IdempotencyKey) -> String {
    let image = context.step.requested_image();
    let command = masked_command(context);
    // No command holds a NUL, and a request without a `ref` keeps the hash that it always had.
    let git_ref = context.step.git_ref().map(|git_ref| format!("\0{git_ref}")).unwrap_or_default();
    let hash = Sha256::digest(format!("{}\n{image}\n{command}{git_ref}", key.name));
    hex::encode(&hash[..REQUEST_HASH_BYTES])
}

/// The job's record has the command masked with the secrets as they were when the job arrived.
/// They may have been rotated since, so it is masked with the current ones as well.
fn masked_command(context: StepContext<'_>) -> String {
    let recorded = context.job.record().command.unwrap_or_default();
    context.mask().text(&recorded)
}

/// The start of the command, on one line.
fn subject(command: &str) -> String {
    let mut subject = "auto: shell step ".to_owned();
    for character in command.trim().chars().take(MAX_COMMAND_CHARS_IN_SUBJECT) {
        let is_blank = character.is_control() || character.is_whitespace();
        subject.push(if is_blank { ' ' } else { character });
    }
    subject
}
