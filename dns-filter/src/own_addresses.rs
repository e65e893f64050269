//! The addresses of the runner's host. They may look public, but its services listen on them.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;

use crate::context::lock;

/// Listing them takes milliseconds on a host with hundreds of interfaces.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OwnAddresses(Mutex<Option<(Instant, Arc<[IpAddr]>)>>);

impl OwnAddresses {
    pub fn current(&self) -> nix::Result<Arc<[IpAddr]>> {
        let mut known = lock(&self.0);
        match &*known {
            Some((read, addresses)) if read.elapsed() < FRESH => Ok(Arc::clone(addresses)),
            _ => Ok(Arc::clone(&known.insert((Instant::now(), list()?)).1)),
        }
    }
}

fn list() -> nix::Result<Arc<[IpAddr]>> {
    let addresses = getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}
