//! The state that one sandbox's resolver and relay share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandstep_policy::EgressRules;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Upstream;
use crate::budget::Budget;
use crate::ledger::Ledger;
use crate::names::Names;
use crate::own_addresses::OwnAddresses;
use crate::pace::Pace;
use crate::refusal::Refusal;
use crate::relay::KnownGateway;

const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Context {
    pub rules: Arc<EgressRules>,
    pub names: Names,
    pub gateway: KnownGateway,
    pub budget: Budget,
    pub own: Arc<OwnAddresses>,
    pub ledger: Mutex<Ledger>,
    /// One pace for UDP and TCP together.
    pub queries: Mutex<Pace>,
    /// The step is over, so no more connections will come.
    pub ended: CancellationToken,
    /// Whatever may still hold bytes of the step's that are on their way to a server.
    pub uploads: TaskTracker,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl Context {
    pub fn new(rules: Arc<EgressRules>, upstream: &Upstream) -> Self {
        Self {
            rules,
            names: Names::new(upstream.server),
            gateway: KnownGateway::default(),
            budget: Budget::new(Arc::clone(&upstream.pool)),
            own: Arc::clone(&upstream.own),
            ledger: Mutex::default(),
            queries: Mutex::new(Pace::new()),
            ended: CancellationToken::new(),
            uploads: TaskTracker::new(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Runs a task that ends with the filter. Every socket of the sandbox belongs to one.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub fn refuse(&self, refusal: impl Into<Refusal>) {
        lock(&self.ledger).refuse(refusal.into());
    }
}

/// No update under these locks can be left half done, so a poisoned one is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The next connection. Errors pass, such as a runner that is out of descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}
