//! What every request and job shares, and the policy in force.

use std::sync::{Arc, PoisonError, RwLock};

use sandstep_audit::{Event, Kind};
use sandstep_checkout::Repos;
use sandstep_dns_filter::Upstream;
use sandstep_policy::{Policy, PolicyError};
use sandstep_sandbox::{Engine, Pool};
use tokio::sync::Notify;

use crate::caches::Caches;
use crate::jobs::{JobLookup, Jobs};
use crate::metrics::Metrics;
use crate::store::{Artifacts, AuditLog, Records, StoreError};

pub struct Runner {
    pub id: String,
    pub policy: RwLock<Arc<Policy>>,
    pub reloaded: Notify,
    pub engine: Engine,
    pub pool: Pool,
    pub upstream: Upstream,
    pub repos: Repos,
    pub caches: Caches,
    pub jobs: Jobs,
    pub records: Records,
    pub artifacts: Artifacts,
    pub audit: AuditLog,
    pub metrics: Metrics,
}

impl Runner {
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Finds jobs, whether they have ended or not.
    pub fn job_lookup(&self) -> JobLookup<'_> {
        JobLookup { unfinished: &self.jobs, records: &self.records }
    }

    /// Records that `policy` is about to come into force.
    pub async fn announce(&self, policy: &Policy) -> Result<(), StoreError> {
        let hash = Some(policy.hash().to_owned());
        self.audit.record(Event { event: Kind::Policy, policy: hash, ..Event::default() }).await?;
        policy.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }

    /// Jobs that were admitted before keep the policy that they arrived under.
    pub async fn reload(&self, read: Result<Policy, PolicyError>) {
        let old = self.policy();
        let reason = match read {
            Err(error) => error.to_string(),
            Ok(new) => match self.announce(&new).await {
                Ok(()) => return self.adopt(new, &old),
                Err(error) => error.to_string(),
            },
        };
        self.metrics.policy_stale.set(1);
        let (policy, why) = (Some(old.hash().to_owned()), Some(reason.clone()));
        let event = Event { event: Kind::PolicyRefused, policy, reason: why, ..Event::default() };
        let recorded = self.audit.record(event).await.is_ok();
        tracing::error!(reason, recorded, "the policy was not reloaded; the old one stays");
    }

    fn adopt(&self, new: Policy, old: &Policy) {
        let fixed = |policy: &Policy| {
            let limits = policy.limits();
            let jobs = (limits.running_jobs, limits.waiting_jobs);
            (jobs, limits.mirrors_bytes, policy.pool().size)
        };
        if fixed(&new) != fixed(old) {
            tracing::warn!(
                "running_jobs, waiting_jobs, mirrors_bytes and the pool's size and \
                 memory change only with a restart"
            );
        }
        let hash = new.hash().to_owned();
        *self.policy.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
        self.metrics.policy_stale.set(0);
        self.reloaded.notify_one();
        tracing::info!(hash, "the policy was reloaded");
    }
}
