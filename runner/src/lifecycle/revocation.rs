//! Stops a job when a reload takes away a right that it cannot do without, such as its image.
//!
//! The loss of a host or a credential does not stop a job. Its relay sees to those.

use std::sync::Arc;

use sandstep_audit::{Event, Kind};
use sandstep_policy::{Grant, Revoked};

use crate::jobs::{CancelCause, LiveJob};
use crate::request_audit::brief_event;
use crate::runner::Runner;

/// Runs a job's `work` to its end. A job that runs nothing has no `grant`.
pub async fn stop_when_revoked<T>(
    runner: &Runner,
    job: &LiveJob,
    grant: Option<Arc<Grant>>,
    mut work: impl Future<Output = T> + Unpin,
) -> T {
    let Some(grant) = grant else { return work.await };
    // The policy is looked at first, since it may have changed while the job was being admitted.
    let (revoked, policy) = tokio::select! {
        biased;
        Some(found) = wait_until_revoked(runner, &grant) => found,
        output = &mut work => return output,
    };
    job.cancel(CancelCause::Revoked, None);

    let record = async {
        tracing::warn!(reason = %revoked, "the job is stopped");
        let event = Event {
            policy: Some(policy),
            reason: Some(revoked.to_string()),
            ..brief_event(Kind::Revoked, job.record())
        };
        if let Err(error) = runner.audit.record(event).await {
            tracing::error!(%error, "a revocation is not recorded");
        }
    };
    let (output, ()) = tokio::join!(work, Box::pin(record));
    output
}

/// Returns what was revoked, and the hash of the policy that revoked it.
async fn wait_until_revoked(runner: &Runner, grant: &Grant) -> Option<(Revoked, String)> {
    let mut policies = runner.policy_in_force.watch();
    loop {
        let policy = policies.borrow_and_update().clone();
        if let Err(revoked) = grant.check(&policy) {
            return Some((revoked, policy.hash().to_owned()));
        }
        // A job can outlast many reloads, and must not keep each policy in memory.
        drop(policy);
        policies.changed().await.ok()?;
    }
}
