//! The address and ports that egress uses inside a sandbox.

use std::net::Ipv4Addr;

/// The sandbox's own address, which is the source of its outbound connections.
pub const SANDBOX_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

// Both ports lie above the range of ephemeral ports, where a step's own servers rarely listen.
/// The port to which DNS queries are redirected.
pub const DNS_PORT: u16 = 65_053;
/// The port to which every other outbound TCP connection is redirected.
pub const RELAY_PORT: u16 = 65_054;
