//! Why a step did not get through.

use sandstep_policy::{EgressPermit, EgressReason, EgressRefusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Policy(EgressReason),
    InvalidName,
    BadTls,
    BadHttp,
    UncheckedProtocol,
    LookupFailed,
    Unreachable,
    /// The code of a [`sandstep_proxy_and_ca::TunnelError`].
    Proxy(&'static str),
    TooManyNames,
    TooManyConnections,
    TooManyDestinations,
}

impl Reason {
    pub fn code(self) -> &'static str {
        match self {
            Self::Policy(reason) => reason.code(),
            Self::InvalidName => "invalid_name",
            Self::BadTls => "bad_tls",
            Self::BadHttp => "bad_http",
            Self::UncheckedProtocol => "unchecked_protocol",
            Self::LookupFailed => "lookup_failed",
            Self::Unreachable => "unreachable",
            Self::Proxy(code) => code,
            Self::TooManyNames => "too_many_names",
            Self::TooManyConnections => "too_many_connections",
            Self::TooManyDestinations => "too_many_destinations",
        }
    }

    pub fn of_lookup(self, name: impl ToString) -> Refusal {
        Refusal { host: name.to_string(), port: None, reason: self }
    }

    pub fn of(self, permit: &EgressPermit) -> Refusal {
        Refusal { host: permit.host().to_string(), port: Some(permit.port()), reason: self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    /// Printable ASCII, since it ends up in summaries and on terminals.
    pub host: String,
    pub port: Option<u16>,
    pub reason: Reason,
}

impl From<EgressRefusal> for Refusal {
    fn from(EgressRefusal { host, port, reason }: EgressRefusal) -> Self {
        Self { host: host.to_string(), port, reason: Reason::Policy(reason) }
    }
}
