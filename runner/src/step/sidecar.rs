//! The `sidecar` transport: wait until the step's server is ready, then post the inputs to it.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use sandstep_policy::quote;
use sandstep_protocol::{ApiError, ErrorCode, Json};
use sandstep_sandbox::{Dial, Running};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::execute::Stop;
use super::result::Collector;
use crate::admit::SidecarEndpoint;

/// A server may accept a connection before it is able to answer on it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const HEAD_BYTES: usize = 64 << 10;

pub async fn call(
    running: &mut Running,
    endpoint: &SidecarEndpoint,
    inputs: &Json,
    limit: Duration,
    answer: &mut Collector,
) -> Result<(), Stop> {
    let mut last = format!("nothing listens on port {}", endpoint.port);
    let Ok(ready) = timeout(endpoint.ready_timeout, ready(running, endpoint, &mut last)).await
    else {
        let ms = endpoint.ready_timeout.as_millis();
        return Err(not_ready(format!("the sidecar was not ready within {ms} ms: {last}")));
    };
    ready?;
    timeout(limit, post(running, endpoint, inputs, answer)).await.map_err(|_| Stop::Timeout)?
}

/// Polls until a GET answers 2xx, and keeps the latest reason why not in `last`.
async fn ready(
    running: &mut Running,
    endpoint: &SidecarEndpoint,
    last: &mut String,
) -> Result<(), Stop> {
    let began = Instant::now();
    let path = quote(&endpoint.readiness_path);
    loop {
        match running.dial(endpoint.port).await {
            Dial::Ended => return Err(Stop::Early(ErrorCode::SidecarNotReady)),
            Dial::Refused => {}
            Dial::Connected(stream) => {
                *last = format!("GET {path} on port {} got no answer", endpoint.port);
                let head = Request::get(endpoint.readiness_path.as_str());
                let probe = exchange(stream, endpoint, head, "", None);
                match timeout(PROBE_TIMEOUT, probe).await {
                    Ok(Ok(status)) if status.is_success() => return Ok(()),
                    Ok(Ok(status)) => *last = format!("GET {path} answered {}", status.as_u16()),
                    _ => {}
                }
            }
        }
        // Quick servers are found at once, and slow ones are not pestered.
        let pause = began.elapsed() / 10;
        let pause = pause.clamp(Duration::from_millis(1), Duration::from_millis(100));
        let _ = timeout(pause, running.wait()).await;
    }
}

async fn post(
    running: &mut Running,
    endpoint: &SidecarEndpoint,
    inputs: &Json,
    answer: &mut Collector,
) -> Result<(), Stop> {
    // A server that takes one connection at a time closes its port between two.
    let stream = loop {
        match running.dial(endpoint.port).await {
            Dial::Connected(stream) => break stream,
            Dial::Refused => drop(timeout(Duration::from_millis(5), running.wait()).await),
            Dial::Ended => return Err(Stop::Early(ErrorCode::SidecarFailed)),
        }
    };
    let path = endpoint.request_path.as_str();
    let head = Request::post(path).header(CONTENT_TYPE, "application/json");
    match exchange(stream, endpoint, head, inputs.as_str(), Some(answer)).await? {
        status if status.is_success() => Ok(()),
        status => Err(Stop::Status(status.as_u16())),
    }
}

/// One request on a connection of its own. The body is read only if there is an `answer` for it.
async fn exchange(
    stream: TcpStream,
    endpoint: &SidecarEndpoint,
    head: hyper::http::request::Builder,
    body: &str,
    answer: Option<&mut Collector>,
) -> Result<StatusCode, Stop> {
    let request = head
        .header(HOST, format!("localhost:{}", endpoint.port))
        .header(CONNECTION, "close")
        .body(Full::new(Bytes::copy_from_slice(body.as_bytes())))
        .map_err(broken)?;
    let mut client = http1::Builder::new();
    let handshake = client.max_buf_size(HEAD_BYTES).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));

    let (head, mut body) = sender.send_request(request).await.map_err(broken)?.into_parts();
    if let Some(answer) = answer {
        while let Some(frame) = body.frame().await {
            if let Some(data) = frame.map_err(broken)?.data_ref() {
                answer.add(data).await?;
            }
        }
    }
    Ok(head.status)
}

fn not_ready(message: String) -> Stop {
    ApiError::new(ErrorCode::SidecarNotReady, message).into()
}

fn broken(cause: impl std::fmt::Display) -> Stop {
    let message = format!("the sidecar gave no whole HTTP answer ({cause})");
    ApiError::new(ErrorCode::SidecarFailed, message).into()
}
