//! A session's own task, from its opening until its work has been stored.

use std::future::pending;
use std::sync::Arc;

use sandstep_audit::Kind;
use sandstep_policy::SessionTimes;
use sandstep_protocol::Phase;
use tokio_util::sync::CancellationToken;

use super::close::{self, SessionRun};
use super::open::{OpenSession, open};
use super::state::End;
use super::supervise::supervise;
use crate::admit::{Admitted, SessionWork};
use crate::host_audit::record_hosts;
use crate::jobs::LiveJob;
use crate::request_audit::{brief_event, record_requests};
use crate::runner::Runner;
use crate::step::StepError;

/// `while_opening` is dropped once the session is open. Returns `None` if the runner is stopping, and
/// its next start must store the session's work.
pub async fn run(
    runner: &Runner,
    job: &Arc<LiveJob>,
    admitted: &Arc<Admitted>,
    work: &SessionWork,
    times: SessionTimes,
    while_opening: impl Send,
) -> Result<Option<SessionRun>, StepError> {
    // The stages are boxed, so that an idle session does not take the memory of the largest.
    let opened = Box::pin(open(runner, job, admitted, work, times)).await;
    drop(while_opening);
    if opened.is_err() {
        close::discard_kept_files(runner, job.id.to_string());
    }
    let OpenSession {
        session,
        lifetime,
        disk_watch,
        max_workspace_bytes,
        requests,
        contacts,
        cache,
        mut services,
        was_warm,
    } = opened?;
    let listed = runner.sessions.insert(session.clone());
    if let Err(error) = runner.records.note_progress(job.record()).await {
        tracing::debug!(%error, "the job's progress is not recorded");
    }

    let processes_ended = CancellationToken::new();
    let supervise_and_stop = async {
        let end_with_a_service = async {
            session.end(End::Service(services.wait_for_failure().await));
            pending().await
        };
        tokio::select! {
            () = supervise(runner, &session, lifetime, disk_watch, max_workspace_bytes) => {}
            () = end_with_a_service => {}
        }
        job.enter_phase(Phase::Collect);
        Box::pin(close::stop(&session, &processes_ended)).await
    };
    let audit_requests = async {
        let Some(requests) = requests else { return };
        let sender = brief_event(Kind::Request, job.record());
        let used = &session.credentials_used;
        let recorded = record_requests(&runner.audit, &sender, requests, &processes_ended, used);
        if let Err(error) = recorded.await {
            session.end(End::Log(error));
        }
    };
    let audit_hosts = async {
        if let Err(error) = record_hosts(&runner.audit, job, session.mask(), contacts).await {
            session.end(End::Log(error));
        }
    };
    let (stopped, (), ()) = tokio::join!(supervise_and_stop, audit_requests, audit_hosts);
    Box::pin(services.finish()).await;
    drop(listed);
    Ok(Box::pin(close::store_work(runner, session, stopped, cache, was_warm)).await)
}
