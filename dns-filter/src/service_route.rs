//! How the relay finds one of the step's own services.

use std::net::{Ipv4Addr, SocketAddrV4};

use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

/// Asks for a new connection to a service. It is dropped if the service takes none.
pub type DialRequest = oneshot::Sender<TcpStream>;

/// The way to one service.
#[derive(Clone)]
pub struct ServiceRoute {
    /// What the step dials. It is made of [`Self::address_of`] and the service's port.
    pub address: SocketAddrV4,
    /// Leads to whoever holds the service's sandbox.
    pub dials: mpsc::Sender<DialRequest>,
}

impl ServiceRoute {
    /// The address that stands for a step's service, by its place in the request. These lie between the
    /// sandbox's own address and the stand-ins for host names.
    pub fn address_of(index: u8) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, index.saturating_add(2))
    }
}
