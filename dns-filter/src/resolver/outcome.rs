//! The outcome of looking a name up: its addresses, or why there are none.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hickory_resolver::lookup::Lookup;

use crate::limits;

pub struct Resolved {
    /// Never empty. IPv4 and IPv6 addresses alternate, starting with IPv4, so that a connection soon
    /// tries both families.
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupError {
    /// The upstream says that the name does not exist.
    NoSuchName,
    /// The upstream says that the name exists, and has neither an IPv4 nor an IPv6 address.
    NoAddress,
    /// The upstream could not be asked, answered with an error, or did not answer.
    UpstreamFailed,
}

impl Resolved {
    /// Combines the answers to an A query and an AAAA query. `None` if neither holds an address.
    pub fn from_answers(ipv4: Option<Lookup>, ipv6: Option<Lookup>) -> Option<Self> {
        let mut ipv4_addresses = ipv4.iter().flat_map(addresses_in);
        let mut ipv6_addresses = ipv6.iter().flat_map(addresses_in);
        let mut addresses = Vec::new();
        for _ in 0..limits::MAX_ADDRESSES_PER_FAMILY {
            if let Some(address) = ipv4_addresses.next() {
                addresses.push(address);
            }
            if let Some(address) = ipv6_addresses.next() {
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            return None;
        }
        let first_expiry = ipv4.iter().chain(&ipv6).map(Lookup::valid_until).min()?;
        Some(Self { addresses, ttl: first_expiry.saturating_duration_since(Instant::now()) })
    }
}

fn addresses_in(answer: &Lookup) -> impl Iterator<Item = IpAddr> {
    answer.answers().iter().filter_map(|record| record.data.ip_addr())
}
