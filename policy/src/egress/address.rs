//! Address ranges, and which addresses are not public.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::error::{Cause, EgressError};
use super::host::unbracket;

const MAPPED: IpNet = v6(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96);
const NAT64: IpNet = v6(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

const NON_PUBLIC: [IpNet; 23] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    // Azure's host agent, which has a public-looking address.
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 3),
    // All that is outside 2000::/3, the only space given out for global unicast.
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

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), prefix)
}

const fn v6(address: Ipv6Addr, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(address), prefix)
}

const fn v6_block(first: u16, second: u16, prefix: u8) -> IpNet {
    v6(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// Whether an address is on the public internet. An IPv4 address inside an IPv6 one (mapped, or
/// behind NAT64's well-known prefix) is judged as itself.
pub fn is_public(address: IpAddr) -> bool {
    guarded_block(address, &[]).is_none()
}

/// The non-public block that holds `address`. Each of the runner's `own` addresses is one.
pub(super) fn guarded_block(address: IpAddr, own: &[IpAddr]) -> Option<IpNet> {
    let address = unwrapped(address);
    let reserved = NON_PUBLIC.into_iter().find(|block| block.contains(&address));
    reserved.or_else(|| own.contains(&address).then(|| address.into()))
}

pub(super) fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(outer) if MAPPED.contains(&address) || NAT64.contains(&address) => {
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
        Self::read(text).map_err(|cause| cause.of(text, "an address or a range"))
    }

    pub(super) fn read(text: &str) -> Result<Self, Cause> {
        // The standard library's parser refuses "010.0.0.1", which some programs read as octal.
        let (address, prefix) = match unbracket(text).split_once('/') {
            Some((address, prefix)) => (unbracket(address), Some(prefix)),
            None => (unbracket(text), None),
        };
        let address: IpAddr = address.parse().map_err(|_| Cause::Address)?;
        let range = match prefix {
            Some(prefix) => prefix.parse().ok().and_then(|bits| IpNet::new(address, bits).ok()),
            None => Some(address.into()),
        };
        match range.ok_or(Cause::Address)? {
            _ if unwrapped(address) != address => Err(Cause::Embedded),
            range if range != range.trunc() => Err(Cause::HostBits(range.trunc().to_string())),
            range => Ok(Self(range)),
        }
    }

    /// Whether the range holds an address, in any of its spellings.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&unwrapped(address))
    }

    pub(crate) fn net(&self) -> IpNet {
        self.0
    }

    /// Whether it lies inside one non-public block, which is when an `egress` entry opens it.
    pub(crate) fn is_non_public(&self) -> bool {
        NON_PUBLIC.into_iter().any(|block| self.is_within(block))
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
        match self.0.prefix_len() == self.0.max_prefix_len() {
            true => self.0.addr().fmt(f),
            false => self.0.fmt(f),
        }
    }
}
