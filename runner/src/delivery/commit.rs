//! Checks changes against the policy and pushes them. This is the runner's only call of a push.

use std::io;
use std::sync::{Arc, OnceLock};

use sandstep_checkout::{
    BranchTip, Changes, CommitKey, NewCommit, PushError, Pushed, Signer, Trailer,
};
use sandstep_provenance::{LaterPush, Origin, StepFacts, trailer};
use sandstep_state::blocking::run_blocking_io;
use tokio::time::timeout;
use uuid::Uuid;

use super::attestor::Attestor;
use super::consent::{check_approved, consent_to_attempt};
use super::destination::Destination;
use super::error::{KeyReused, PushFailure, Unwanted};
use crate::admit::read_signing_key;
use crate::jobs::ChangedPaths;
use crate::store::{Artifact, CommitPlan, Landed};

/// With this, a runner that has no record of a key can still tell a retry from another request.
const REQUEST_TRAILER: &str = "Sandstep-Request";
/// Names the job that has the step's result. A retry that finds the commit runs no command.
pub const RESULT_TRAILER: &str = "Sandstep-Result";

/// `step` made the changes. `later_push` is set if they have waited as a patch.
pub async fn approve_and_push(
    to: Destination<'_>,
    changes: &Changes,
    plan: &CommitPlan,
    step: &StepFacts,
    later_push: Option<LaterPush>,
) -> Result<Landed, PushFailure> {
    check_approved(to, step, later_push.as_ref()).await?;
    changes.check_limits(to.commit_limits()).map_err(PushFailure::OverLimits)?;
    let approved = changes.approve(to.team, to.mask.matcher()).await?;

    // Whoever asks for a pull request wants a review, which a push to its base would go around.
    if let Some(fields) = &plan.pull_request
        && fields.base.as_deref().or(changes.base_branch()) == Some(to.branch.as_str())
    {
        return Err(PushFailure::ToTheBase(to.branch.to_string()));
    }

    // Two tries of a step stand for each other, whatever each has changed.
    let must_land_as_it_is = later_push.is_some() || step.session.is_some();
    let attestor = read_signing_key(to.connection).await?.map(|key| {
        let runner_id = to.runner.id.clone();
        let branch = to.branch.to_string();
        let origin =
            Origin { runner_id, branch, step: step.clone(), later_push: later_push.clone() };
        Arc::new(Attestor::new(key, origin, to.runner.artifacts.clone(), to.job.id))
    });
    let expected_tip = plan.expected_sha.as_deref().map(BranchTip::parse).transpose();
    let request = plan.request.iter().map(|hash| Trailer::new(REQUEST_TRAILER, hash));
    let result_job = plan.result_job.iter().map(|job| Trailer::new(RESULT_TRAILER, job));
    let commit = NewCommit {
        expected_tip: expected_tip.map_err(PushFailure::InvalidExpectedSha)?,
        text: plan.message.clone(),
        key: commit_key(plan),
        trailers: request.chain(result_job).collect(),
        signer: attestor.clone().map(|attestor| attestor as Arc<dyn Signer>),
    };
    if let Some(cause) = to.job.push_ban() {
        return Err(PushFailure::Banned(cause));
    }
    let refusal = OnceLock::new();
    let may_attempt = || async {
        let consent = consent_to_attempt(to, step, later_push.as_ref()).await;
        consent.map_err(|cause| refusal.set(cause)).is_ok()
    };
    let pushing = approved.push_if(&commit, may_attempt);
    let pushed = match timeout(to.git_timeout(), pushing).await {
        Ok(Err(PushError::Unwanted { may_still_land })) => {
            let cause = refusal.get().cloned().unwrap_or(Unwanted::Unconfirmed);
            return Err(PushFailure::Unwanted { cause, may_still_land });
        }
        Ok(outcome) => outcome?,
        Err(_elapsed) => return Err(PushFailure::TimedOut(to.git_timeout())),
    };
    // If the branch already had a commit with this key, that commit was returned.
    check_same_request(plan, &pushed)?;
    if must_land_as_it_is && pushed.has_other_changes {
        return Err(PushFailure::OtherTryLanded(pushed.sha));
    }

    if let Some(attestor) = attestor {
        attestor.drop_other_attempts(&pushed).await;
    }
    Ok(note_landing(to, pushed).await)
}

pub fn commit_key(plan: &CommitPlan) -> Option<CommitKey> {
    plan.key.as_deref().and_then(|digest| CommitKey::parse(digest).ok())
}

/// Checks that a commit that carries the plan's key was made by the same request.
pub fn check_same_request(plan: &CommitPlan, pushed: &Pushed) -> Result<(), KeyReused> {
    let Some(request) = &plan.request else { return Ok(()) };
    // The first release wrote this line above the trailers, so the whole body is searched.
    let mut body = pushed.message.lines().skip(1);
    match body.find_map(|line| line.strip_prefix(REQUEST_TRAILER)?.strip_prefix(':')) {
        Some(hash) if hash.trim() != request => Err(KeyReused { commit: pushed.sha.clone() }),
        _ => Ok(()),
    }
}

/// Puts the commit in the job's record, and finds its provenance.
pub async fn note_landing(to: Destination<'_>, pushed: Pushed) -> Landed {
    to.job.set_committed_sha(&pushed.sha);
    to.job.set_changed_paths(ChangedPaths::of(&pushed.paths, to.mask));
    let provenance_job = if pushed.earlier {
        job_with_stored_provenance(to, &pushed.message).await
    } else {
        to.connection.signing_key_file.is_some().then_some(to.job.id)
    };
    Landed {
        provenance_artifact_id: provenance_job.map(|job| Artifact::Provenance(job).to_string()),
        sha: pushed.sha,
        pull_request: None,
        rebased: pushed.rebased,
        paths: pushed.paths.iter().map(|path| to.mask.text(path)).collect(),
    }
}

/// The job that an earlier commit names, if that was a job of this runner.
async fn job_with_stored_provenance(to: Destination<'_>, message: &str) -> Option<Uuid> {
    let job_id: Uuid = trailer::find(message, trailer::JOB)?.parse().ok()?;
    let artifacts = to.runner.artifacts.clone();
    let look_up = move || io::Result::Ok(artifacts.has_provenance_blocking(job_id));
    run_blocking_io(look_up).await.ok()?.then_some(job_id)
}
