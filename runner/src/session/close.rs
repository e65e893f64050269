//! Ends a session: kills its processes, and stores the work that it has not committed as a patch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sandstep_protocol::{CacheUse, Egress};
use sandstep_sandbox::{Counters, Stopped};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::changes::{catch_up, lock_repository, selection_of};
use super::last_patch::LastChanges;
use super::note;
use super::outdated::Outdated;
use super::rescue::{Rescued, remove_old_kept_files, rescue};
use super::state::{End, Repository, Session};
use crate::host_audit::mask_hosts;
use crate::lock::lock;
use crate::runner::Runner;
use crate::step::cache::StepCache;
use crate::step::deliver::Deliverer;
use crate::step::kept_files::{self, KeptFiles};
use crate::step::{Delivery, StepContext};
use crate::store::{STREAMS, SessionNote};

/// How long the commands' tasks get to pass on their last output.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(10);

/// A session that has ended.
pub struct SessionRun {
    pub session: Arc<Session>,
    /// What became of the changes that were not committed.
    pub work: Rescued,
    /// What it reached and was refused, masked.
    pub egress: Egress,
    pub counters: Counters,
    pub was_warm: bool,
    pub kept: KeptFiles,
    pub cache: Option<CacheUse>,
}

/// A session whose processes have been killed.
pub(super) struct StoppedSession {
    /// `None` if it was lost.
    sandbox: Option<Stopped>,
    egress: Egress,
    counters: Counters,
}

pub(super) async fn stop(session: &Session, processes_ended: &CancellationToken) -> StoppedSession {
    let sandbox = session.sandbox.lock().await.take();
    let mut stopped =
        StoppedSession { sandbox: None, egress: Egress::default(), counters: Counters::default() };
    if let Some(sandbox) = sandbox {
        let report = sandbox.stop().await;
        stopped.sandbox = report.stopped.ok();
        stopped.counters = report.counters;
    }
    processes_ended.cancel();

    for command in session.commands.oldest_first() {
        command.kill.cancel();
    }
    session.commands.tasks.close();
    let _ = timeout(LAST_OUTPUT_TIMEOUT, session.commands.tasks.wait()).await;
    for stream in STREAMS {
        if let Err(error) = session.job.feed().close_log(stream).await {
            tracing::warn!(%error, "the end of the session's log is out of order");
        }
    }

    // A commit that is under way asks the filter which hosts the session has reached.
    let _no_commit = lock_repository(session).await;
    let filter = lock(&session.filter).take();
    if let Some(filter) = filter {
        stopped.egress = filter.finish().await;
    }
    stopped
}

/// Returns `None` if the runner is stopping, and its next start must store the work.
pub(super) async fn store_work(
    runner: &Runner,
    session: Arc<Session>,
    stopped: StoppedSession,
    cache: Option<StepCache>,
    was_warm: bool,
) -> Option<SessionRun> {
    let StoppedSession { sandbox, egress, counters } = stopped;
    let job = &session.job;
    let context = StepContext { runner, job, step: &session.admitted, key: None };

    let mut kept = KeptFiles::default();
    let mut delivery = None;
    if let Some(sandbox) = &sandbox {
        delivery = store_patch(context, &session, sandbox, &egress).await;
        kept = kept_files::keep(context, &sandbox.workspace()).await;
    }
    let was_closed = matches!(session.reason_to_end(), Some(End::Closed));
    let home = sandbox.as_ref().filter(|_| was_closed).map(Stopped::workspace);
    let cache = match cache {
        Some(cache) => Some(cache.save(context, home).await),
        None => None,
    };

    let work = match (delivery, sandbox) {
        (Some(delivery), Some(sandbox)) => {
            SessionNote::discard(&runner.artifacts, &job.id.to_string()).await;
            if delivery.outcome.is_ok() {
                sandbox.give_up_checkout().await;
            } else {
                remove_old_kept_files(runner).await;
            }
            job.remove_sandbox_after_answer(sandbox);
            Rescued::Collected(Box::new(delivery))
        }
        _ if session.repository.is_none() => Rescued::Nothing,
        (_, sandbox) => {
            drop(sandbox);
            note::refresh(runner, &session, egress.clone()).await;
            rescue(runner, job, Some(session.mask())).await?
        }
    };
    let egress = mask_hosts(egress, session.mask());
    Some(SessionRun { session, work, egress, counters, was_warm, kept, cache })
}

/// Returns `None` if there is no checkout, or if it takes a rescue to store the patch.
async fn store_patch(
    context: StepContext<'_>,
    session: &Session,
    sandbox: &Stopped,
    egress: &Egress,
) -> Option<Delivery> {
    let runner = context.runner;
    let work = session.admitted.work().as_session()?;
    let mut repository = lock_repository(session).await.ok()?;
    let earlier = repository.checkout.clone();
    let mut outdated =
        Outdated { edited: repository.not_updated.clone(), untouched: BTreeSet::new() };
    // The patch must be made on the last commit. No file can be updated any more.
    catch_up(runner, session, &mut repository).await.ok()?;
    let base = repository.checkout.commit();

    let Repository { checkout, not_updated, .. } = &*repository;
    let policy = session.admitted.policy();
    let workspace = sandbox.workspace();
    outdated.add(not_updated - &outdated.edited, &earlier, policy, &workspace).await;
    let changes =
        LastChanges::collect(policy, checkout, &workspace, selection_of(session), &outdated).await;
    let plan =
        note::plan(session, base.as_deref(), work.message.as_deref(), work.pull_request.as_ref());
    let facts = note::facts(session, egress.clone(), &runner.audit.head().await);
    let to = context.destination(work.checkout.as_ref()?);
    let delivery = changes.store(Deliverer { to, plan: &plan, facts }).await;
    let may_succeed_later = delivery.outcome.as_ref().is_err_and(|error| error.is_retryable());
    (!may_succeed_later).then_some(delivery)
}

/// Deletes the files of a session that has done no work, once its sandbox has been removed.
pub(super) fn discard_kept_files(runner: &Runner, job_id: String) {
    let sandboxes = runner.sandboxes.clone();
    tokio::spawn(async move {
        if sandboxes.kept_checkout(&job_id).await.is_some() {
            sandboxes.discard_kept_checkout(&job_id).await;
        }
    });
}
