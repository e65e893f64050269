//! The state that the tasks of one sandbox's DNS server and relay share. `filter/mod.rs` creates it,
//! and it lasts as long as the filter.

use std::sync::{Arc, Mutex};

use sandstep_policy::EgressRules;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::budget::Budget;
use crate::contacts::ContactSender;
use crate::interceptor::Interceptor;
use crate::lock::lock;
use crate::names::NameTable;
use crate::proxy_cache::ProxyCache;
use crate::rate_limit::RateLimiter;
use crate::record::EgressRecord;
use crate::refusal::Refusal;
use crate::revocation::Revocations;
use crate::runner_addresses::RunnerAddresses;
use crate::service_route::ServiceRoute;
use crate::upstream::Upstream;

pub struct FilterState {
    /// The team's egress rules, which make every decision on a name or an address.
    pub rules: Arc<EgressRules>,
    /// `None` if no reload can take anything from those rules.
    pub revocations: Option<Revocations>,
    pub names: NameTable,
    /// The step's own services.
    pub services: Vec<ServiceRoute>,
    pub proxy_cache: ProxyCache,
    pub budget: Budget,
    pub runner_addresses: Arc<RunnerAddresses>,
    /// `None` if the team has no credential and no request rule.
    pub interceptor: Option<Arc<dyn Interceptor>>,
    pub record: Arc<Mutex<EgressRecord>>,
    /// Counts DNS queries over UDP and over TCP together.
    pub query_rate: Mutex<RateLimiter>,
    /// Cancelled when the step's processes are gone, so that no more connections can come.
    pub step_ended: CancellationToken,
    /// Tracks whatever may still have bytes of the step's to deliver to a server.
    pub uploads: TaskTracker,
    /// Cancelled to end every task, which closes every socket.
    pub shutdown: CancellationToken,
    /// Tracks every task.
    pub tasks: TaskTracker,
}

impl FilterState {
    pub fn new(
        rules: Arc<EgressRules>,
        upstream: &Upstream,
        interceptor: Option<Arc<dyn Interceptor>>,
    ) -> Self {
        Self {
            rules,
            revocations: None,
            names: NameTable::new(upstream.dns_server),
            services: Vec::new(),
            proxy_cache: ProxyCache::default(),
            budget: Budget::new(Arc::clone(&upstream.shared_budget)),
            runner_addresses: Arc::clone(&upstream.runner_addresses),
            interceptor,
            record: Arc::default(),
            query_rate: Mutex::new(RateLimiter::new()),
            step_ended: CancellationToken::new(),
            uploads: TaskTracker::new(),
            shutdown: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Runs a task that is cancelled when the filter shuts down. Every socket that serves the
    /// sandbox is owned by such a task, so none outlives the filter.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.shutdown.clone().run_until_cancelled_owned(task));
    }

    pub fn record_refusal(&self, refusal: Refusal) {
        lock(&self.record).add_refusal(refusal);
    }

    /// Waits until every host that has come up so far is in the audit log. Returns whether it is.
    pub async fn wait_for_audit_log(&self) -> bool {
        let confirmation =
            lock(&self.record).contacts.as_ref().and_then(ContactSender::confirmation);
        match confirmation {
            Some(confirmation) => confirmation.await.is_ok(),
            None => true,
        }
    }

    /// Whether a reload has taken away a right. `is_kept` says whether it has not.
    pub fn is_revoked(&self, is_kept: impl FnOnce(&Revocations) -> bool) -> bool {
        self.revocations.as_ref().is_some_and(|revocations| !is_kept(revocations))
    }
}
