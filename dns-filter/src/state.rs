//! The state that the tasks of one sandbox's DNS server and relay share. `filter/mod.rs` creates it,
//! and it lasts as long as the filter.

use std::sync::{Arc, Mutex};

use sandstep_policy::EgressRules;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::budget::Budget;
use crate::interceptor::Interceptor;
use crate::lock::lock;
use crate::names::NameTable;
use crate::proxy_cache::ProxyCache;
use crate::rate_limit::RateLimiter;
use crate::record::EgressRecord;
use crate::refusal::Refusal;
use crate::runner_addresses::RunnerAddresses;
use crate::service_route::ServiceRoute;
use crate::upstream::Upstream;

pub struct FilterState {
    /// The team's egress rules, which make every decision on a name or an address.
    pub rules: Arc<EgressRules>,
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
}
