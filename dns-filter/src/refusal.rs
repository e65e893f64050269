//! Why a lookup or a connection was refused. `record.rs` counts these, and `docs/egress.md` explains
//! each code and its remedy.

use sandstep_policy::{EgressPermit, EgressReason, EgressRefusal};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    /// The step chose it, and it is shown in summaries and on terminals, so it must be printable
    /// ASCII.
    pub host: String,
    /// `None` for a lookup.
    pub port: Option<u16>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The team's rules do not allow it.
    Policy(EgressReason),
    /// A DNS query asked for something that is not a host name.
    InvalidName,
    /// A ClientHello is malformed or too large.
    BadTls,
    /// An HTTP request is malformed, too large or ambiguous.
    BadHttp,
    /// The protocol could reach another site without the relay seeing its name.
    UncheckedProtocol,
    /// The upstream DNS server gave no addresses.
    LookupFailed,
    /// No allowed address of the host accepted the connection.
    Unreachable,
    /// The proxy gave no tunnel. This holds the code of a [`sandstep_proxy_and_ca::TunnelError`].
    Proxy(&'static str),
    /// The interceptor refused a connection or a request, with this code.
    Intercepted(&'static str),
    /// A reload of the policy has taken the host away, or a credential or a request rule for it.
    Revoked,
    /// The audit log did not take the host.
    NotRecorded,
    TooManyNames,
    TooManyConnections,
    TooManyDestinations,
}

impl Refusal {
    /// The refusal of a DNS query for `name`.
    pub fn lookup(name: &str, reason: Reason) -> Self {
        Self { host: name.to_owned(), port: None, reason }
    }

    /// The refusal of a connection whose host and port the policy had allowed.
    pub fn connection(permit: &EgressPermit, reason: Reason) -> Self {
        Self { host: permit.host().to_string(), port: Some(permit.port()), reason }
    }
}

impl From<EgressRefusal> for Refusal {
    fn from(refusal: EgressRefusal) -> Self {
        let reason = Reason::Policy(refusal.reason);
        Self { host: refusal.host.to_string(), port: refusal.port, reason }
    }
}

impl Reason {
    /// The stable code in a step's answer.
    pub fn code(self) -> &'static str {
        match self {
            Self::Policy(reason) => reason.code(),
            Self::InvalidName => "invalid_name",
            Self::BadTls => "bad_tls",
            Self::BadHttp => "bad_http",
            Self::UncheckedProtocol => "unchecked_protocol",
            Self::LookupFailed => "lookup_failed",
            Self::Unreachable => "unreachable",
            Self::Proxy(code) | Self::Intercepted(code) => code,
            Self::Revoked => "revoked",
            Self::NotRecorded => "not_recorded",
            Self::TooManyNames => "too_many_names",
            Self::TooManyConnections => "too_many_connections",
            Self::TooManyDestinations => "too_many_destinations",
        }
    }
}
