//! The server's side of an intercepted connection.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::CertificateError;
use rustls::pki_types::ServerName;
use sandstep_dns_filter::ServerSocket;
use sandstep_policy::HostName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

use crate::body::{Body, BoxError};
use crate::limits;
use crate::refusal::Refusal;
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
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Body>>),
    Http2(http2::SendRequest<Body>),
}

impl Server {
    /// A server that nothing has verified, and that must get no key.
    pub async fn plain(socket: ServerSocket, tasks: &Tasks) -> Result<Self, Refusal> {
        Self::start_http1(socket, tasks).await.map_err(|_| Refusal::ServerFailed)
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
        let stream = LenientClose(stream);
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

    async fn start_http2(stream: LenientClose, tasks: &Tasks) -> hyper::Result<Self> {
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
        let server = Self { sender, closed: Default::default(), may_be_upgraded: Arc::default() };
        let closed = server.closed.clone();
        let may_be_upgraded = Arc::clone(&server.may_be_upgraded);
        tasks.spawn(async move {
            connection.await;
            if !may_be_upgraded.load(Relaxed) {
                closed.cancel();
            }
        });
        server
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
                Ok(sender.send_request(request).await?)
            }
            Sender::Http2(sender) => match sender.clone().try_send_request(request).await {
                Ok(response) => Ok(response),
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

/// Takes a closed socket for the end of the stream, even with no closing message of TLS before it.
///
/// Many servers send none, and clients accept that. Hyper still fails a body that is shorter than
/// its length or its chunks say.
struct LenientClose(TlsStream<BufReader<ServerSocket>>);

impl AsyncRead for LenientClose {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.0).poll_read(context, buffer)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            outcome => Poll::Ready(outcome),
        }
    }
}

impl AsyncWrite for LenientClose {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
