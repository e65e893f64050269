//! Serves health and metrics over TCP, for Prometheus and for Kubernetes' probes.
//!
//! Nobody is identified here, so this has a router of its own, which has none of the API's routes.
//! A client may be hostile: it gets one small request on each connection, and a limited time.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinSet};
use tokio::time::{sleep, timeout};

use super::extract::RunnerArg;
use super::health::HealthProbe;
use super::server::ACCEPT_RETRY_DELAY;
use super::status::metrics_response;
use crate::peer::Scope;
use crate::runner::Runner;
use crate::store::StateCheck;

const MAX_CONNECTIONS: usize = 64;
/// One client that stalls must leave room for the probes.
const MAX_CONNECTIONS_PER_CLIENT: usize = 8;
/// How long a connection lasts at most, whatever it is doing.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on a request's head.
const BUFFER_BYTES: usize = 8 << 10;

/// A TCP port that is bound, and not served yet.
pub struct MonitoringPort(TcpListener);

impl MonitoringPort {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        tracing::info!("serving health and metrics on {}", listener.local_addr()?);
        Ok(Self(listener))
    }

    /// Serves until it is dropped, which also closes every connection.
    pub async fn serve(self, runner: Arc<Runner>, state_check: StateCheck) {
        let router = Router::new()
            .route("/health", get(health))
            .route("/metrics", get(metrics))
            .layer(Extension(Arc::new(HealthProbe::new(state_check))))
            .with_state(runner);
        let mut connections = Connections::default();
        loop {
            match self.0.accept().await {
                Ok((stream, client)) if connections.has_room_for(client.ip()) => {
                    connections.spawn(client.ip(), serve_connection(stream, router.clone()));
                }
                Ok(_closed_at_once) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection for the metrics");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// The open connections, and whose they are.
#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    clients: HashMap<task::Id, IpAddr>,
}

impl Connections {
    fn has_room_for(&mut self, client: IpAddr) -> bool {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.clients.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
        }
        let own = self.clients.values().filter(|other| **other == client).count();
        self.clients.len() < MAX_CONNECTIONS && own < MAX_CONNECTIONS_PER_CLIENT
    }

    fn spawn(&mut self, client: IpAddr, serving: impl Future<Output = ()> + Send + 'static) {
        self.clients.insert(self.tasks.spawn(serving).id(), client);
    }
}

async fn serve_connection(stream: TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

/// The cause of a failure may name a path of the host, so only the socket's route gives it.
async fn health(
    runner: RunnerArg,
    probe: Extension<Arc<HealthProbe>>,
) -> (StatusCode, &'static str) {
    if runner.jobs.queue.is_closed() || probe.fresh_result(&runner).await.is_err() {
        return (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n");
    }
    (StatusCode::OK, "ok\n")
}

async fn metrics(runner: RunnerArg) -> Response {
    metrics_response(&runner, &Scope::everything()).await
}
