//! Accepting connections and speaking HTTP on them, so that no caller can hold the runner up.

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
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Socket;
use crate::peer::Peer;
use crate::runner::Runner;

/// Connections beyond one for each job that may exist. Further callers wait in the backlog.
const SPARE_CONNECTIONS: usize = 1024;
/// For a request's head, for an idle connection, and for a caller who reads nothing.
const PATIENCE: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 64 << 10;
/// How long callers get to read their last answers when the runner stops.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct Server {
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    pub fn start(socket: Socket, runner: Arc<Runner>) -> Self {
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let accepting = accept(socket, runner, stopping.clone(), tasks.clone());
        tasks.spawn(stopping.clone().run_until_cancelled_owned(accepting));
        Self { stopping, tasks }
    }

    pub async fn stop(self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = timeout(FAREWELL, self.tasks.wait()).await;
    }
}

async fn accept(
    socket: Socket,
    runner: Arc<Runner>,
    stopping: CancellationToken,
    tasks: TaskTracker,
) {
    let room = Arc::new(Semaphore::new(runner.jobs.queue.capacity() + SPARE_CONNECTIONS));
    let routes = super::routes(runner);
    while let Ok(place) = room.clone().acquire_owned().await {
        match socket.listener.accept().await {
            Ok((stream, _)) => {
                let serving = serve(stream, routes.clone(), stopping.clone());
                tasks.spawn(async { (serving.await, drop(place)) });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve(stream: UnixStream, routes: Router, stopping: CancellationToken) {
    let Ok(peer) = Peer::of(&stream) else { return };
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.call(request)
    });
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(PATIENCE));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(Box::pin(stream)), service)
    );
    if stopping.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
