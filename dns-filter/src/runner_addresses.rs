//! Lists the addresses of the runner's host. The relay passes them to the policy, which treats them
//! as private: such an address may look public, but the host's own services listen on it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// The list is cached, because making it takes milliseconds on a host with hundreds of interfaces.
const CACHE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RunnerAddresses {
    /// Locked while the list is made, so that the connections which arrive meanwhile share it.
    cache: Mutex<Option<CachedList>>,
}

struct CachedList {
    addresses: Arc<[IpAddr]>,
    expires: Instant,
}

impl RunnerAddresses {
    pub async fn current(&self) -> io::Result<Arc<[IpAddr]>> {
        let mut cache = self.cache.lock().await;
        if let Some(cached) = &*cache
            && Instant::now() < cached.expires
        {
            return Ok(Arc::clone(&cached.addresses));
        }
        let fresh = spawn_blocking(CachedList::read).await??;
        Ok(Arc::clone(&cache.insert(fresh).addresses))
    }
}

impl CachedList {
    fn read() -> nix::Result<Self> {
        let expires = Instant::now() + CACHE_TIME;
        Ok(Self { addresses: list_interface_addresses()?, expires })
    }
}

fn list_interface_addresses() -> nix::Result<Arc<[IpAddr]>> {
    let mut addresses = Vec::new();
    for interface in getifaddrs()? {
        let Some(address) = interface.address else { continue };
        if let Some(v4) = address.as_sockaddr_in() {
            addresses.push(IpAddr::V4(v4.ip()));
        } else if let Some(v6) = address.as_sockaddr_in6() {
            addresses.push(IpAddr::V6(v6.ip()));
        }
    }
    Ok(addresses.into())
}
