//! Joins a connection of the step to one of the step's own services.
//!
//! Such a connection leaves no sandbox of the step. So the policy is not asked, and nothing is inspected
//! or recorded. It counts towards the same limits as any other.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustix::net::{Shutdown, shutdown};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::forward::SocketForwarder;
use crate::budget::{Budget, ConnectionSlot};
use crate::inspect::{Forward, ForwardError};
use crate::service_route::{DialRequest, ServiceRoute};
use crate::socket::{allow_orderly_close, configure_for_relay};
use crate::state::FilterState;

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
