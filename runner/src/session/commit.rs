//! Commits what a session has changed. The commit is a job of its own, with its own patch, provenance
//! and audit entries, and it takes a shell step's way to the push.

use sandstep_audit::Kind;
use sandstep_protocol::{Egress, Phase};
use sandstep_provenance::StepFacts;

use super::changes::{catch_up, collect_selected, lock_repository};
use super::error::SessionError;
use super::note;
use super::state::{Repository, Session};
use crate::admit::AdmittedCommit;
use crate::delivery::{
    Destination, PullRequestOutcome, PushFailure, open_pull_request,
    open_pull_request_without_commit,
};
use crate::host_audit::mask_hosts;
use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::step::Delivery;
use crate::step::deliver::{Deliverer, DeliveryError};
use crate::store::{CommitPlan, job_event};

/// What became of a session's commit. The paths and the errors are not masked yet.
pub struct CommitRun {
    pub delivery: Delivery,
    pub pull_request: PullRequestOutcome,
    /// What the session has reached and been refused so far, masked.
    pub egress: Egress,
    /// The paths that others have changed, and whose new version the session was not given.
    pub not_updated: Vec<String>,
}

/// Once it has begun, a commit runs to its end, even if its job is cancelled.
pub async fn commit(
    runner: &Runner,
    job: &LiveJob,
    session: &Session,
    asked: &AdmittedCommit,
) -> Result<CommitRun, SessionError> {
    let _in_use = session.begin_use()?;
    let mut repository = lock_repository(session).await?;
    let AdmittedCommit { policy, team, connection, branch, .. } = asked;
    let to = Destination { runner, job, policy, team, connection, branch, mask: session.mask() };
    repository.checkout = repository.checkout.on_connection(connection);

    let (mut plan, mut delivery) = deliver(to, session, asked, &mut repository).await?;
    if let Err(DeliveryError::NotPushed(PushFailure::OtherTryLanded(commit))) = &delivery.outcome {
        // That commit has some of these changes. The rest go on top of it.
        repository.pushed = Some(commit.clone());
        runner.artifacts.discard_patch(job.id).await;
        job.set_stored_patch(None);
        (plan, delivery) = deliver(to, session, asked, &mut repository).await?;
    }

    repository.may_have_landed |= !delivery.changed_paths.is_empty();
    if let Ok(Some(landed)) = &delivery.outcome {
        repository.pushed = Some(landed.sha.clone());
        if !landed.rebased {
            // The files already match the commit, so after a crash the work is what came since.
            note::move_on(runner, session, &landed.sha, &repository.not_updated).await;
        }
        if let Err(error) = catch_up(runner, session, &mut repository).await {
            tracing::warn!(%error, "the session moves on to its commit at its next diff or commit");
        }
    }

    let fields = plan.pull_request.as_ref().filter(|_| asked.push);
    let pull_request = match &delivery.outcome {
        Ok(Some(_commit)) => open_pull_request(to, fields).await,
        Ok(None) => open_pull_request_without_commit(to, fields, &repository.checkout).await,
        Err(_) => Ok(None),
    };
    let egress = mask_hosts(session.egress(), session.mask());
    let not_updated = repository.not_updated.iter().cloned().collect();
    Ok(CommitRun { delivery, pull_request, egress, not_updated })
}

async fn deliver(
    to: Destination<'_>,
    session: &Session,
    asked: &AdmittedCommit,
    repository: &mut Repository,
) -> Result<(CommitPlan, Delivery), SessionError> {
    let Destination { runner, job, .. } = to;
    job.enter_phase(Phase::Collect);
    let collected = collect_selected(runner, session, repository).await?;
    let base = repository.checkout.commit();
    if let Some(base) = &base {
        job.set_base_sha(base);
    }
    let mut plan =
        note::plan(session, base.as_deref(), asked.message.as_deref(), asked.pull_request.as_ref());
    plan.expected_sha = asked.expected_sha.clone().or(plan.expected_sha);
    if let Some(path) = repository.not_updated.first() {
        let failure = PushFailure::NotUpToDate(session.mask().text(path));
        return Ok((plan, Delivery::failed(DeliveryError::Withheld(failure))));
    }

    // This entry comes after those of all the commands that can have made the changes.
    let record = job.record();
    let entry = runner.audit.record_and_locate(job_event(Kind::Commit, record.clone())).await?;
    let facts = StepFacts {
        job_id: record.id,
        caller: record.caller,
        base,
        ..note::facts(session, session.egress(), &entry)
    };
    let delivery = Deliverer { to, plan: &plan, facts }.deliver(collected, asked.push).await;
    Ok((plan, delivery))
}
