//! Watches over an open session until there is a reason to end it.
//!
//! The limits are watched as a step's are, but only while the sandbox has a process besides init. With
//! none, nothing in it can change, and so an idle session costs one wake-up a second.

use std::pin::pin;
use std::time::Duration;

use sandstep_sandbox::DiskWatch;
use tokio::time::{sleep, timeout};

use super::changes::{catch_up, lock_repository};
use super::note;
use super::state::{End, Session};
use crate::runner::Runner;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a sandbox is asked whether it has gone quiet. It is longer than the usual pause between two
/// measurements of its workspace.
const QUIET_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long a stopping runner waits for the requests that a session is serving.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a session that is ending waits for its last commit, before its processes are killed.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(30);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Returns once the session has a reason to end.
pub(super) async fn supervise(
    runner: &Runner,
    session: &Session,
    lifetime: Duration,
    disk_watch: DiskWatch,
    max_workspace_bytes: u64,
) {
    let wait_and_wind_down = async {
        let reason = tokio::select! {
            biased;
            _ = session.end.wait() => None,
            () = sleep(lifetime) => Some(End::Expired),
            reason = wait_until_idle_or_lost(session) => Some(reason),
            () = wait_until_drained(runner, session) => Some(End::ShuttingDown),
        };
        if let Some(reason) = reason {
            session.end(reason);
        }
        let _ = timeout(WIND_DOWN_TIMEOUT, Box::pin(wind_down(runner, session))).await;
    };
    tokio::select! {
        biased;
        reason = session.job.stop_requested() => session.end(End::StopRequested(reason)),
        reason = watch_limits(runner, session, disk_watch, max_workspace_bytes) => session.end(reason),
        () = wait_and_wind_down => {}
    }
}

/// Unless there is a hurry, a commit that is under way still gets to bring the files up to date.
async fn wind_down(runner: &Runner, session: &Session) {
    use End::{Closed, Expired, Idle, ShuttingDown};
    if matches!(session.reason_to_end(), Some(Closed | Idle | Expired | ShuttingDown))
        && let Ok(mut repository) = lock_repository(session).await
    {
        let _ = catch_up(runner, session, &mut repository).await;
    }
}

async fn wait_until_idle_or_lost(session: &Session) -> End {
    loop {
        sleep(CHECK_INTERVAL).await;
        if session.idle_time().is_some_and(|idle| idle >= session.idle_timeout) {
            return End::Idle;
        }
        // Whoever holds the sandbox finds out for itself.
        if let Ok(sandbox) = session.sandbox.try_lock()
            && !sandbox.as_ref().is_some_and(|sandbox| sandbox.is_alive())
        {
            return End::Lost;
        }
    }
}

async fn watch_limits(
    runner: &Runner,
    session: &Session,
    disk_watch: DiskWatch,
    max_workspace_bytes: u64,
) -> End {
    // This one only pauses, so that many short commands add up as one long command would.
    let mut disk_limit_exceeded = pin!(disk_watch.wait_until_exceeded(max_workspace_bytes));
    loop {
        session.woken.notified().await;
        tokio::select! {
            limit = &mut disk_limit_exceeded => return End::Disk(limit),
            error = session.monitor.wait_for_lifted_limit() => return End::Sandbox(error),
            error = session.monitor.wait_for_uncharged_memory() => return End::Sandbox(error),
            () = wait_until_quiet(runner, session) => {}
        }
    }
}

/// Meanwhile it keeps the session's note up to date with the hosts that were reached.
async fn wait_until_quiet(runner: &Runner, session: &Session) {
    loop {
        sleep(QUIET_CHECK_INTERVAL).await;
        let is_quiet = session.monitor.is_quiet().await;
        note::refresh(runner, session, session.egress()).await;
        if is_quiet {
            session.monitor.flush_disk().await;
            // The last command may have written too much since the workspace was last measured.
            sleep(QUIET_CHECK_INTERVAL).await;
            return;
        }
    }
}

async fn wait_until_drained(runner: &Runner, session: &Session) {
    runner.jobs.queue.closed().await;
    let unused = async {
        while session.idle_time().is_none() {
            sleep(DRAIN_CHECK_INTERVAL).await;
        }
    };
    let _ = timeout(DRAIN_TIMEOUT, unused).await;
}
