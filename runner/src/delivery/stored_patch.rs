//! Pushes the stored patch of an earlier job, so that what was approved is what lands.
//!
//! A patch becomes one commit on a branch, however often this is asked for. The patch's note
//! remembers each commit. Should a crash come before that is written, the commit's key finds it.

use std::io;

use sandstep_audit::Kind;
use sandstep_checkout::{Changes, CheckoutError, StoredPatch};
use sandstep_protocol::Phase;
use sandstep_provenance::{AuditEntry, LaterPush};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::commit::approve_and_push;
use super::destination::Destination;
use super::error::PushFailure;
use super::pull_request::{
    PullRequestOutcome, mask_pull_request, open_pull_request, open_pull_request_without_push,
};
use crate::admit::AdmittedPush;
use crate::jobs::{LiveJob, StopReason};
use crate::runner::Runner;
use crate::store::{CommitPlan, Landed, LookupError, Outlasts, PatchNote, StoreError, job_event};

/// This bounds the size of a note. On any further branch, only the key finds the commit.
const MAX_REMEMBERED_BRANCHES: usize = 16;

/// What became of a patch that could be read.
pub struct PatchPush {
    pub commit: Result<Landed, PushFailure>,
    pub pull_request: PullRequestOutcome,
}

/// Why no push was even tried.
#[derive(Debug, thiserror::Error)]
pub enum PatchPushError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Checkout(#[from] CheckoutError),
    #[error(
        "the repository was not fetched within {0} s (limits.git_timeout); check the git server"
    )]
    FetchTimedOut(u64),
    #[error("the job was told to stop")]
    StopRequested(StopReason),
}

impl From<StoreError> for PatchPushError {
    fn from(error: StoreError) -> Self {
        Self::Lookup(error.into())
    }
}

impl From<io::Error> for PatchPushError {
    fn from(error: io::Error) -> Self {
        StoreError::Io(error).into()
    }
}

pub async fn push_stored_patch(
    runner: &Runner,
    job: &LiveJob,
    push: &AdmittedPush,
) -> Result<PatchPush, PatchPushError> {
    let AdmittedPush { policy, team, connection, branch, .. } = push;
    let to =
        Destination { runner, job, policy, team, connection, branch, mask: push.secrets.mask() };
    job.enter_phase(Phase::Prepare);
    if push.confirm_push {
        job.confirmation.require();
    }
    // Pushes of one patch take turns, since each rewrites its note. No caller's key has a line break.
    let lock_name = format!("patch\n{}", push.step_job_id);
    let turn = job.unless_told_to_stop(runner.jobs.key_locks.lock(team.name(), &lock_name)).await;
    let _turn = turn.map_err(PatchPushError::StopRequested)?;

    let note = PatchNote::read(&runner.artifacts, &push.step_job_id).await?;
    let mut note = note.ok_or_else(|| expired(push))?;
    let plan = plan_of(push, &note);
    let later_push = record_in_audit_log(to, push).await?;

    let had_landed = note.landed.contains_key(branch.as_str());
    let mut landed = match note.landed.get(branch.as_str()) {
        Some(landed) => {
            job.set_committed_sha(&landed.sha);
            job.enter_phase(Phase::Push);
            landed.clone()
        }
        None => {
            let restored = job.unless_told_to_stop(restore(to, push)).await;
            let changes = restored.map_err(PatchPushError::StopRequested)??;
            // From here on a cancel counts only while the job waits to be confirmed, as for a step.
            job.enter_phase(Phase::Push);
            match approve_and_push(to, &changes, &plan, &note.step, Some(later_push)).await {
                Ok(landed) => {
                    remember(to, &mut note, &landed).await;
                    landed
                }
                Err(failure) => {
                    return Ok(PatchPush { commit: Err(failure), pull_request: Ok(None) });
                }
            }
        }
    };

    // A plain repeat must not open another pull request after a person has closed the first.
    if let Some((fields, opened)) = landed.pull_request.clone()
        && plan.pull_request == Some(fields)
    {
        return Ok(PatchPush { commit: Ok(landed), pull_request: Ok(Some(opened)) });
    }
    let pull_request = match had_landed {
        true => open_pull_request_without_push(to, plan.pull_request.as_ref()).await,
        false => open_pull_request(to, plan.pull_request.as_ref()).await,
    };
    if let Ok(Some(opened)) = &pull_request {
        landed.pull_request = plan.pull_request.map(|fields| (fields, opened.clone()));
        remember(to, &mut note, &landed).await;
    }
    Ok(PatchPush { commit: Ok(landed), pull_request })
}

/// The step's own plan, with what the push asks for instead.
fn plan_of(push: &AdmittedPush, note: &PatchNote) -> CommitPlan {
    let mask = push.secrets.mask();
    let pull_request = push.pull_request.as_ref().or(note.plan.pull_request.as_ref());
    // A step whose own push failed may have a key. It is kept, so that a retry of the step and this
    // rescue cannot both land.
    let key_of_patch =
        || hex::encode(Sha256::digest(format!("\n{} {}", push.step_job_id, push.branch)));
    CommitPlan {
        message: mask.text(push.message.as_ref().unwrap_or(&note.plan.message)),
        key: Some(note.plan.key.clone().unwrap_or_else(key_of_patch)),
        request: note.plan.request.clone(),
        pull_request: pull_request.map(|fields| mask_pull_request(fields, mask)),
        expected_sha: push.expected_sha.clone(),
        result_job: note.plan.result_job.clone(),
    }
}

/// A push that cannot be recorded does not happen.
async fn record_in_audit_log(
    to: Destination<'_>,
    push: &AdmittedPush,
) -> Result<LaterPush, StoreError> {
    let record = to.job.record();
    let entry = to.runner.audit.record_and_locate(job_event(Kind::Push, record.clone())).await?;
    Ok(LaterPush {
        job_id: record.id,
        caller: record.caller,
        approver: record.approver,
        approvals: record.approvals,
        patch_sha256: push.patch_sha256.clone(),
        policy_sha256: record.policy_hash,
        audit_entry: AuditEntry { seq: entry.seq, hash: entry.hash },
    })
}

async fn restore(to: Destination<'_>, push: &AdmittedPush) -> Result<Changes, PatchPushError> {
    let file = to.runner.artifacts.open_patch(&push.step_job_id).await?;
    let patch = StoredPatch {
        file: file.ok_or_else(|| expired(push))?,
        // The bytes are checked against the digest that the caller approved.
        sha256: push.patch_sha256.clone(),
    };
    match timeout(to.git_timeout(), to.runner.repos.restore(push.checkout.clone(), patch)).await {
        Ok(restored) => Ok(restored?),
        Err(_elapsed) => Err(PatchPushError::FetchTimedOut(to.git_timeout().as_secs())),
    }
}

async fn remember(to: Destination<'_>, note: &mut PatchNote, landed: &Landed) {
    if note.landed.len() == MAX_REMEMBERED_BRANCHES && !note.landed.contains_key(to.branch.as_str())
    {
        return;
    }
    note.landed.insert(to.branch.to_string(), landed.clone());
    if let Err(error) = note.write(&to.runner.artifacts, Outlasts::PowerCut).await {
        tracing::warn!(%error, "the patch's note does not say that it was pushed");
    }
    note.mark_patch_as_spare(&to.runner.artifacts).await;
}

/// Retention has removed the patch since the push was admitted.
fn expired(push: &AdmittedPush) -> LookupError {
    LookupError::ArtifactExpired(format!("{}.patch", push.step_job_id))
}
