//! The periodic work of a standing runner, which lets it run unattended: it applies the retention
//! limits, keeps the pool's shapes current and cleans up after crashes.
//!
//! Each loop logs its errors and goes on. A private runner runs none of this.

use std::sync::Arc;
use std::time::Duration;

use sandstep_audit::ChainHead;
use sandstep_policy::Policy;
use sandstep_sandbox::{ConfiguredShape, Shape, User};
use tokio::time::{sleep, timeout};

use crate::audit_signer::AuditSigner;
use crate::runner::Runner;
use crate::session::remove_old_kept_files;
use crate::store::RemovedPatches;

const RETENTION_INTERVAL: Duration = Duration::from_secs(1);
/// The extra pause after retention has failed, so that its warning does not flood the log.
const RETENTION_ERROR_DELAY: Duration = Duration::from_secs(10);
const POOL_SHAPES_INTERVAL: Duration = Duration::from_secs(10);
const AUDIT_HEAD_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_ORPHAN_SEARCH_INTERVAL: Duration = Duration::from_secs(10);
const MAX_ORPHAN_SEARCH_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// Runs all the loops. It never returns; `daemon` aborts it when the runner stops.
pub async fn run(runner: Arc<Runner>, signer: Option<AuditSigner>) {
    tokio::join!(
        apply_retention(&runner),
        adopt_orphaned_files(&runner),
        trim_caches(&runner),
        update_pool_shapes(&runner),
        sweep_containers(&runner),
        sign_audit_heads(&runner, signer),
        log_audit_heads(&runner)
    );
}

async fn apply_retention(runner: &Runner) {
    loop {
        sleep(RETENTION_INTERVAL).await;
        let policy = runner.policy();
        let mut removed = RemovedPatches::default();
        let applied = runner.records.apply_retention(policy.retention(), &mut removed).await;
        if let Err(error) = applied.and(removed.record(&runner.audit).await) {
            tracing::warn!(%error, "cannot apply the retention limits");
            sleep(RETENTION_ERROR_DELAY).await;
        }
    }
}

/// Brings files that have no record under retention. A search lists every stored file, so it runs
/// often only just after the start.
async fn adopt_orphaned_files(runner: &Runner) {
    let mut interval = FIRST_ORPHAN_SEARCH_INTERVAL;
    loop {
        if let Err(error) = runner.records.adopt_orphans().await {
            tracing::warn!(%error, "cannot look for files that have no record");
        }
        sleep(interval).await;
        interval = MAX_ORPHAN_SEARCH_INTERVAL.min(interval * 8);
    }
}

async fn trim_caches(runner: &Runner) {
    loop {
        sleep(RETENTION_INTERVAL).await;
        let cache_limits = runner.policy().as_ref().into();
        if let Err(error) = runner.caches.trim(cache_limits).await {
            tracing::warn!(%error, "cannot apply the limits on caches");
            sleep(RETENTION_ERROR_DELAY).await;
        }
    }
}

/// Tells the pool which shapes the policy wants it to keep ready. This repeats even without a
/// reload, because a tag can move to another image.
async fn update_pool_shapes(runner: &Runner) {
    loop {
        let policy = runner.policy();
        let shapes = shapes_to_keep_ready(runner, &policy).await;
        runner.pool.configure(shapes, policy.pool().idle_timeout);
        let _ = timeout(POOL_SHAPES_INTERVAL, runner.policy_in_force.reloaded()).await;
    }
}

async fn shapes_to_keep_ready(runner: &Runner, policy: &Policy) -> Vec<ConfiguredShape> {
    let mut shapes = Vec::new();
    for wanted in &policy.pool().warm {
        // A missing image is left for its first step to pull, so that this loop never pulls.
        let Some(image) = runner.sandboxes.image_to_keep_ready(&wanted.image).await else {
            continue;
        };
        let shape = Shape {
            image,
            user: User::for_step(wanted.image.user()),
            egress: wanted.egress,
            is_service: false,
            memory: wanted.memory,
            millicpus: wanted.millicpus,
            pids: policy.limits().pids,
        };
        shapes.push(ConfiguredShape {
            image_name: sandstep_sandbox::name_in_pool(&wanted.image),
            shape,
            count: wanted.count,
        });
    }
    shapes
}

/// Removes this runner's containers and volumes that nothing uses. It runs often just after the
/// start, while Docker may still be acting on the requests of a runner that was killed.
async fn sweep_containers(runner: &Runner) {
    let mut interval = FIRST_SWEEP_INTERVAL;
    loop {
        sleep(interval).await;
        interval = MAX_SWEEP_INTERVAL.min(interval * 4);
        if let Err(error) = runner.sandboxes.sweep().await {
            tracing::warn!(%error, "cannot remove unused containers and volumes");
        }
        remove_old_kept_files(runner).await;
    }
}

async fn sign_audit_heads(runner: &Runner, signer: Option<AuditSigner>) {
    if let Some(signer) = signer {
        signer.sign_at_intervals(&runner.audit).await;
    }
}

async fn log_audit_heads(runner: &Runner) {
    let mut last_logged_seq = 0;
    loop {
        let head = runner.audit.head().await;
        if head.seq != last_logged_seq {
            last_logged_seq = head.seq;
            log_audit_head(head);
        }
        sleep(AUDIT_HEAD_INTERVAL).await;
    }
}

/// Copies the number and hash of the audit log's last entry to the runner's own log. An operator
/// who keeps that log elsewhere can then tell if the audit log was cut short or rewritten.
pub fn log_audit_head(head: ChainHead) {
    tracing::info!(seq = head.seq, hash = head.hash, "audit log head");
}
