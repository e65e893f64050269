//! Host names, in the one spelling in which they are compared.
//!
//! Names come from the policy, and from a step's DNS questions, TLS handshakes and HTTP requests.
//! A step's bytes are hostile: a name that the allowlist reads one way and a resolver or a server
//! reads another way would bypass the filter. So a name with any unusual byte is refused.

use std::fmt;
use std::net::IpAddr;

use super::error::{Cause, EgressError};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A DNS name in lower-case ASCII with no trailing dot. No resolver could mistake it for an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(String);

/// What a step connects to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// A name that it looked up.
    Name(HostName),
    /// A literal address.
    Address(IpAddr),
}

/// A host and a port. It displays as `HOST:PORT`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

impl HostName {
    /// Reads a name as a person writes it, in Unicode or in ASCII.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        Self::from_unicode(text).map_err(|cause| EgressError::new(text, "a host name", cause))
    }

    /// Reads a name that a step sent. Only its case and a trailing dot are normalised, since the
    /// server would treat any other spelling as another name.
    pub fn from_wire(bytes: &[u8]) -> Option<Self> {
        Self::from_ascii(str::from_utf8(bytes).ok()?).ok()
    }

    /// Reads the labels of a DNS question, in which a label may hold any byte. A dot inside a
    /// label is refused, since the joined name would be another name.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let labels: Vec<&[u8]> = labels.into_iter().collect();
        if labels.iter().any(|label| label.contains(&b'.')) {
            return None;
        }
        Self::from_wire(&labels.join(&b'.'))
    }

    pub(super) fn from_unicode(text: &str) -> Result<Self, Cause> {
        if text.is_ascii() {
            return Self::from_ascii(text);
        }
        let ascii = idna::domain_to_ascii(text).map_err(|_| Cause::Character)?;
        Self::from_ascii(&ascii)
    }

    fn from_ascii(text: &str) -> Result<Self, Cause> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(Cause::Character);
        }
        let has_valid_length = |label: &str| (1..=MAX_LABEL_BYTES).contains(&label.len());
        if name.len() > MAX_NAME_BYTES || !name.split('.').all(has_valid_length) {
            return Err(Cause::Length);
        }
        // To the C library, "127.1" and "0x7f000001" are addresses.
        let last_label = name.rsplit('.').next().unwrap_or_default();
        if is_number(last_label) {
            return Err(Cause::Address);
        }
        Ok(Self(name))
    }

    /// The name's ASCII spelling.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is at any depth below `domain`. A name is not below itself.
    pub fn is_below(&self, domain: &Self) -> bool {
        self.0.strip_suffix(&domain.0).is_some_and(|front| front.ends_with('.'))
    }
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl Host {
    /// Reads a name or an address as a person writes it.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        match strip_ipv6_brackets(text).parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => HostName::parse(text).map(Self::Name),
        }
    }

    pub(crate) fn literal_address(&self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Name(_) => None,
        }
    }
}

impl Endpoint {
    /// `HOST:PORT` for a resolver. A trailing dot stops the resolver from appending its search
    /// domains to a name.
    pub fn for_lookup(&self, with_trailing_dot: bool) -> String {
        match &self.host {
            Host::Name(name) if with_trailing_dot => format!("{name}.:{}", self.port),
            _ => self.to_string(),
        }
    }
}

/// An IPv6 address or range without its brackets. Anything else keeps them, and so fails to parse.
pub(super) fn strip_ipv6_brackets(text: &str) -> &str {
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    match inner {
        Some(inner) if inner.contains(':') => inner,
        _ => text,
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}
