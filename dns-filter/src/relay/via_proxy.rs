//! Connects to a host that the policy allows, through a `CONNECT` tunnel of the runner's HTTP proxy.
//!
//! The proxy resolves the host's name, so the runner never sees its addresses. The proxy is trusted
//! to keep an allowed name from leading to a private address. A literal address is checked as usual.

use sandstep_policy::{EgressPermit, Proxy};
use sandstep_proxy_and_ca::TunnelError;

use super::duplex::Server;
use crate::refusal::{Reason, Refusal};
use crate::socket::configure_for_relay;
use crate::state::FilterState;

pub async fn connect(
    permit: &EgressPermit,
    proxy: &Proxy,
    state: &FilterState,
) -> Result<Server, Refusal> {
    let unreachable = || Refusal::connection(permit, Reason::Unreachable);
    let proxy_failed =
        |error: TunnelError| Refusal::connection(permit, Reason::Proxy(error.code()));

    let runner_addresses = state.runner_addresses.current().await.map_err(|_| unreachable())?;
    let tunnel = state.rules.admit_tunnel(permit, &runner_addresses)?;
    let resolved_proxy = state.proxy_cache.resolve(proxy).await.map_err(proxy_failed)?;
    // Through a tunnel to the proxy itself, the step could ask the proxy for any host.
    if let Some((_, guard)) = state.rules.proxy_guard(permit) {
        guard.admit(None, &resolved_proxy.addresses(), &runner_addresses)?;
    }

    let (socket, proxy_address) =
        resolved_proxy.open(tunnel.target()).await.map_err(proxy_failed)?;
    configure_for_relay(&socket).map_err(|_| unreachable())?;
    Ok(Server { socket, allowed: tunnel.through(proxy_address) })
}
