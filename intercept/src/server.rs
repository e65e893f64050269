//! The server's side of an intercepted connection.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::CertificateError;
use rustls::pki_types::ServerName;
use sandstep_dns_filter::ServerSocket;
use sandstep_policy::HostName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

use crate::body::{Body, BoxError};
use crate::limits;
use crate::refusal::Refusal;
use crate::server_stream::ServerStream;
use crate::tasks::Tasks;
use crate::trust::Trust;

/// A version of HTTP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    /// Its names in a TLS handshake. The relay offers a server only the first.
    pub fn names(self) -> &'static [&'static [u8]] {
        match self {
            Self::Http1 => &[b"http/1.1", b"http/1.0"],
            Self::Http2 => &[b"h2"],
        }
    }

    /// The versions that have one of these names, with the newer one first.
    pub fn among(names: &[&[u8]]) -> Vec<Self> {
        let all = [Self::Http2, Self::Http1];
        all.into_iter()
            .filter(|each| each.names().iter().any(|name| names.contains(name)))
            .collect()
    }
}

/// A connection on which the server is ready for requests.
pub struct Server {
    sender: Sender,
    /// Cancelled when the server takes no more requests.
    closed: CancellationToken,
    /// After an upgrade, HTTP ends on the connection although the server has not closed it.
    may_be_upgraded: Arc<AtomicBool>,
    /// The connection's task drops each of these once it has looked at the connection again.
    checks: mpsc::Sender<oneshot::Sender<()>>,
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Body>>),
    Http2(http2::SendRequest<Body>),
}

impl Server {
    /// A server that nothing has verified, and that must get no key.
    pub async fn plain(socket: ServerSocket, tasks: &Tasks) -> Result<Self, Refusal> {
        Self::start_http1(ServerStream::new(socket), tasks).await.map_err(|_| Refusal::ServerFailed)
    }

    /// A server that has proved to be `host`, and speaks one of the `offered` versions or HTTP/1.
    pub async fn over_tls(
        socket: ServerSocket,
        host: &HostName,
        offered: &[Protocol],
        trust: &Trust,
        tasks: &Tasks,
    ) -> Result<Self, Refusal> {
        let names = offered.iter().map(|protocol| protocol.names()[0].to_vec()).collect();
        let config = trust.client_config(names).map_err(|_| Refusal::ServerFailed)?;
        let name = ServerName::try_from(host.to_string()).map_err(|_| Refusal::ServerFailed)?;
        // Rustls asks for only 4 KiB at a time.
        let socket = BufReader::with_capacity(limits::BUFFER_BYTES, socket);
        let handshake = TlsConnector::from(config).connect(name, socket);
        let stream = match timeout(limits::HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return Err(handshake_refusal(&error)),
            Err(_) => return Err(Refusal::ServerFailed),
        };

        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(Protocol::Http2.names()[0]);
        let stream = ServerStream::new(stream);
        let started = if is_http2 {
            Self::start_http2(stream, tasks).await
        } else {
            Self::start_http1(stream, tasks).await
        };
        started.map_err(|_| Refusal::ServerFailed)
    }

    async fn start_http1(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        tasks: &Tasks,
    ) -> hyper::Result<Self> {
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(limits::BUFFER_BYTES)
            .max_headers(limits::MAX_HEADER_FIELDS)
            .preserve_header_case(true)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(Self::run(Sender::Http1(Mutex::new(sender)), connection.with_upgrades(), tasks))
    }

    async fn start_http2(
        stream: ServerStream<TlsStream<BufReader<ServerSocket>>>,
        tasks: &Tasks,
    ) -> hyper::Result<Self> {
        let (sender, connection) = http2::Builder::new(tasks.clone())
            .max_header_list_size(limits::BUFFER_BYTES as u32)
            .max_send_buf_size(limits::BUFFER_BYTES)
            .initial_stream_window_size(limits::DOWNLOAD_STREAM_WINDOW)
            .initial_connection_window_size(limits::DOWNLOAD_CONNECTION_WINDOW)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(Self::run(Sender::Http2(sender), connection, tasks))
    }

    fn run(sender: Sender, connection: impl Future + Send + 'static, tasks: &Tasks) -> Self {
        let closed = CancellationToken::new();
        let may_be_upgraded = Arc::new(AtomicBool::new(false));
        let (checks, mut wanted_checks) = mpsc::channel(1);
        let server = Self {
            sender,
            closed: closed.clone(),
            may_be_upgraded: may_be_upgraded.clone(),
            checks,
        };
        tasks.spawn(async move {
            let mut connection = pin!(connection);
            let mut check = None;
            loop {
                // The connection is polled first, so a check is answered only after it has been.
                tokio::select! {
                    biased;
                    _ = &mut connection => break,
                    () = async {}, if check.is_some() => check = None,
                    Some(wanted) = wanted_checks.recv() => check = Some(wanted),
                }
            }
            if !may_be_upgraded.load(Relaxed) {
                closed.cancel();
            }
        });
        server
    }

    /// Makes sure that `closed` is up to date. A server often announces the end of an HTTP/2
    /// connection before its last answer, and hyper would notice only at the next request. The step
    /// must hear of it first, since not every client repeats a refused request.
    async fn check_if_closed(&self) {
        let (check, answered) = oneshot::channel();
        if self.checks.send(check).await.is_ok() {
            let _ = answered.await;
        }
    }

    pub fn protocol(&self) -> Protocol {
        match self.sender {
            Sender::Http1(_) => Protocol::Http1,
            Sender::Http2(_) => Protocol::Http2,
        }
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Sends a request, and waits for the head of its answer.
    pub async fn send(
        &self,
        request: Request<Body>,
        is_upgrade: bool,
    ) -> Result<Response<Incoming>, BoxError> {
        match &self.sender {
            Sender::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                self.may_be_upgraded.store(is_upgrade, Relaxed);
                let response = sender.send_request(request).await?;
                if is_upgrade && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    self.may_be_upgraded.store(false, Relaxed);
                    if sender.is_closed() {
                        self.closed.cancel();
                    }
                }
                Ok(response)
            }
            Sender::Http2(sender) => match sender.clone().try_send_request(request).await {
                Ok(response) => {
                    self.check_if_closed().await;
                    Ok(response)
                }
                Err(failure) if failure.message().is_some() || is_past_goaway(failure.error()) => {
                    // This code tells the step that it can safely repeat the request.
                    self.closed.cancel();
                    Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into())
                }
                Err(failure) => Err(failure.into_error().into()),
            },
        }
    }
}

/// Whether the server, as it closed the connection in good order, said that it had not begun a request.
fn is_past_goaway(error: &hyper::Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.is_go_away() && cause.is_remote() && cause.reason() == Some(h2::Reason::NO_ERROR)
    })
}

fn handshake_refusal(error: &io::Error) -> Refusal {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(problem)) = cause else {
        return Refusal::ServerFailed;
    };
    Refusal::ServerNotTrusted(match problem {
        CertificateError::UnknownIssuer => "its authority is unknown; put that in a ca_file",
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "it is for another name"
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "it has expired",
        _ => "it is not valid",
    })
}
