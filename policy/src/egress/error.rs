//! What can be wrong with the text of a host, an entry, a range or a mode.
//!
//! These are errors of syntax. A connection that the policy refuses is an `EgressRefusal`.

use crate::quote::excerpt;

/// Why a text is not what an egress setting needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}: {cause}")]
pub struct EgressError {
    text: String,
    expected: &'static str,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("it is a URL; write only the host and, if you like, a port, as in {0:?}")]
    Url(String),
    #[error("to allow every public host write `egress = []`; for a domain, \"*.example.com\"")]
    BareStar,
    #[error("a wildcard is written \"*.example.com\", and has no other form")]
    Wildcard,
    #[error("give each host a string of its own, as in [\"a.example.com\", \"b.example.com\"]")]
    SeveralHosts,
    #[error("a port is one number from 1 to 65535; leave it out to allow every port")]
    Port,
    #[error("a name holds letters, digits, \"-\" and \"_\", in parts joined by dots")]
    Character,
    #[error("a name has up to 253 characters, in parts of 1 to 63")]
    Length,
    #[error("write an address as in \"192.0.2.1\" or \"2001:db8::1\", a range as \"10.0.0.0/8\"")]
    Address,
    #[error("it has bits set beyond its prefix; write {0:?}, or the address alone")]
    HostBits(String),
    #[error("it is an IPv4 address inside an IPv6 one; write it as IPv4")]
    EmbeddedIpv4,
    #[error("write \"enforce\", \"audit\" or \"off\"")]
    Mode,
}

impl EgressError {
    /// `expected` completes the sentence "TEXT is not …".
    pub(super) fn new(text: &str, expected: &'static str, cause: Cause) -> Self {
        // A pasted URL may hold a password before its "@".
        let without_login = match text.rsplit_once('@') {
            Some((_login, rest)) => format!("…@{rest}"),
            None => text.to_owned(),
        };
        Self { text: excerpt(&without_login), expected, cause }
    }
}
