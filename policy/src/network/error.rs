//! What can be wrong with `proxy` or `no_proxy`. No message repeats a URL, since it may hold a
//! password.

/// Why `proxy` or `no_proxy` is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyError {
    /// `proxy` holds a user name or a password.
    #[error("proxy holds credentials; remove them, and put USER:PASSWORD in a proxy_auth_file")]
    Credentials,
    /// `proxy` asks for TLS to the proxy, or for SOCKS.
    #[error(
        "proxy must be an http:// address, also for https sites; TLS to it and SOCKS are not supported"
    )]
    Scheme,
    /// `proxy` is not a host and a port.
    #[error("proxy must be written \"http://HOST:PORT\", with no path; a PAC file is not read")]
    Form,
    /// An entry of `no_proxy` is not valid.
    #[error(
        "{0:?} cannot be in no_proxy; write a domain, an address or a range, with a port if you \
         like, as in \".example.com, 10.0.0.0/8, git.example.com:22\""
    )]
    Bypass(String),
}
