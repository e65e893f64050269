//! The step's side of an intercepted connection: ends its TLS, and reads its requests.
//!
//! Only HTTP gets through, with or without TLS. Any other protocol would get past the rules.

use std::pin::pin;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use sandstep_dns_filter::{Destination, ServerSocket};
use sandstep_policy::HostName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::authority::Authority;
use crate::exchange::{Failure, Link, exchange};
use crate::refusal::Refusal;
use crate::server::{Protocol, Server};
use crate::step_state::StepState;
use crate::tasks::Tasks;
use crate::{body, limits};

/// The first byte of a TLS ClientHello.
const HANDSHAKE_RECORD: u8 = 22;

// The codes for a connection that is refused as a whole.
const NOT_HTTP: &str = "not_http";
pub const TOO_MANY_CONNECTIONS: &str = "too_many_connections";
const BAD_TLS: &str = "bad_tls";
const HOST_MISMATCH: &str = "host_mismatch";
const HANDSHAKE_FAILED: &str = "handshake_failed";

/// Serves the connection until either side ends it.
pub async fn serve(
    client: TcpStream,
    socket: ServerSocket,
    destination: Destination,
    step: &Arc<StepState>,
    authority: &Authority,
) {
    let tasks = Tasks::default();
    let _end_tasks = tasks.end_on_drop();
    let link = |server, is_tls| {
        let destination = destination.clone();
        Arc::new(Link { step: Arc::clone(step), destination, server, is_tls, tasks: tasks.clone() })
    };

    let mut first_byte = [0];
    match timeout(limits::HANDSHAKE_TIMEOUT, client.peek(&mut first_byte)).await {
        Ok(Ok(0) | Err(_)) => return,
        Ok(Ok(_)) => {}
        // The step is waiting for the server to speak first, which no HTTP server does.
        Err(_) => return destination.record_refusal(NOT_HTTP, None),
    }
    if first_byte != [HANDSHAKE_RECORD] {
        let server = Server::plain(socket, &tasks).await;
        return serve_http1(client, link(server, false)).await;
    }
    match accept_tls(client, socket, &destination.host, step, authority, &tasks).await {
        Ok(Accepted { client, server, http2: None }) => {
            serve_http1(client, link(server, true)).await
        }
        Ok(Accepted { client, server, http2: Some(_permit) }) => {
            serve_http2(client, link(server, true)).await;
        }
        Err(code) => destination.record_refusal(code, None),
    }
}

/// Both sides of a connection, after their handshakes.
struct Accepted<'a> {
    client: TlsStream<TcpStream>,
    server: Result<Server, Refusal>,
    /// The right to speak HTTP/2, if both sides do.
    http2: Option<SemaphorePermit<'a>>,
}

/// Offers the server the versions of HTTP that the step offers, and gives the step the server's choice.
///
/// If the server cannot be used, the step's handshake still succeeds, so that each of its requests
/// can be answered with the reason.
async fn accept_tls<'a>(
    client: TcpStream,
    socket: ServerSocket,
    host: &HostName,
    step: &'a StepState,
    authority: &Authority,
    tasks: &Tasks,
) -> Result<Accepted<'a>, &'static str> {
    let reading_hello = LazyConfigAcceptor::new(Acceptor::default(), client);
    let Ok(Ok(handshake)) = timeout(limits::HANDSHAKE_TIMEOUT, reading_hello).await else {
        return Err(BAD_TLS);
    };
    let hello = handshake.client_hello();
    // A step may name no server, since the relay names the dialled one itself.
    if let Some(named) = hello.server_name()
        && HostName::from_wire(named.as_bytes()).as_ref() != Some(host)
    {
        return Err(HOST_MISMATCH);
    }
    let mut offered = match hello.alpn() {
        Some(names) => Protocol::among(&names.collect::<Vec<_>>()),
        None => vec![Protocol::Http1],
    };
    if offered.is_empty() {
        return Err(NOT_HTTP);
    }
    let http2 = if offered.contains(&Protocol::Http2) { step.quota.try_http2() } else { None };
    offered.retain(|protocol| *protocol == Protocol::Http1 || http2.is_some());
    let Some(&favourite) = offered.first() else { return Err(TOO_MANY_CONNECTIONS) };

    let server = Server::over_tls(socket, host, &offered, &step.trust, tasks).await;
    let protocol = server.as_ref().map_or(favourite, Server::protocol);
    let config = authority.server_config(host, protocol.names()).map_err(|error| {
        tracing::error!(%error, "a step's connection cannot be intercepted");
        HANDSHAKE_FAILED
    })?;
    match timeout(limits::HANDSHAKE_TIMEOUT, handshake.into_stream(config)).await {
        Ok(Ok(client)) => {
            Ok(Accepted { client, server, http2: http2.filter(|_| protocol == Protocol::Http2) })
        }
        Ok(Err(_)) | Err(_) => Err(HANDSHAKE_FAILED),
    }
}

async fn serve_http1(
    client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    link: Arc<Link>,
) {
    let mut connection = pin!(
        http1::Builder::new()
            .max_buf_size(limits::BUFFER_BYTES)
            .max_headers(limits::MAX_HEADER_FIELDS)
            .preserve_header_case(true)
            .auto_date_header(false)
            // A client that gives up must cancel its request, or a model would go on answering.
            // Only tools such as `nc` shut their side and then wait, and they speak no TLS.
            .half_close(!link.is_tls)
            .serve_connection(TokioIo::new(client), service_fn(|request| answer(&link, request)))
            .with_upgrades()
    );
    let outcome = tokio::select! {
        biased;
        outcome = &mut connection => outcome,
        // The step learns that the server has hung up, as it would without the relay.
        () = link.server_closed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if outcome.is_err_and(|error| error.is_parse()) {
        link.destination.record_refusal(NOT_HTTP, None);
    }
    link.tasks.wait_for_websocket().await;
}

async fn serve_http2(client: TlsStream<TcpStream>, link: Arc<Link>) {
    let mut connection = pin!(
        http2::Builder::new(link.tasks.clone())
            .max_concurrent_streams(limits::MAX_STREAMS)
            .max_header_list_size(limits::BUFFER_BYTES as u32)
            .max_send_buf_size(limits::BUFFER_BYTES)
            .initial_stream_window_size(limits::UPLOAD_STREAM_WINDOW)
            .initial_connection_window_size(limits::UPLOAD_CONNECTION_WINDOW)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service_fn(|request| answer(&link, request)))
    );
    tokio::select! {
        biased;
        () = link.server_closed() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
        _ = &mut connection => {}
    }
}

/// An error closes an HTTP/1 connection, and resets an HTTP/2 stream.
fn answer(
    link: &Arc<Link>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<hyper::Response<body::Body>, body::BoxError>> + use<> {
    let link = Arc::clone(link);
    async move {
        match exchange(&link, request.map(body::boxed)).await {
            Ok(response) => Ok(response),
            Err(Failure::Refused(refusal)) => Ok(refusal.response()),
            Err(Failure::NoAnswer(error)) => Err(error),
        }
    }
}
