//! Where a team's steps may connect.
//!
//! The `dns-filter` crate asks these questions for each lookup and each connection of a step. Every
//! host, address and name in them is chosen by the step, or by a DNS server that it may control.
//! A connection must pass three checks, and each needs the permit that the one before returned:
//!
//! 1. [`EgressRules::admit_connection`] checks the host and port against the allowlist.
//! 2. [`EgressRules::admit_address`] checks each address that the host resolves to. If the host is
//!    reached through the runner's proxy, [`EgressRules::admit_tunnel`] is called instead.
//! 3. [`AllowedAddress::admit_name`] checks each host that the step then names in TLS or HTTP.
//!
//! A connection to the proxy's port number must also pass a [`ProxyGuard`].
//!
//! Start with `rules`. `entry`, `host`, `address` and `mode` parse what it compares.

mod address;
mod entry;
mod error;
mod host;
mod mode;
mod permit;
mod proxy_guard;
mod refusal;
mod rights;
mod rules;

pub use address::{AddressRange, is_public};
pub use entry::{EgressEntry, EgressTarget};
pub use error::EgressError;
pub use host::{Endpoint, Host, HostName};
pub use mode::EgressMode;
pub use permit::{AllowedAddress, AllowedBecause, AllowedTunnel, EgressPermit};
pub use proxy_guard::ProxyGuard;
pub use refusal::{EgressReason, EgressRefusal};
pub use rights::EgressRights;
pub use rules::EgressRules;
