//! The two kinds of consent that a push may need: an approver's signature, and the last word of the
//! job's caller.

use futures_util::FutureExt;
use sandstep_approval::PatchToPush;
use sandstep_provenance::{LaterPush, StepFacts};

use super::destination::Destination;
use super::error::Unwanted;
use crate::admit::{ApprovalError, check_may_push_at_once, verify_approvals};
use crate::jobs::{LiveJob, StopReason};

/// Goes by the policy and the list of this moment. Either may have changed while the job waited or ran.
pub(super) async fn check_approved(
    to: Destination<'_>,
    step: &StepFacts,
    later_push: Option<&LaterPush>,
) -> Result<(), ApprovalError> {
    let policy = to.runner.policy();
    let team = match policy.connection(&to.connection.name) {
        Ok((_connection, team)) => &**team,
        Err(_removed) => to.team,
    };
    let Some(push) = later_push else { return check_may_push_at_once(team) };
    let patch = PatchToPush {
        job_id: &step.job_id,
        patch_sha256: &push.patch_sha256,
        connection: &to.connection.name,
        branch: to.branch.as_str(),
    };
    let signatures = Vec::from_iter(push.approvals.iter().map(|given| given.signature.clone()));
    verify_approvals(team, patch, &signatures).await.map(drop)
}

/// Asks for both kinds, just before one attempt at a push.
pub(super) async fn consent_to_attempt(
    to: Destination<'_>,
    step: &StepFacts,
    later_push: Option<&LaterPush>,
) -> Result<(), Unwanted> {
    check_still_wanted(to.job).await?;
    let approval = check_approved(to, step, later_push).await;
    approval.map_err(|refusal| Unwanted::NoLongerApproved(refusal.to_string()))
}

/// Checks that the job may make one attempt at changing the remote. Without `confirmPush`, only a ban stops it.
pub(super) async fn check_still_wanted(job: &LiveJob) -> Result<(), Unwanted> {
    // The ban may have come while the job waited for the team's other pushes.
    if job.push_ban().is_none() && is_confirmed(job).await {
        return Ok(());
    }
    Err(match job.stop_requested().now_or_never() {
        Some(StopReason::Interrupted) => Unwanted::Interrupted,
        Some(_) => Unwanted::Cancelled,
        None => Unwanted::Unconfirmed,
    })
}

async fn is_confirmed(job: &LiveJob) -> bool {
    !job.confirmation.is_required()
        || job.unless_told_to_stop(job.confirmation.ask(job.feed())).await == Ok(true)
}
