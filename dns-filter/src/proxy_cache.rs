//! Caches the addresses and credentials of the runner's HTTP proxy, for one sandbox. Without the
//! cache, each connection of a step would make the runner read a file and send a DNS query.

use std::sync::Arc;
use std::time::Instant;

use sandstep_policy::Proxy;
use sandstep_proxy_and_ca::{ResolvedProxy, TunnelError};
use tokio::sync::Mutex;

use crate::limits;

#[derive(Default)]
pub struct ProxyCache {
    /// Locked during a fetch, so that the connections which arrive meanwhile share it.
    cache: Mutex<Option<CachedProxy>>,
}

struct CachedProxy {
    outcome: Result<Arc<ResolvedProxy>, TunnelError>,
    expires: Instant,
}

impl ProxyCache {
    /// The proxy's addresses and credentials. A failure is cached too.
    pub async fn resolve(&self, proxy: &Proxy) -> Result<Arc<ResolvedProxy>, TunnelError> {
        let mut cache = self.cache.lock().await;
        if let Some(cached) = &*cache
            && Instant::now() < cached.expires
        {
            return cached.outcome.clone();
        }
        let outcome = ResolvedProxy::find(proxy).await.map(Arc::new);
        if let Err(error) = &outcome {
            tracing::warn!(%proxy, %error, "a step cannot use the proxy");
        }
        let expires = Instant::now() + limits::PROXY_CACHE_TIME;
        *cache = Some(CachedProxy { outcome: outcome.clone(), expires });
        outcome
    }
}
