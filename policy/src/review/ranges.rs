//! Questions about address ranges, for `policy check` and `policy diff`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::egress::AddressRange;

/// The addresses of cloud metadata services, which hand out a machine's credentials.
const METADATA_ADDRESSES: [IpAddr; 6] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 2)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// Linux takes a connection to the unspecified address for one to loopback.
const LOOPBACK_ADDRESSES: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::UNSPECIFIED),
];

pub(super) fn metadata_address_in(range: &AddressRange) -> Option<IpAddr> {
    METADATA_ADDRESSES.into_iter().find(|address| range.contains(*address))
}

pub(super) fn contains_loopback(range: &AddressRange) -> bool {
    range.net().addr().is_loopback()
        || LOOPBACK_ADDRESSES.iter().any(|address| range.contains(*address))
}

/// Whether the range is wider than a /16, or than the /48 that one IPv6 site gets.
pub(super) fn is_wide(range: &AddressRange) -> bool {
    match range.net() {
        IpNet::V4(net) => net.prefix_len() < 16,
        IpNet::V6(net) => net.prefix_len() < 48,
    }
}

/// Whether `ranges` together contain all of `range`.
pub(super) fn is_covered(range: &AddressRange, ranges: &[AddressRange]) -> bool {
    let nets = ranges.iter().map(AddressRange::net).collect();
    IpNet::aggregate(&nets).iter().any(|net| net.contains(&range.net()))
}
