//! The reasons for which a tunnel is not opened. A step and its caller may both be shown them.

use std::io;

/// Why there is no tunnel. No message holds a credential, or any text of the proxy's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TunnelError {
    /// `proxy_auth_file` is unusable.
    #[error("cannot use proxy_auth_file: {0}")]
    Login(String),
    /// The proxy has no address, refuses the connection, or stays silent.
    #[error("the proxy cannot be reached ({0}); check network.proxy")]
    Unreachable(String),
    /// The proxy wants a login, or refused the one that was sent.
    #[error("the proxy wants a login that it accepts (status {0}); check proxy_auth_file")]
    Unauthorised(u16),
    /// The proxy's own rules forbid the host or the port.
    #[error("the proxy forbids that host or port (status {0}); have it allowed, or use no_proxy")]
    Denied(u16),
    /// The proxy could not resolve or reach the host.
    #[error("the proxy could not reach the host (status {0}); check the name, or try again")]
    Failed(u16),
    /// What answered is not an HTTP proxy.
    #[error("the proxy's reply is not HTTP, or is over 16 KiB; check network.proxy")]
    BadReply,
}

impl TunnelError {
    /// The stable code in a step's `egress.refused`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Login(_) => "proxy_auth_file_unusable",
            Self::Unreachable(_) => "proxy_unreachable",
            Self::Unauthorised(_) => "proxy_login_refused",
            Self::Denied(_) => "proxy_denied",
            Self::Failed(_) => "proxy_could_not_connect",
            Self::BadReply => "proxy_bad_reply",
        }
    }

    /// Whether the same request could succeed later with nothing changed on our side.
    pub fn retryable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Failed(_))
    }
}

impl From<io::Error> for TunnelError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}
