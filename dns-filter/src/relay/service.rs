//! Joins a connection of the step to one of the step's own services.
//!
//! Such a connection leaves no sandbox of the step. So the policy is not asked, and nothing is inspected
//! or recorded. It counts towards the same limits as any other.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustix::net::{Shutdown, shutdown};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::forward::SocketForwarder;
use crate::budget::{Budget, ConnectionSlot};
use crate::inspect::{Forward, ForwardError};
use crate::socket::{allow_orderly_close, configure_for_relay};
use crate::state::FilterState;

/// Asks for a new connection to a service. It is dropped if the service takes none.
pub type DialRequest = oneshot::Sender<TcpStream>;

/// The way to one service.
#[derive(Clone)]
pub struct ServiceRoute {
    /// What the step dials. It is made of [`Self::address_of`] and the service's port.
    pub address: SocketAddrV4,
    /// Leads to whoever holds the service's sandbox.
    pub dials: mpsc::Sender<DialRequest>,
}

impl ServiceRoute {
    /// The address that stands for a step's service, by its place in the request. These lie between the
    /// sandbox's own address and the stand-ins for host names.
    pub fn address_of(index: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, index.saturating_add(2))
    }
}

/// Starts a task that relays the connection. One to any other port than the service's is reset.
pub fn relay_or_reset(
    client: TcpStream,
    port: u16,
    route: &ServiceRoute,
    state: &Arc<FilterState>,
) {
    if port == route.address.port()
        && let Some(slot) = state.budget.try_connection()
    {
        let relaying = relay(client, slot, route.dials.clone(), Arc::clone(state));
        state.spawn(async move {
            relaying.await;
        });
    }
}

/// Returns `None` unless the connection ended well. Both sockets are then reset.
async fn relay(
    client: TcpStream,
    slot: ConnectionSlot,
    dials: mpsc::Sender<DialRequest>,
    state: Arc<FilterState>,
) -> Option<()> {
    let budget = &state.budget;
    let _lease = budget.wait_until_open(slot).await?;
    let (request, answer) = oneshot::channel();
    dials.send(request).await.ok()?;
    let server = answer.await.ok()?;
    configure_for_relay(&server).ok()?;

    let upload = async {
        match forward(&client, &server, budget).await {
            // A server that stops reading has often sent an error message, which the step should get.
            Err(ForwardError::SinkFailed) => Ok(()),
            outcome => outcome,
        }
    };
    tokio::try_join!(upload, forward(&server, &client, budget)).ok()?;
    allow_orderly_close(&client);
    allow_orderly_close(&server);
    Some(())
}

async fn forward(
    source: &TcpStream,
    sink: &TcpStream,
    budget: &Budget,
) -> Result<(), ForwardError> {
    let forwarder = SocketForwarder { source, sink, bytes_written: &AtomicU64::new(0), budget };
    let copied = forwarder.copy(u64::MAX).await;
    // A reset may follow, which would discard whatever is still in the socket's send buffer.
    forwarder.flush().await;
    copied?;
    shutdown(sink, Shutdown::Write).map_err(|_| ForwardError::SinkFailed)
}
