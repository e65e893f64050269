//! What the runner does between requests, so that it can be left alone.

use std::sync::Arc;
use std::time::Duration;

use sandstep_audit::ChainHead;
use sandstep_policy::WarmShape;
use sandstep_sandbox::{Shape, Standing, User};
use tokio::time::{sleep, timeout};

use crate::runner::Runner;

const ROUND: Duration = Duration::from_secs(10);
const SWEEP_ROUND: Duration = Duration::from_secs(600);
const ORPHANS_ROUND: Duration = Duration::from_secs(3600);
const RETENTION_ROUND: Duration = Duration::from_secs(1);

/// Never returns.
pub async fn run(runner: Arc<Runner>) {
    tokio::join!(
        retention(&runner),
        orphans(&runner),
        caches(&runner),
        standing_shapes(&runner),
        sweep(&runner),
        anchor(&runner)
    );
}

async fn retention(runner: &Runner) {
    loop {
        sleep(RETENTION_ROUND).await;
        let policy = runner.policy();
        if let Err(error) = runner.records.apply_retention(policy.retention()).await {
            tracing::warn!(%error, "cannot apply the retention limits");
            sleep(ROUND).await;
        }
    }
}

/// Often at first, and then seldom: it lists every stored file.
async fn orphans(runner: &Runner) {
    let mut pause = Duration::from_secs(10);
    loop {
        if let Err(error) = runner.records.adopt_orphans().await {
            tracing::warn!(%error, "cannot look for files that have no record");
        }
        sleep(pause).await;
        pause = ORPHANS_ROUND.min(pause * 8);
    }
}

async fn caches(runner: &Runner) {
    loop {
        sleep(RETENTION_ROUND).await;
        if let Err(error) = runner.caches.trim(runner.policy().as_ref().into()).await {
            tracing::warn!(%error, "cannot apply the limits on caches");
            sleep(ROUND).await;
        }
    }
}

/// Looked up again and again, since a tag can move.
async fn standing_shapes(runner: &Runner) {
    loop {
        let policy = runner.policy();
        let mut standing = Vec::new();
        for &WarmShape { ref image, count, egress, memory, millicpus } in &policy.pool().warm {
            // A missing image is pulled by its first step, not in a loop.
            if let Ok(Some(found)) = runner.engine.local_image(image.reference()).await {
                let (user, pids) = (User::for_step(image.user()), policy.limits().pids);
                let shape = Shape { image: found, user, egress, memory, millicpus, pids };
                standing.push(Standing { name: image.reference().to_string(), shape, count });
            }
        }
        runner.pool.keep(standing, policy.pool().idle_timeout);
        let _ = timeout(ROUND, runner.reloaded.notified()).await;
    }
}

/// Often at first, while Docker may still be acting on the requests of a runner that was killed.
async fn sweep(runner: &Runner) {
    let mut pause = Duration::from_secs(2);
    loop {
        sleep(pause).await;
        pause = SWEEP_ROUND.min(pause * 4);
        if let Err(error) = runner.engine.sweep().await {
            tracing::warn!(%error, "cannot remove unused containers and volumes");
        }
    }
}

async fn anchor(runner: &Runner) {
    let mut logged = 0;
    loop {
        let head = runner.audit.head().await;
        if std::mem::replace(&mut logged, head.seq) != head.seq {
            log_audit_head(head);
        }
        sleep(ROUND * 6).await;
    }
}

/// Puts the audit log's last hash in the runner's own log, where a cut or rewritten chain shows.
pub fn log_audit_head(head: ChainHead) {
    tracing::info!(seq = head.seq, hash = head.hash, "audit log head");
}
