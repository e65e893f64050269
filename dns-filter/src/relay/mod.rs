//! Takes the sandbox's outbound connections, and joins those that are allowed to their servers.

mod conversation;
mod dial;
mod gate;
mod http;
mod pump;
mod sniff;
#[cfg(test)]
mod tests;
mod tls;

use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::net::sockopt;
use sandstep_policy::{EgressPermit, Host};
use tokio::net::{TcpListener, TcpStream};

use crate::budget::Lease;
use crate::context::{Context, accept, lock};
use crate::ledger::Traffic;
use crate::names::Entry;
use crate::pace::Pace;
use crate::refusal::{Reason, Refusal};
use conversation::Conversation;

/// How soon a step's socket that was closed, not just shut for writing, is noticed.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A connection that the policy and the limits allow, if its host has an allowed address.
struct Admitted {
    permit: EgressPermit,
    target: Target,
    traffic: Arc<Traffic>,
    _lease: Lease,
}

enum Target {
    Name(Arc<Entry>),
    Address(IpAddr),
}

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let mut pace = Pace::new();
    loop {
        pace.turn().await;
        let client = accept(&listener).await;
        let Ok(destination) = prepare(&client) else { continue };
        // Dialled directly, the listener would stand for the same port of the runner's loopback.
        if destination.ip().is_loopback() {
            continue;
        }
        match admit(destination, &context) {
            Ok(admitted) => context.spawn(relay(client, admitted, Arc::clone(&context))),
            Err(refusal) => context.refuse(refusal),
        }
    }
}

/// Returns where the step meant to connect.
fn prepare(client: &TcpStream) -> rustix::io::Result<SocketAddrV4> {
    // From here on, any end but an orderly one is a reset, even the runner's death. A step must
    // not take a cut download for a whole one.
    sockopt::set_socket_linger(client, Some(Duration::ZERO))?;
    sockopt::set_tcp_nodelay(client, true)?;
    sockopt::set_tcp_keepidle(client, KEEPALIVE)?;
    sockopt::set_socket_keepalive(client, true)?;
    sockopt::ip_original_dst(client)
}

fn admit(destination: SocketAddrV4, context: &Context) -> Result<Admitted, Refusal> {
    let literal = IpAddr::V4(*destination.ip());
    let (host, target) = match context.names.behind(*destination.ip()) {
        Some(entry) => (Host::Name(entry.name.clone()), Target::Name(entry)),
        None => (Host::Address(literal), Target::Address(literal)),
    };
    let permit = context.rules.admit_connection(&host, destination.port())?;
    let lease =
        context.budget.connection().ok_or_else(|| Reason::TooManyConnections.of(&permit))?;
    let traffic = lock(&context.ledger).open(&permit)?;
    Ok(Admitted { permit, target, traffic, _lease: lease })
}

/// A refusal is recorded before the step's socket closes, so the step cannot end ahead of it.
async fn relay(client: TcpStream, admitted: Admitted, context: Arc<Context>) {
    let Admitted { permit, target, traffic, .. } = &admitted;
    let (server, dial) = match dial::connect(permit, target, &context).await {
        Ok(connected) => connected,
        Err(refusal) => return context.refuse(refusal),
    };
    traffic.connections.fetch_add(1, Relaxed);
    let (client, server, budget) = (&client, &server, &context.budget);
    match (Conversation { client, server, dial: &dial, traffic, budget }).run().await {
        Ok(()) => drop(sockopt::set_socket_linger(client, None)),
        Err(gate::Stop::Policy(refusal)) => context.refuse(refusal),
        Err(gate::Stop::Refused(reason)) => context.refuse(reason.of(permit)),
        Err(gate::Stop::ClientGone | gate::Stop::ServerGone) => {}
    }
}
