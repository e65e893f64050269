//! The interface through which the relay hands some connections to the `intercept` crate.
//!
//! The relay makes all of its checks on the host, the port and the address first, and connects to
//! the server. Only the step's bytes go another way: to the [`Interceptor`], in place of `inspect/`.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use sandstep_policy::HostName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::budget::Lease;
use crate::lock::lock;
use crate::record::{EgressRecord, Traffic};
use crate::refusal::{Reason, Refusal};

/// Reads and forwards the requests that a step sends to some hosts.
pub trait Interceptor: Send + Sync {
    /// Whether connections to this host and port are for [`Self::serve`].
    fn intercepts(&self, host: &HostName, port: u16) -> bool;

    /// Serves one connection of the step until it ends. The future is dropped when the step ends.
    fn serve(
        self: Arc<Self>,
        client: TcpStream,
        server: ServerSocket,
        destination: Destination,
    ) -> BoxFuture<'static, ()>;
}

/// The host and port that a step dialled, and the means to record what it is refused there.
#[derive(Clone)]
pub struct Destination {
    /// The name that the step looked up.
    pub host: HostName,
    /// The port that it dialled.
    pub port: u16,
    pub(crate) record: Arc<Mutex<EgressRecord>>,
}

impl Destination {
    /// Adds a refusal to the step's record. `request` is a method and a path, in printable ASCII.
    pub fn record_refusal(&self, code: &'static str, request: Option<String>) {
        let reason = Reason::Intercepted(code);
        let refusal = Refusal { host: self.host.to_string(), port: Some(self.port), reason };
        lock(&self.record).add_refused_request(refusal, request);
    }
}

/// A connection to an address that the policy allows, or a tunnel to an allowed host. Its bytes are
/// counted in the step's record.
pub struct ServerSocket {
    pub(crate) socket: TcpStream,
    pub(crate) traffic: Arc<Traffic>,
    /// `None` once it has ended. Nothing can be read or written from then on.
    pub(crate) revocation: Option<BoxFuture<'static, ()>>,
    pub(crate) _lease: Arc<Lease>,
}

impl ServerSocket {
    fn fail_if_revoked(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        self.revocation.take_if(|revocation| revocation.as_mut().poll(context).is_ready());
        match self.revocation {
            Some(_) => Ok(()),
            None => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl AsyncRead for ServerSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.fail_if_revoked(context)?;
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        let count = buffer.filled().len() - filled_before;
        self.traffic.bytes_received.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ServerSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.fail_if_revoked(context)?;
        let count = ready!(Pin::new(&mut self.socket).poll_write_vectored(context, slices))?;
        self.traffic.bytes_sent.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
