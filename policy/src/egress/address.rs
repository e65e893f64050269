//! Which addresses are not public, and the address ranges of `egress` and `private_ranges`.
//!
//! A step chooses the addresses that are checked here, directly or through a DNS name. It may write
//! an IPv4 address inside an IPv6 one, so every check first unwraps such an address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::error::{Cause, EgressError};
use super::host::strip_ipv6_brackets;

const IPV4_MAPPED: IpNet = v6(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96);
const NAT64: IpNet = v6(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

const NON_PUBLIC_BLOCKS: [IpNet; 23] = [
    // "This network". Linux connects 0.0.0.0 to loopback.
    v4([0, 0, 0, 0], 8),
    // Private.
    v4([10, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 168, 0, 0], 16),
    // Carrier-grade NAT.
    v4([100, 64, 0, 0], 10),
    // Loopback.
    v4([127, 0, 0, 0], 8),
    // Azure's host agent, which has a public-looking address.
    v4([168, 63, 129, 16], 32),
    // Link-local, where most clouds have their metadata service.
    v4([169, 254, 0, 0], 16),
    // IETF protocol assignments, 6to4 relays, and benchmarking.
    v4([192, 0, 0, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([198, 18, 0, 0], 15),
    // Documentation.
    v4([192, 0, 2, 0], 24),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    // Multicast, reserved and broadcast.
    v4([224, 0, 0, 0], 3),
    // Everything outside 2000::/3, the only space given out for global unicast.
    v6_block(0, 0, 3),
    v6_block(0x4000, 0, 2),
    v6_block(0x8000, 0, 1),
    // Teredo and 6to4 lead to IPv4 addresses of the sender's choice.
    v6_block(0x2001, 0, 23),
    v6_block(0x2002, 0, 16),
    // Documentation, and the former test network.
    v6_block(0x2001, 0xdb8, 32),
    v6_block(0x3fff, 0, 20),
    v6_block(0x3ffe, 0, 16),
];

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    let [a, b, c, d] = octets;
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), prefix)
}

const fn v6(address: Ipv6Addr, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(address), prefix)
}

/// An IPv6 block, from the first two groups of its address.
const fn v6_block(first: u16, second: u16, prefix: u8) -> IpNet {
    v6(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// Whether an address is on the public internet. An IPv4 address inside an IPv6 one (mapped, or
/// behind NAT64's well-known prefix) is judged as that IPv4 address.
pub fn is_public(address: IpAddr) -> bool {
    non_public_block(address, &[]).is_none()
}

/// The non-public block that contains `address`, if any does. Each address of the runner's own
/// machine counts as such a block, even if it is public.
pub(super) fn non_public_block(address: IpAddr, runner_addresses: &[IpAddr]) -> Option<IpNet> {
    let address = unwrap_ipv4(address);
    if let Some(block) = NON_PUBLIC_BLOCKS.into_iter().find(|block| block.contains(&address)) {
        return Some(block);
    }
    if runner_addresses.contains(&address) {
        return Some(IpNet::from(address));
    }
    None
}

/// The IPv4 address inside a mapped or NAT64 address. Any other address is returned unchanged.
pub(super) fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(outer) if IPV4_MAPPED.contains(&address) || NAT64.contains(&address) => {
            Ipv4Addr::from_bits(outer.to_bits() as u32).into()
        }
        _ => address,
    }
}

/// One address, or a range in CIDR form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AddressRange(IpNet);

impl AddressRange {
    /// Reads `10.20.0.0/16`, `192.0.2.1` or their IPv6 forms.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        Self::read(text).map_err(|cause| EgressError::new(text, "an address or a range", cause))
    }

    pub(super) fn read(text: &str) -> Result<Self, Cause> {
        let text = strip_ipv6_brackets(text);
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (strip_ipv6_brackets(address), Some(prefix)),
            None => (text, None),
        };
        // The standard library's parser refuses "010.0.0.1", which some programs read as octal.
        let address: IpAddr = address.parse().map_err(|_| Cause::Address)?;
        let range = match prefix {
            Some(prefix) => {
                let prefix_len = prefix.parse().map_err(|_| Cause::Address)?;
                IpNet::new(address, prefix_len).map_err(|_| Cause::Address)?
            }
            None => IpNet::from(address),
        };
        // Addresses are unwrapped before they are compared, so such a range would never match.
        if unwrap_ipv4(address) != address {
            return Err(Cause::EmbeddedIpv4);
        }
        if range != range.trunc() {
            return Err(Cause::HostBits(range.trunc().to_string()));
        }
        Ok(Self(range))
    }

    /// Whether the range contains an address, or the IPv4 address inside it.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&unwrap_ipv4(address))
    }

    pub(crate) fn net(&self) -> IpNet {
        self.0
    }

    /// The range's address, if it has only one.
    pub(crate) fn single_address(&self) -> Option<IpAddr> {
        if self.0.prefix_len() == self.0.max_prefix_len() { Some(self.0.addr()) } else { None }
    }

    /// Whether the range lies inside one non-public block. Only then does an `egress` entry for it
    /// allow non-public addresses.
    pub(crate) fn is_non_public(&self) -> bool {
        NON_PUBLIC_BLOCKS.into_iter().any(|block| self.is_within(block))
    }

    pub(super) fn is_within(&self, block: IpNet) -> bool {
        block.contains(&self.0)
    }

    pub(super) fn is_ipv6(&self) -> bool {
        matches!(self.0, IpNet::V6(_))
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single_address() {
            Some(address) => address.fmt(f),
            None => self.0.fmt(f),
        }
    }
}
