//! Reaches a permitted host through the upstream proxy.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use sandstep_policy::{AllowedAddress, EgressPermit, Proxy};
use sandstep_proxy_and_ca::{Gateway, TunnelError};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::context::Context;
use crate::limits;
use crate::refusal::{Reason, Refusal};

type Found = Result<Arc<Gateway>, TunnelError>;

/// The proxy's addresses and credentials, kept so that a step cannot have them fetched at will.
#[derive(Default)]
pub struct KnownGateway(Mutex<Option<(Instant, Found)>>);

impl KnownGateway {
    /// The proxy's addresses. Without them, no connection to its port can be told from one to it.
    pub async fn addresses(&self, proxy: &Proxy) -> Result<Vec<IpAddr>, TunnelError> {
        Ok(self.get(proxy).await?.addresses())
    }

    async fn get(&self, proxy: &Proxy) -> Found {
        let mut known = self.0.lock().await;
        if let Some((_, found)) = known.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return found.clone();
        }
        let found = Gateway::find(proxy).await.map(Arc::new);
        if let Err(error) = &found {
            tracing::warn!(%proxy, %error, "a step cannot use the proxy");
        }
        *known = Some((Instant::now() + limits::PROXY_FRESH, found.clone()));
        found
    }
}

pub async fn connect(
    permit: &EgressPermit,
    proxy: &Proxy,
    context: &Context,
) -> Result<(TcpStream, AllowedAddress), Refusal> {
    let unreachable = || Reason::Unreachable.of(permit);
    let own = context.own.current().map_err(|_| unreachable())?;
    let tunnel = context.rules.admit_tunnel(permit, &own)?;
    let no_tunnel = |error: TunnelError| Reason::Proxy(error.code()).of(permit);
    let gateway = context.gateway.get(proxy).await.map_err(no_tunnel)?;
    if let Some((_, guard)) = context.rules.proxy_guard(permit) {
        guard.admit(None, &gateway.addresses(), &own)?;
    }
    let (server, address) = gateway.open(tunnel.target()).await.map_err(no_tunnel)?;
    super::prepare(&server).map_err(|_| unreachable())?;
    Ok((server, tunnel.through(address)))
}
