//! Starts and ends the filter of one sandbox. The runner starts it before the step's command, and
//! finishes it when the step's processes are gone.

#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::EgressRules;
use sandstep_protocol::Egress;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::timeout;

use crate::contacts::{self, Contacts};
use crate::interceptor::Interceptor;
use crate::lock::lock;
use crate::revocation::Revocations;
use crate::service_route::ServiceRoute;
use crate::state::FilterState;
use crate::upstream::Upstream;
use crate::{dns, limits, relay};

/// The sockets that init bound in the sandbox's network namespace.
#[derive(Debug)]
pub struct Sockets {
    /// Receives every UDP datagram that is sent to port 53.
    pub dns_udp: OwnedFd,
    /// Listens for every TCP connection to port 53.
    pub dns_tcp: OwnedFd,
    /// Listens for every other outbound TCP connection.
    pub relay: OwnedFd,
}

/// The running DNS server and relay of one sandbox. Dropping it cuts every connection.
pub struct Filter {
    state: Arc<FilterState>,
}

impl Filter {
    /// Starts to serve the sockets, on the current Tokio runtime. The caller must record the
    /// [`Contacts`], since the step waits for that.
    pub fn start(
        sockets: Sockets,
        rules: Arc<EgressRules>,
        revocations: Option<Revocations>,
        upstream: &Upstream,
        interceptor: Option<Arc<dyn Interceptor>>,
        services: Vec<ServiceRoute>,
    ) -> io::Result<(Self, Contacts)> {
        let dns_socket = UdpSocket::from_std(non_blocking(sockets.dns_udp)?.into())?;
        let dns_listener = TcpListener::from_std(non_blocking(sockets.dns_tcp)?.into())?;
        let relay_listener = TcpListener::from_std(non_blocking(sockets.relay)?.into())?;

        let state = Arc::new(FilterState {
            services,
            revocations,
            ..FilterState::new(rules, upstream, interceptor)
        });
        let (sender, contacts) = contacts::channel();
        lock(&state.record).contacts = Some(sender);
        state.spawn(dns::serve_udp(dns_socket, Arc::clone(&state)));
        state.spawn(dns::serve_tcp(dns_listener, Arc::clone(&state)));
        // A connection that has not been accepted yet can already hold bytes from the step, so the
        // accept loop counts as an upload.
        let accept_loop = relay::serve(relay_listener, Arc::clone(&state));
        state.spawn(state.uploads.track_future(accept_loop));
        Ok((Self { state }, contacts))
    }

    /// What has been reached and refused so far.
    pub fn report(&self) -> Egress {
        lock(&self.state.record).report()
    }

    /// Cuts every connection, and returns what the step reached and what it was refused.
    ///
    /// Call it when the step's processes are gone. A step can connect, write and exit before the
    /// relay has even dialled the server, so what it sent first gets up to 2 seconds to be delivered.
    pub async fn finish(self) -> Egress {
        self.finish_within(limits::UPLOAD_DRAIN_TIMEOUT).await
    }

    async fn finish_within(self, drain_timeout: Duration) -> Egress {
        let state = &self.state;
        state.step_ended.cancel();
        state.uploads.close();
        let _ = timeout(drain_timeout, state.uploads.wait()).await;

        state.shutdown.cancel();
        state.tasks.close();
        state.tasks.wait().await;
        self.report()
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.state.shutdown.cancel();
        if let Some(contacts) = &mut lock(&self.state.record).contacts {
            contacts.close();
        }
    }
}

fn non_blocking(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}
