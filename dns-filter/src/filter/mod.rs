//! The life of one sandbox's filter.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use sandstep_policy::EgressRules;
use sandstep_protocol::Egress;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::timeout;

use crate::context::{Context, lock};
use crate::{Upstream, dns, limits, relay};

/// The sockets that init bound in the sandbox's network namespace.
#[derive(Debug)]
pub struct Sockets {
    /// Gets every UDP datagram to port 53.
    pub dns_udp: OwnedFd,
    /// Listens for every TCP connection to port 53.
    pub dns_tcp: OwnedFd,
    /// Listens for every other outbound TCP connection.
    pub relay: OwnedFd,
}

/// A sandbox's way out. Dropping it cuts every connection.
pub struct Filter(Arc<Context>);

impl Filter {
    /// Starts to serve, on the current Tokio runtime.
    pub fn start(
        sockets: Sockets,
        rules: Arc<EgressRules>,
        upstream: &Upstream,
    ) -> io::Result<Self> {
        let dns_udp = UdpSocket::from_std(non_blocking(sockets.dns_udp)?.into())?;
        let dns_tcp = TcpListener::from_std(non_blocking(sockets.dns_tcp)?.into())?;
        let relay = TcpListener::from_std(non_blocking(sockets.relay)?.into())?;

        let context = Arc::new(Context::new(rules, upstream));
        context.spawn(dns::serve_udp(dns_udp, Arc::clone(&context)));
        context.spawn(dns::serve_tcp(dns_tcp, Arc::clone(&context)));
        context.spawn(context.uploads.track_future(relay::serve(relay, Arc::clone(&context))));
        Ok(Self(context))
    }

    /// Cuts every connection, and says what the step reached and what it was refused.
    ///
    /// Call it when the step's processes are gone. A `connect` succeeds before the server is even
    /// dialled, so what they have sent is first given a moment to get there.
    pub async fn finish(self) -> Egress {
        self.0.ended.cancel();
        self.0.uploads.close();
        let _ = timeout(limits::LAST_UPLOAD, self.0.uploads.wait()).await;
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        lock(&self.0.ledger).report()
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

fn non_blocking(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

#[cfg(test)]
mod tests;
