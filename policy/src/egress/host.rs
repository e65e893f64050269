//! Host names, in the one spelling in which they are compared.

use std::fmt;
use std::net::IpAddr;

use super::error::{Cause, EgressError};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A DNS name in lower-case ASCII with no trailing dot. No resolver could take it for an address.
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

impl HostName {
    /// Reads a name as a person writes it, in Unicode or in ASCII.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        Self::from_unicode(text).map_err(|cause| cause.of(text, "a host name"))
    }

    /// Reads a name that a step put on the wire. Nothing but case and a trailing dot is folded,
    /// since the server would fold nothing else.
    pub fn from_wire(bytes: &[u8]) -> Option<Self> {
        Self::from_ascii(str::from_utf8(bytes).ok()?).ok()
    }

    /// Reads the labels of a DNS question, in which a label may hold any byte, even a dot.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let plain = |label: &'a [u8]| (!label.contains(&b'.')).then_some(label);
        Self::from_wire(&labels.into_iter().map(plain).collect::<Option<Vec<_>>>()?.join(&b'.'))
    }

    pub(super) fn from_unicode(text: &str) -> Result<Self, Cause> {
        if text.is_ascii() {
            return Self::from_ascii(text);
        }
        Self::from_ascii(&idna::domain_to_ascii(text).map_err(|_| Cause::Character)?)
    }

    fn from_ascii(text: &str) -> Result<Self, Cause> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Err(Cause::Character);
        }
        let fits = |label: &str| (1..=MAX_LABEL_BYTES).contains(&label.len());
        if name.len() > MAX_NAME_BYTES || !name.split('.').all(fits) {
            return Err(Cause::Length);
        }
        // To the C library, "127.1" and "0x7f000001" are addresses.
        if name.rsplit('.').next().is_some_and(is_number) {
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
        match unbracket(text).parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => HostName::parse(text).map(Self::Name),
        }
    }
}

/// An IPv6 address or range without its brackets. Anything else keeps them, and so fails to parse.
pub(super) fn unbracket(text: &str) -> &str {
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    inner.filter(|inner| inner.contains(':')).unwrap_or(text)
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
