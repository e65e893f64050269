//! Accepts connections on the socket, and speaks HTTP/1.1 on each.
//!
//! Each connection has its own task, a small buffer and timeouts for reading and writing, so a
//! caller who stalls holds up nobody else and costs little memory.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sandstep_state::blocking::run_blocking_in_place;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection_tasks::ConnectionTasks;
use super::connections::ConnectionLimits;
use super::routes::router;
use super::socket::{Socket, SocketFile};
use crate::peer::Peer;
use crate::runner::Runner;
use crate::store::StateCheck;

/// A connection is closed if it takes this long to send a request's head, if it is idle for this
/// long between requests, or if it reads nothing of an answer for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// What a connection buffers in each direction. This is also the limit on a request's head.
const BUFFER_BYTES: usize = 16 << 10;
/// How long callers get to read their last answers when the runner stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the requests that were then cut off get to be recorded.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failed `accept`, which usually means that no descriptor is free.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);

/// The API, being served.
pub struct Server {
    socket_file: SocketFile,
    shutdown: Shutdown,
    /// The task that accepts, one task for each connection, and every [`ConnectionTasks`] task.
    tasks: TaskTracker,
}

#[derive(Clone, Default)]
struct Shutdown {
    /// No further request is read.
    begun: CancellationToken,
    /// The answers that are still under way are cut off.
    forced: CancellationToken,
}

impl Server {
    pub fn start(socket: Socket, runner: Arc<Runner>, state_check: StateCheck) -> Self {
        let limits = ConnectionLimits::new(runner.jobs.queue.capacity());
        let router = router(runner, state_check);
        let shutdown = Shutdown::default();
        let tasks = TaskTracker::new();
        let accepting =
            accept_connections(socket.listener, limits, router, shutdown.clone(), tasks.clone());
        tasks.spawn(shutdown.begun.clone().run_until_cancelled_owned(accepting));
        Self { socket_file: socket.file, shutdown, tasks }
    }

    /// Removes the socket, and waits a short while for the answers that are being sent.
    pub async fn stop(self) {
        run_blocking_in_place(|| drop(self.socket_file));
        self.shutdown.begun.cancel();
        self.tasks.close();
        let _ = timeout(SHUTDOWN_TIMEOUT, self.tasks.wait()).await;
        // A forwarded request gets its entry in the audit log only when it has ended.
        self.shutdown.forced.cancel();
        let _ = timeout(RECORDING_TIMEOUT, self.tasks.wait()).await;
    }
}

async fn accept_connections(
    listener: UnixListener,
    mut limits: ConnectionLimits,
    router: Router,
    shutdown: Shutdown,
    tasks: TaskTracker,
) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _address)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        // A caller whom the kernel does not identify is disconnected.
        let Ok(peer) = Peer::identify(&stream) else { continue };
        let Some(permit) = limits.acquire(peer.caller.uid).await else {
            limits.refuse(stream);
            continue;
        };
        let connection_tasks = ConnectionTasks::new(tasks.clone(), permit);
        tasks.spawn(serve_connection(
            stream,
            peer,
            connection_tasks,
            router.clone(),
            shutdown.clone(),
        ));
    }
}

async fn serve_connection(
    stream: UnixStream,
    peer: Peer,
    connection_tasks: ConnectionTasks,
    router: Router,
    shutdown: Shutdown,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(connection_tasks.clone());
        router.call(request)
    });
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(IDLE_TIMEOUT));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(Box::pin(stream)), service)
    );
    let closed_by_itself = shutdown.begun.run_until_cancelled(&mut connection).await.is_some();
    if !closed_by_itself {
        // The answer that is under way is finished, and no further request is read.
        connection.as_mut().graceful_shutdown();
        shutdown.forced.run_until_cancelled(connection).await;
    }
}
