//! The `[network]` table: the proxy and the private certificate authorities of the runner's site.
//!
//! These modules only read the settings, and say which hosts go through the proxy. The
//! `proxy-and-ca` crate makes the connections, for git and for steps.

mod bypass;
mod error;
mod proxy;
mod table;

pub use error::ProxyError;
pub use proxy::{BypassReason, Proxy, ProxySettings};
pub use table::Network;
pub(crate) use table::NetworkTable;
