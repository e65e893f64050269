//! The relay: accepts each outbound TCP connection of the sandbox, and joins it to its server if the
//! policy allows that.
//!
//! The step chooses the address and port that it dials, and nothing that it sends changes where the
//! relay connects. Throughout the relay, `client` is the socket that faces the step, and `server` is
//! the one that faces the outside.

mod direct;
mod duplex;
mod forward;
mod service;
#[cfg(test)]
mod tests;
mod via_proxy;

use std::future::pending;
use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::poll::PollFlags;
use rustix::net::sockopt;
use sandstep_policy::{EgressPermit, Host, HostName};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::direct::Target;
use self::duplex::{Duplex, Server};
use crate::budget::{ConnectionSlot, Lease};
use crate::inspect::Abort;
use crate::interceptor::{Destination, ServerSocket};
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

/// A connection whose server has been reached.
struct OpenConnection {
    permit: EgressPermit,
    server: Server,
    /// The server's address, unless it is reached through a proxy.
    address: Option<IpAddr>,
    runner_addresses: Arc<[IpAddr]>,
    traffic: Arc<Traffic>,
    lease: Arc<Lease>,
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
        relay_or_refuse(client, destination, &state).await;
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
pub async fn relay_or_refuse(
    client: TcpStream,
    destination: SocketAddrV4,
    state: &Arc<FilterState>,
) {
    if let Some(route) = state.services.iter().find(|route| route.address.ip() == destination.ip())
    {
        return service::relay_or_reset(client, destination.port(), route, state);
    }
    let target = match state.names.find_by_stand_in(*destination.ip()) {
        Some(entry) => Target::Name(entry),
        None => Target::Address(IpAddr::V4(*destination.ip())),
    };
    match admit(target, destination.port(), state) {
        Ok(admitted) => {
            let pending_upload = state.uploads.token();
            state.spawn(relay(client, admitted, pending_upload, Arc::clone(state)));
        }
        Err(refusal) => refuse(refusal, state).await,
    }
}

/// The caller keeps the step's socket open until this returns.
async fn refuse(refusal: Refusal, state: &FilterState) {
    state.record_refusal(refusal);
    state.wait_for_audit_log().await;
}

fn admit(target: Target, port: u16, state: &FilterState) -> Result<AdmittedConnection, Refusal> {
    let host = match &target {
        Target::Name(entry) => Host::Name(entry.name.clone()),
        Target::Address(address) => Host::Address(*address),
    };
    let permit = state.rules.admit_connection(&host, port)?;
    if state.is_revoked(|revocations| revocations.keeps_host(&permit)) {
        return Err(Refusal::connection(&permit, Reason::Revoked));
    }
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
    let connection = match connect(admitted, &state).await {
        Ok(connection) => connection,
        Err(refusal) => return refuse(refusal, &state).await,
    };
    let refusal = Refusal::connection(&connection.permit, Reason::Revoked);
    tokio::select! {
        biased;
        () = connection.revocation(&state) => state.record_refusal(refusal),
        () = carry(client, connection, pending_upload, &state) => {}
    }
}

/// Forwards bytes until the connection ends. Dropping this closes both sockets.
async fn carry(
    client: TcpStream,
    connection: OpenConnection,
    pending_upload: TaskTrackerToken,
    state: &FilterState,
) {
    if let Some(interceptor) = &state.interceptor
        && let Host::Name(host) = connection.permit.host().clone()
        && interceptor.intercepts(&host, connection.permit.port())
    {
        // The step's socket may stay open for longer than the server's.
        let _lease = Arc::clone(&connection.lease);
        let (server, destination) = connection.hand_over(host, state);
        allow_orderly_close(&client);
        return Arc::clone(interceptor).serve(client, server, destination).await;
    }

    let OpenConnection { permit, server, traffic, lease: _lease, .. } = connection;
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
        Err(Abort::Policy(refusal)) => refuse(refusal.into(), state).await,
        Err(Abort::Refused(reason)) => refuse(Refusal::connection(&permit, reason), state).await,
        Err(Abort::ClientGone | Abort::ServerGone) => {}
    }
}

/// Waits for the connection's turn, and connects to an address of its host that the policy allows.
async fn connect(
    admitted: AdmittedConnection,
    state: &FilterState,
) -> Result<OpenConnection, Refusal> {
    let AdmittedConnection { permit, target, traffic, slot } = admitted;
    let Some(lease) = state.budget.wait_until_open(slot).await else {
        return Err(Refusal::connection(&permit, Reason::TooManyConnections));
    };
    let Ok(runner_addresses) = state.runner_addresses.current().await else {
        return Err(Refusal::connection(&permit, Reason::Unreachable));
    };
    let proxy = state.rules.proxy_for(permit.host(), Some(permit.port()));
    let server = match proxy {
        Some(proxy) => via_proxy::connect(&permit, proxy, state).await?,
        None => direct::connect(&permit, &target, state).await?,
    };
    lock(&state.record).add_connection(&permit, &traffic);
    if !state.wait_for_audit_log().await {
        return Err(Refusal::connection(&permit, Reason::NotRecorded));
    }
    // The connection may have waited for a long time.
    if state.is_revoked(|revocations| revocations.keeps_host(&permit)) {
        return Err(Refusal::connection(&permit, Reason::Revoked));
    }
    let address = proxy.is_none().then(|| server.allowed.address().ip());
    Ok(OpenConnection {
        permit,
        server,
        address,
        runner_addresses,
        traffic,
        lease: Arc::new(lease),
    })
}

/// Admits and makes a connection that no step has dialled.
pub async fn connect_by_name(
    host: &HostName,
    port: u16,
    state: &FilterState,
) -> Result<(ServerSocket, Destination), Refusal> {
    // This resolves nothing. The name is looked up only after `admit` has allowed it.
    let Some(entry) = state.names.get_or_insert(host) else {
        return Err(Refusal::lookup(host.as_str(), Reason::TooManyNames));
    };
    let admitted = admit(Target::Name(entry), port, state)?;
    let connection = connect(admitted, state).await?;
    Ok(connection.hand_over(host.clone(), state))
}

impl OpenConnection {
    /// Ends when a reload has taken the right to this connection away.
    fn revocation(&self, state: &FilterState) -> BoxFuture<'static, ()> {
        let Some(revocations) = state.revocations.clone() else { return Box::pin(pending()) };
        let runner_addresses = Arc::clone(&self.runner_addresses);
        Box::pin(revocations.wait_until_revoked(
            self.permit.clone(),
            self.address,
            runner_addresses,
        ))
    }

    /// Gives the connection to code that speaks HTTP on it. HTTP shows by itself whether a message
    /// was cut short, so no reset is needed for that.
    fn hand_over(self, host: HostName, state: &FilterState) -> (ServerSocket, Destination) {
        allow_orderly_close(&self.server.socket);
        let port = self.permit.port();
        let destination = Destination { host, port, record: Arc::clone(&state.record) };
        let revocation = Some(self.revocation(state));
        let socket = self.server.socket;
        (
            ServerSocket { socket, revocation, traffic: self.traffic, _lease: self.lease },
            destination,
        )
    }
}
