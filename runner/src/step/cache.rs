//! A shell step's dealings with its cache. Whatever goes wrong is reported, and fails no step.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use sandstep_checkout::Checkout;
use sandstep_policy::quote;
use sandstep_protocol::{ApiError, CacheUse};
use sandstep_sandbox::Sandbox;

use super::Task;
use super::prepare::HOME;
use crate::admit::ShellWork;
use crate::caches::{CacheKey, SavePermit};

/// A reason may name a file of the step's.
const REASON_CHARS: usize = 600;

pub struct StepCache {
    lease: Arc<SavePermit>,
    report: CacheUse,
}

impl StepCache {
    /// Fills the sandbox's `HOME`, if the step names a cache.
    pub async fn restore(
        Task { runner, job, step, .. }: Task<'_>,
        work: &ShellWork,
        sandbox: &Sandbox,
        checkout: Option<&Checkout>,
    ) -> Result<Option<Self>, ApiError> {
        let Some(cache) = step.cache() else { return Ok(None) };
        let start = Instant::now();
        let base = checkout.and_then(Checkout::base_branch);
        let key = CacheKey::new(step.connection(), cache, work.branch.as_str(), base);
        let lease = runner.caches.save_permit(key);
        let (home, owner) = (sandbox.workspace().join(HOME), sandbox.shape().user.as_owner());
        let restoring = runner.caches.restore(lease.clone(), &home, owner, step.policy().into());
        let (restored_from, reason) = match job.unless_stopped(restoring).await? {
            Ok(origin) => (origin, None),
            Err(cause) => (None, Some(format!("not restored: {cause}"))),
        };
        let (name, restore_ms) = (cache.name().to_string(), milliseconds(start));
        let report = CacheUse { name, restored_from, reason, restore_ms, ..CacheUse::default() };
        Ok(Some(Self { lease, report }))
    }

    /// Saves the `HOME` of a step that passed, whose `workspace` is then given.
    pub async fn close(
        self,
        Task { runner, job, step, .. }: Task<'_>,
        workspace: Option<&Path>,
    ) -> CacheUse {
        let start = Instant::now();
        let saved = match workspace {
            None => Err("the step did not pass".to_owned()),
            Some(workspace) => {
                let (home, secrets) = (workspace.join(HOME), step.secrets().mask().clone());
                let (id, bounds) = (job.id.to_string(), step.policy().into());
                let saving =
                    runner.caches.save(self.lease, home, id, secrets, bounds, job.stopped());
                saving.await.map_err(|cause| cause.to_string())
            }
        };
        let not_saved = saved.as_ref().err().map(|cause| format!("not saved: {cause}"));
        let reasons = self.report.reason.into_iter().chain(not_saved);
        // Masked first, since a secret that is cut or escaped is no longer found.
        let readable = |reason: String| {
            quote(step.secrets().mask().text(&reason)).up_to(REASON_CHARS).to_string()
        };
        CacheUse {
            saved: saved.is_ok(),
            bytes: saved.ok(),
            reason: reasons.map(readable).reduce(|a, b| a + "; " + &b),
            save_ms: milliseconds(start),
            ..self.report
        }
    }
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_micros() as f64 / 1000.0
}
