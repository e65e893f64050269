//! Connects to a host that the policy allows, when no proxy is in between.
//!
//! Whoever controls an allowed name chooses its addresses, and could point it at a private network or
//! at this host. So the policy must allow each address too. What is dialled is the very address that
//! was checked, never the name, so a second DNS answer cannot change it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sandstep_policy::{AllowedAddress, EgressPermit};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::duplex::Server;
use crate::limits;
use crate::names::NameEntry;
use crate::refusal::{Reason, Refusal};
use crate::socket::configure_for_relay;
use crate::state::FilterState;

/// How long one address is tried alone, before the next is tried as well.
const NEXT_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// A connection's lease in `budget.rs` includes a descriptor for each.
const MAX_CONCURRENT_ATTEMPTS: usize = 2;

/// What the step dialled.
pub enum Target {
    /// The stand-in address of this name.
    Name(Arc<NameEntry>),
    /// A literal address.
    Address(IpAddr),
}

pub async fn connect(
    permit: &EgressPermit,
    target: &Target,
    state: &FilterState,
) -> Result<Server, Refusal> {
    let addresses = match target {
        Target::Address(address) => vec![*address],
        Target::Name(entry) => {
            let looked_up = state.names.real_addresses(entry, &state.budget).await;
            looked_up.map_err(|_| Refusal::connection(permit, Reason::LookupFailed))?
        }
    };
    let allowed_addresses = admit_addresses(permit, addresses, state).await?;
    match timeout(limits::CONNECT_TIMEOUT, connect_to_any(allowed_addresses)).await {
        Ok(Some(server)) => Ok(server),
        Ok(None) | Err(_) => Err(Refusal::connection(permit, Reason::Unreachable)),
    }
}

/// The addresses that the policy allows. If it allows none, the refusal of the last one.
async fn admit_addresses(
    permit: &EgressPermit,
    addresses: Vec<IpAddr>,
    state: &FilterState,
) -> Result<Vec<AllowedAddress>, Refusal> {
    let Ok(runner_addresses) = state.runner_addresses.current().await else {
        return Err(Refusal::connection(permit, Reason::Unreachable));
    };

    // A step that reached the runner's proxy could ask it for any host. There is a guard if this
    // connection could be one to the proxy, and it needs the proxy's addresses to tell.
    let proxy_guard = state.rules.proxy_guard(permit);
    let mut proxy_addresses = Vec::new();
    if let Some((proxy, _)) = &proxy_guard {
        match state.proxy_cache.resolve(proxy).await {
            Ok(resolved_proxy) => proxy_addresses = resolved_proxy.addresses(),
            Err(error) => return Err(Refusal::connection(permit, Reason::Proxy(error.code()))),
        }
    }
    let admit_address = |address| -> Result<AllowedAddress, Refusal> {
        let allowed = state.rules.admit_address(permit, address, &runner_addresses)?;
        if let Some((_, guard)) = &proxy_guard {
            guard.admit(Some(address), &proxy_addresses, &runner_addresses)?;
        }
        if state.is_revoked(|it| it.keeps_address(permit, address, &runner_addresses)) {
            return Err(Refusal::connection(permit, Reason::Revoked));
        }
        Ok(allowed)
    };

    let mut allowed_addresses = Vec::new();
    let mut last_refusal = None;
    for address in addresses {
        match admit_address(address) {
            Ok(allowed) => allowed_addresses.push(allowed),
            Err(refusal) => last_refusal = Some(refusal),
        }
    }
    match last_refusal {
        Some(refusal) if allowed_addresses.is_empty() => Err(refusal),
        _ => Ok(allowed_addresses),
    }
}

/// Tries the addresses in order, and keeps the first connection that succeeds. The next attempt
/// starts when one fails or is slow, as in Happy Eyeballs (RFC 8305).
async fn connect_to_any(allowed_addresses: Vec<AllowedAddress>) -> Option<Server> {
    let mut untried = allowed_addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    loop {
        if let Some(allowed) = untried.next() {
            attempts.push(connect_to_address(allowed));
        }
        let can_start_another = attempts.len() < MAX_CONCURRENT_ATTEMPTS && untried.len() > 0;
        tokio::select! {
            finished = attempts.next() => match finished {
                Some(Ok(server)) => return Some(server),
                Some(Err(_)) => {}
                None => return None,
            },
            () = sleep(NEXT_ATTEMPT_DELAY), if can_start_another => {}
        }
    }
}

async fn connect_to_address(allowed: AllowedAddress) -> std::io::Result<Server> {
    let connecting = TcpStream::connect(allowed.address());
    let socket = timeout(limits::CONNECT_ATTEMPT_TIMEOUT, connecting).await??;
    configure_for_relay(&socket)?;
    Ok(Server { socket, allowed })
}
