//! The life of one sandbox's filter.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use sandstep_policy::EgressRules;
use sandstep_protocol::Egress;
use tokio::net::{TcpListener, UdpSocket};

use crate::context::{Context, lock};
use crate::{Upstream, dns, relay};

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
        context.spawn(relay::serve(relay, Arc::clone(&context)));
        Ok(Self(context))
    }

    /// Cuts every connection, and says what the step reached and what it was refused.
    pub async fn finish(self) -> Egress {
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
mod tests {
    use std::net;

    use sandstep_policy::{EgressEntry, EgressMode};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn dropping_a_filter_cuts_its_connections() {
        let udp = || net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let [dns_tcp, relay] = [(); 2].map(|()| net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (server, resolver) = (udp(), dns_tcp.local_addr().unwrap());
        let sockets =
            Sockets { dns_udp: udp().into(), dns_tcp: dns_tcp.into(), relay: relay.into() };
        let entries = vec![EgressEntry::parse("example.com").unwrap()];
        let rules = Arc::new(EgressRules::new(entries, EgressMode::Enforce, Vec::new()));
        let upstream = Upstream::new(server.local_addr().ok()).unwrap();
        let filter = Filter::start(sockets, rules, &upstream).unwrap();

        let mut step = tokio::net::TcpStream::connect(resolver).await.unwrap();
        let query = b"\0\x13\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01x\0\0\x01\0\x01";
        step.write_all(query).await.unwrap();
        step.read_exact(&mut [0; 21]).await.unwrap();
        drop(filter);
        assert_eq!(step.read(&mut [0]).await.unwrap(), 0);
    }
}
