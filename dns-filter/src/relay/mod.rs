//! The relay: accepts each outbound TCP connection of the sandbox, and joins it to its server if the
//! policy allows that.
//!
//! The step chooses the address and port that it dials, and nothing that it sends changes where the
//! relay connects. Throughout the relay, `client` is the socket that faces the step, and `server` is
//! the one that faces the outside.

mod direct;
mod duplex;
mod forward;
#[cfg(test)]
mod tests;
mod via_proxy;

use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::poll::PollFlags;
use rustix::net::sockopt;
use sandstep_policy::{EgressPermit, Host};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::direct::Target;
use self::duplex::Duplex;
use crate::budget::ConnectionSlot;
use crate::inspect::Abort;
use crate::lock::lock;
use crate::rate_limit::RateLimiter;
use crate::record::Traffic;
use crate::refusal::{Reason, Refusal};
use crate::socket::{accept, allow_orderly_close, configure_for_relay, is_ready};
use crate::state::FilterState;

/// A connection whose host and port the policy allows, and for which the limits leave room. The
/// host's real addresses have not been checked yet.
struct AdmittedConnection {
    permit: EgressPermit,
    target: Target,
    traffic: Arc<Traffic>,
    slot: ConnectionSlot,
}

/// Returns once the step has ended and every connection that it made has been accepted.
pub async fn serve(listener: TcpListener, state: Arc<FilterState>) {
    let mut connection_rate = RateLimiter::new();
    loop {
        connection_rate.acquire().await;
        let Some(client) = next_connection(&listener, &state).await else { return };
        if configure_for_relay(&client).is_err() {
            continue;
        }
        // The kernel remembers where the connection was going before nftables redirected it.
        let Ok(destination) = sockopt::ip_original_dst(&client) else { continue };
        // The step has dialled this listener itself. Relaying that would connect it to the same port
        // on the runner's loopback.
        if destination.ip().is_loopback() {
            continue;
        }
        relay_or_refuse(client, destination, &state);
    }
}

/// `None` once the step has ended and no connection is waiting to be accepted.
async fn next_connection(listener: &TcpListener, state: &FilterState) -> Option<TcpStream> {
    tokio::select! {
        biased;
        client = accept(listener) => return Some(client),
        () = state.step_ended.cancelled() => {}
    }
    if is_ready(listener, PollFlags::POLLIN) { Some(accept(listener).await) } else { None }
}

/// Starts a task that relays the connection, or records its refusal and closes it.
pub fn relay_or_refuse(client: TcpStream, destination: SocketAddrV4, state: &Arc<FilterState>) {
    match admit(destination, state) {
        Ok(admitted) => {
            let pending_upload = state.uploads.token();
            state.spawn(relay(client, admitted, pending_upload, Arc::clone(state)));
        }
        Err(refusal) => state.record_refusal(refusal),
    }
}

fn admit(destination: SocketAddrV4, state: &FilterState) -> Result<AdmittedConnection, Refusal> {
    let target = match state.names.find_by_stand_in(*destination.ip()) {
        Some(entry) => Target::Name(entry),
        None => Target::Address(IpAddr::V4(*destination.ip())),
    };
    let host = match &target {
        Target::Name(entry) => Host::Name(entry.name.clone()),
        Target::Address(address) => Host::Address(*address),
    };
    let permit = state.rules.admit_connection(&host, destination.port())?;
    let Some(slot) = state.budget.try_connection() else {
        return Err(Refusal::connection(&permit, Reason::TooManyConnections));
    };
    let traffic = lock(&state.record).traffic_for(&permit)?;
    Ok(AdmittedConnection { permit, target, traffic, slot })
}

/// Connects to the server, and forwards bytes until the connection ends.
///
/// `client` closes only when this returns, so a refusal is in the record before the step can notice
/// it and exit. `Filter::finish` waits, for a short time, until `pending_upload` is dropped.
async fn relay(
    client: TcpStream,
    admitted: AdmittedConnection,
    pending_upload: TaskTrackerToken,
    state: Arc<FilterState>,
) {
    let AdmittedConnection { permit, target, traffic, slot } = admitted;
    let Some(_lease) = state.budget.wait_until_open(slot).await else {
        state.record_refusal(Refusal::connection(&permit, Reason::TooManyConnections));
        return;
    };
    let connected = match state.rules.proxy_for(permit.host(), Some(permit.port())) {
        Some(proxy) => via_proxy::connect(&permit, proxy, &state).await,
        None => direct::connect(&permit, &target, &state).await,
    };
    let server = match connected {
        Ok(server) => server,
        Err(refusal) => {
            state.record_refusal(refusal);
            return;
        }
    };
    traffic.connections.fetch_add(1, Relaxed);

    let duplex =
        Duplex { client: &client, server: &server, traffic: &traffic, budget: &state.budget };
    let on_upload_end = || {
        allow_orderly_close(&server.socket);
        drop(pending_upload);
    };
    // The future is boxed so that its buffers take no memory while a connection is still queued.
    let outcome = Box::pin(duplex.run(on_upload_end)).await;

    allow_orderly_close(&server.socket);
    // Unless the connection ended well, closing `client` sends the step a reset.
    match outcome {
        Ok(()) => allow_orderly_close(&client),
        Err(Abort::Policy(refusal)) => state.record_refusal(refusal.into()),
        Err(Abort::Refused(reason)) => state.record_refusal(Refusal::connection(&permit, reason)),
        Err(Abort::ClientGone | Abort::ServerGone) => {}
    }
}
