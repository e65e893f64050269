//! Where a team's steps may connect.
//!
//! A connection passes three questions, and each answer is the ticket to the next:
//! [`EgressRules::admit_connection`] for the host and port that the step asked for,
//! [`EgressRules::admit_address`] for each address that the host turns out to have, and
//! [`Dial::admit_name`] for each name that the step then puts on the wire. Behind a proxy,
//! [`EgressRules::admit_tunnel`] takes the place of the second. On the proxy's port, a
//! [`ProxyGuard`] must also be shown the proxy's addresses.

mod address;
mod entry;
mod error;
mod host;
mod mode;
mod own_proxy;
mod rules;
mod verdict;

pub use address::{AddressRange, is_public};
pub use entry::{EgressEntry, EgressTarget};
pub use error::EgressError;
pub use host::{Host, HostName};
pub use mode::EgressMode;
pub use own_proxy::ProxyGuard;
pub use rules::{EgressRights, EgressRules};
pub use verdict::{Dial, EgressPermit, EgressReason, EgressRefusal, EgressRule, Tunnel};
