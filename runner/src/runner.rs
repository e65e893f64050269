//! The state that every request and job shares. `daemon` builds one [`Runner`] at start-up.

use std::sync::Arc;

use sandstep_checkout::Repos;
use sandstep_dns_filter::Upstream;
use sandstep_policy::Policy;
use sandstep_sandbox::{Pool, Sandboxes};
use sandstep_traces::Exporter;

use crate::caches::Caches;
use crate::jobs::{JobLookup, Jobs};
use crate::metrics::Metrics;
use crate::policy_in_force::PolicyInForce;
use crate::session::Sessions;
use crate::store::{Artifacts, AuditLog, Records};

pub struct Runner {
    /// Labels this runner's containers. It is kept in the state directory, so it outlasts a restart.
    pub id: String,
    pub policy_in_force: PolicyInForce,
    /// Resolves images and starts sandboxes.
    pub sandboxes: Sandboxes,
    /// Why it has the backend that it has, for health.
    pub backend_reason: String,
    /// Why the limit on a workspace is enforced as it is.
    pub disk_limit_reason: String,
    /// The sandboxes that were started ahead of their steps.
    pub pool: Pool,
    /// The DNS resolver that is asked for the names that a step may reach.
    pub upstream: Upstream,
    /// The git mirrors, from which checkouts are made.
    pub repos: Repos,
    pub caches: Caches,
    /// The jobs that have not ended.
    pub jobs: Jobs,
    /// The sessions that are open.
    pub sessions: Sessions,
    /// The stored record of every job, ended or not.
    pub records: Records,
    pub artifacts: Artifacts,
    pub audit: AuditLog,
    pub metrics: Metrics,
    /// Sends the spans of each job to a collector, if the operator named one.
    pub traces: Option<Exporter>,
}

impl Runner {
    /// The policy in force now. A running step must use the one in its `Admitted` instead.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy_in_force.current()
    }

    /// Finds jobs, whether they have ended or not.
    pub fn job_lookup(&self) -> JobLookup<'_> {
        JobLookup { unfinished: &self.jobs, records: &self.records }
    }
}
