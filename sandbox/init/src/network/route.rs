//! Gives the sandbox's loopback interface an address and a default route.
//!
//! Without a route, `connect` to an outside address would fail before any nftables rule saw it.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::sys::socket::SockProtocol;

use super::addresses::SANDBOX_ADDRESS;
use super::netlink::Batch;

/// Loopback has this interface index in every network namespace.
const LOOPBACK_INDEX: u32 = 1;

pub fn add() -> io::Result<()> {
    let mut address = AddressMessage::default();
    address.header.family = AddressFamily::Inet;
    address.header.prefix_len = 32;
    address.header.index = LOOPBACK_INDEX;
    address.attributes = vec![AddressAttribute::Local(SANDBOX_ADDRESS.into())];

    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet;
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.scope = RouteScope::Link;
    route.header.kind = RouteType::Unicast;
    route.attributes = vec![
        RouteAttribute::Oif(LOOPBACK_INDEX),
        RouteAttribute::PrefSource(RouteAddress::Inet(SANDBOX_ADDRESS)),
    ];

    let flags = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;
    let mut batch = Batch::default();
    batch.push(RouteNetlinkMessage::NewAddress(address), flags);
    batch.push(RouteNetlinkMessage::NewRoute(route), flags);
    batch.send(SockProtocol::NetlinkRoute)
}
