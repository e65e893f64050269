//! The `sidecar` transport: wait until the step's HTTP server is ready, then post the inputs to it.
//!
//! The server is hostile. Its port is published nowhere: init opens each connection inside the
//! sandbox, and sends it to the runner. The size of an answer's head and body, and the time that the
//! server may take, are all limited.

use std::fmt::Display;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use sandstep_policy::quote;
use sandstep_protocol::Json;
use sandstep_sandbox::{Dial, Sandbox};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::execution::{Interruption, SidecarFailure};
use super::result::ResultCollector;
use crate::admit::SidecarEndpoint;

/// The limit on one readiness check. A server may accept a connection before it can answer on it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(100);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(5);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// A response whose body can be read for as long as this value lives.
struct Exchange {
    response: Response<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

/// Posts `inputs` to the sidecar, and puts the body of its answer in `collector`.
/// `time_limit` begins when the sidecar is ready.
pub async fn call(
    sandbox: &mut Sandbox,
    endpoint: &SidecarEndpoint,
    inputs: &Json,
    time_limit: Duration,
    collector: &mut ResultCollector,
) -> Result<(), Interruption> {
    let limit = endpoint.ready_timeout;
    let mut last_finding = format!("nothing listens on port {}", endpoint.port);
    match timeout(limit, wait_until_ready(sandbox, endpoint, &mut last_finding)).await {
        Ok(outcome) => outcome?,
        Err(_elapsed) => return Err(SidecarFailure::NotReadyInTime { limit, last_finding }.into()),
    }

    match timeout(time_limit, post_inputs(sandbox, endpoint, inputs, collector)).await {
        Ok(outcome) => outcome,
        Err(_elapsed) => Err(Interruption::TimedOut),
    }
}

/// Polls until a GET is answered with 2xx. `last_finding` is kept up to date for the caller, who
/// reports it if the time runs out.
async fn wait_until_ready(
    sandbox: &mut Sandbox,
    endpoint: &SidecarEndpoint,
    last_finding: &mut String,
) -> Result<(), SidecarFailure> {
    let began = Instant::now();
    let path = quote(&endpoint.readiness_path);
    loop {
        match sandbox.dial(endpoint.port).await {
            Dial::Ended => return Err(SidecarFailure::EndedBeforeReady),
            Dial::Refused => {}
            Dial::Connected(stream) => {
                *last_finding = format!("GET {path} on port {} got no answer", endpoint.port);
                let request = Request::get(endpoint.readiness_path.as_str());
                let probe = send(stream, endpoint, request, Bytes::new());
                if let Ok(Ok(exchange)) = timeout(PROBE_TIMEOUT, probe).await {
                    let status = exchange.response.status();
                    if status.is_success() {
                        return Ok(());
                    }
                    *last_finding = format!("GET {path} answered {}", status.as_u16());
                }
            }
        }
        // The interval grows with the wait, so a quick server is found at once and a slow one is
        // not flooded with checks.
        let interval = (began.elapsed() / 10).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
        sleep_unless_command_ends(sandbox, interval).await;
    }
}

async fn post_inputs(
    sandbox: &mut Sandbox,
    endpoint: &SidecarEndpoint,
    inputs: &Json,
    collector: &mut ResultCollector,
) -> Result<(), Interruption> {
    // A server that takes one connection at a time may close its port between two connections.
    let stream = loop {
        match sandbox.dial(endpoint.port).await {
            Dial::Connected(stream) => break stream,
            Dial::Refused => sleep_unless_command_ends(sandbox, RECONNECT_INTERVAL).await,
            Dial::Ended => return Err(SidecarFailure::EndedBeforeAnswering.into()),
        }
    };

    let path = endpoint.request_path.as_str();
    let request = Request::post(path).header(CONTENT_TYPE, "application/json");
    let body = Bytes::copy_from_slice(inputs.as_str().as_bytes());
    let mut exchange = send(stream, endpoint, request, body).await?;

    while let Some(frame) = exchange.response.body_mut().frame().await {
        if let Some(data) = frame.map_err(broken_answer)?.data_ref() {
            collector.add(data).await.map_err(Interruption::Result)?;
        }
    }
    let status = exchange.response.status();
    if !status.is_success() {
        return Err(SidecarFailure::ErrorStatus(status.as_u16()).into());
    }
    Ok(())
}

/// Sends one request on a connection of its own, and waits for the head of the answer.
async fn send(
    stream: TcpStream,
    endpoint: &SidecarEndpoint,
    request: Builder,
    body: Bytes,
) -> Result<Exchange, SidecarFailure> {
    let request = request
        .header(HOST, format!("localhost:{}", endpoint.port))
        .header(CONNECTION, "close")
        .body(Full::new(body))
        .map_err(broken_answer)?;

    let mut client = http1::Builder::new();
    client.max_buf_size(MAX_HEAD_BYTES);
    let handshake = client.handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(broken_answer)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection));

    let response = sender.send_request(request).await.map_err(broken_answer)?;
    Ok(Exchange { response, _connection: connection })
}

async fn sleep_unless_command_ends(sandbox: &mut Sandbox, duration: Duration) {
    let _ = timeout(duration, sandbox.wait()).await;
}

fn broken_answer(cause: impl Display) -> SidecarFailure {
    SidecarFailure::BrokenAnswer(cause.to_string())
}
