//! Restores a shell step's `HOME` from its cache before the command, and saves it afterwards.
//!
//! A cache only saves time, so a failure here never fails the step. It is reported in the answer.

use std::sync::Arc;
use std::time::Instant;

use sandstep_checkout::Checkout;
use sandstep_policy::{Branch, quote};
use sandstep_protocol::CacheUse;
use sandstep_sandbox::{StoppedWorkspace, UnusedSandbox};

use super::command::HOME_DIRECTORY;
use super::context::StepContext;
use crate::caches::{CacheError, CacheKey, SavePermit};
use crate::jobs::StopReason;

/// A reason is cut to this length, since it may name a file that the step made.
const MAX_REASON_CHARS: usize = 600;

/// The cache of one step, between its restore and its save.
pub struct StepCache {
    permit: Arc<SavePermit>,
    report: CacheUse,
}

impl StepCache {
    /// Fills the sandbox's `HOME`. Returns `None` if the step names no cache.
    pub async fn restore(
        context: StepContext<'_>,
        branch: &Branch,
        sandbox: &UnusedSandbox,
        checkout: &Checkout,
    ) -> Result<Option<Self>, StopReason> {
        let StepContext { runner, job, step, .. } = context;
        let Some(cache) = step.cache() else { return Ok(None) };
        let began = Instant::now();

        // The code at a `ref` may be a stranger's, and must not write to the cache of any branch. No
        // branch has a colon in its name.
        let scope =
            step.git_ref().map_or_else(|| branch.to_string(), |git_ref| format!("ref:{git_ref}"));
        let key = CacheKey::new(step.connection(), cache, &scope, checkout.base_branch());
        let permit = runner.caches.save_permit(key);
        let home = sandbox.workspace().join(HOME_DIRECTORY);
        let owner = sandbox.shape().user.as_owner();
        let restoring = runner.caches.restore(permit.clone(), &home, owner, step.policy().into());

        let mut report = CacheUse { name: cache.name().to_string(), ..CacheUse::default() };
        match job.unless_told_to_stop(restoring).await? {
            Ok(origin) => report.restored_from = origin,
            Err(cause) => add_reason(context, &mut report, &format!("not restored: {cause}")),
        }
        report.restore_ms = milliseconds_since(began);
        Ok(Some(Self { permit, report }))
    }

    /// Saves the `HOME` in `workspace`. A step that did not pass gives `None`, and saves nothing.
    pub async fn save(
        self,
        context: StepContext<'_>,
        workspace: Option<StoppedWorkspace<'_>>,
    ) -> CacheUse {
        let Self { permit, mut report } = self;
        let began = Instant::now();
        match workspace {
            None => add_reason(context, &mut report, "not saved: the step did not pass"),
            Some(workspace) => match save_home(context, permit, &workspace).await {
                Ok(bytes) => {
                    report.saved = true;
                    report.bytes = Some(bytes);
                }
                Err(cause) => add_reason(context, &mut report, &format!("not saved: {cause}")),
            },
        }
        report.save_ms = milliseconds_since(began);
        report
    }
}

async fn save_home(
    context: StepContext<'_>,
    permit: Arc<SavePermit>,
    workspace: &StoppedWorkspace<'_>,
) -> Result<u64, CacheError> {
    let StepContext { runner, job, step, .. } = context;
    let home = workspace.path().join(HOME_DIRECTORY);
    let secrets = context.mask().clone();
    let limits = step.policy().into();
    runner
        .caches
        .save(permit, home, job.id.to_string(), secrets, limits, job.stop_requested())
        .await
}

fn add_reason(context: StepContext<'_>, report: &mut CacheUse, reason: &str) {
    // The mask comes first, since it would not recognise a secret that has been cut or escaped.
    let masked = context.mask().text(reason);
    let printable = quote(masked).up_to(MAX_REASON_CHARS).to_string();
    report.reason = Some(match report.reason.take() {
        Some(earlier) => format!("{earlier}; {printable}"),
        None => printable,
    });
}

fn milliseconds_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1000.0
}
