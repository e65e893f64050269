//! The interceptor of one step, as the relay sees it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sandstep_dns_filter::{Destination, Interceptor, ServerSocket};
use sandstep_policy::HostName;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::authority::Authority;
use crate::keys::Keyring;
use crate::record::RequestLog;
use crate::step_state::StepState;
use crate::trust::Trust;
use crate::{connection, limits};

/// Serves one step's connections to its team's intercepted hosts.
pub struct Interception {
    step: Arc<StepState>,
    authority: Authority,
    connections: Semaphore,
}

impl Interception {
    /// The step must trust `authority`. Servers are verified with `trust`.
    pub fn new(keyring: Keyring, authority: Authority, trust: Trust, log: RequestLog) -> Self {
        Self {
            step: Arc::new(StepState::new(keyring, trust, log)),
            authority,
            connections: Semaphore::new(limits::MAX_CONNECTIONS),
        }
    }
}

impl Interceptor for Interception {
    fn intercepts(&self, host: &HostName, port: u16) -> bool {
        self.step.rules.intercepts(host, port)
    }

    fn serve(
        self: Arc<Self>,
        client: TcpStream,
        server: ServerSocket,
        destination: Destination,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let turn = timeout(limits::CONNECTION_QUEUE_TIMEOUT, self.connections.acquire());
            let Ok(Ok(_permit)) = turn.await else {
                return destination.record_refusal(connection::TOO_MANY_CONNECTIONS, None);
            };
            // The future is boxed so that it takes no memory while the connection waits.
            Box::pin(connection::serve(client, server, destination, &self.step, &self.authority))
                .await;
        })
    }
}
