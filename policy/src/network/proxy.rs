//! The upstream proxy, and which hosts are reached through it.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::Serialize;
use url::Url;

use super::bypass::Bypass;
use crate::Host;

/// What `/etc/hosts` commonly gives the loopback address, besides `localhost`.
const LOOPBACK_NAMES: [&str; 7] = [
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "ip6-localhost",
    "ip6-loopback",
];

/// An HTTP proxy that takes `CONNECT`. It displays as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    address: Endpoint,
    /// Whether its name was written with a trailing dot.
    rooted: bool,
    pub(super) no_proxy: Vec<Bypass>,
    pub(super) auth_file: Option<PathBuf>,
}

/// A host and a port. It displays as `HOST:PORT`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// The host.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

/// A proxy's settings, for display. They hold no credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxySettings {
    /// `HOST:PORT`.
    pub address: String,
    /// The hosts that are dialled directly.
    pub no_proxy: Vec<String>,
    /// The file that holds `USER:PASSWORD`.
    pub auth_file: Option<PathBuf>,
}

/// Why a host is not reached through the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Direct {
    /// To the proxy, it would mean the proxy's own machine or link.
    Local,
    /// This entry of `no_proxy` covers it.
    Listed(String),
}

/// Why `proxy` or `no_proxy` is refused. No message repeats the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyError {
    /// It holds a user name or a password.
    #[error("proxy holds credentials; remove them, and put USER:PASSWORD in a proxy_auth_file")]
    Credentials,
    /// It asks for TLS to the proxy, or for SOCKS.
    #[error(
        "proxy must be an http:// address, also for https sites; TLS to it and SOCKS are not supported"
    )]
    Scheme,
    /// It is not a host and a port.
    #[error("proxy must be written \"http://HOST:PORT\", with no path; a PAC file is not read")]
    Form,
    /// A bad word of `no_proxy`.
    #[error(
        "{0:?} cannot be in no_proxy; write a domain, an address or a range, with a port if you \
         like, as in \".example.com, 10.0.0.0/8, git.example.com:22\""
    )]
    Bypass(String),
}

impl Proxy {
    pub(super) fn parse(text: &str) -> Result<Self, ProxyError> {
        if text.contains('@') {
            return Err(ProxyError::Credentials);
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(ProxyError::Scheme);
        }
        let bare = |url: &Url| url.path() == "/" && url.query().or(url.fragment()).is_none();
        let url = Url::parse(&format!("http://{rest}")).ok().filter(bare);
        let rooted = url.as_ref().and_then(Url::domain).is_some_and(|name| name.ends_with('.'));
        let address = url.and_then(|url| {
            let port = url.port_or_known_default().filter(|port| *port != 0)?;
            Some(Endpoint { host: Host::parse(url.host_str()?).ok()?, port })
        });
        Ok(Self {
            address: address.ok_or(ProxyError::Form)?,
            rooted,
            no_proxy: Vec::new(),
            auth_file: None,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    /// `HOST:PORT` for a resolver.
    pub fn for_lookup(&self) -> String {
        self.address.for_lookup(self.rooted)
    }

    /// The file that holds `USER:PASSWORD`. It is read on use, so it can be rotated.
    pub fn auth_file(&self) -> Option<&Path> {
        self.auth_file.as_deref()
    }

    /// Why a host is dialled directly, if it is. With no `port`, that must hold for every port.
    pub fn direct(&self, host: &Host, port: Option<u16>) -> Option<Direct> {
        if is_local(host) {
            return Some(Direct::Local);
        }
        let listed = self.no_proxy.iter().find(|rule| rule.covers(host, port));
        listed.map(|rule| Direct::Listed(rule.to_string()))
    }

    /// The settings, with `no_proxy` as it was understood.
    pub fn settings(&self) -> ProxySettings {
        ProxySettings {
            address: self.to_string(),
            no_proxy: self.no_proxy.iter().map(ToString::to_string).collect(),
            auth_file: self.auth_file.clone(),
        }
    }
}

impl Endpoint {
    /// `HOST:PORT` for a resolver. A `rooted` name ends in a dot, which keeps search domains off it.
    pub fn for_lookup(&self, rooted: bool) -> String {
        match &self.host {
            Host::Name(name) if rooted => format!("{name}.:{}", self.port),
            _ => self.to_string(),
        }
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => {
            let name = name.as_str();
            name.rsplit('.').next() == Some("localhost") || LOOPBACK_NAMES.contains(&name)
        }
        Host::Address(address) => match address.to_canonical() {
            IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
            IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified(),
        },
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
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

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("a loopback or link-local host never goes to the proxy"),
            Self::Listed(entry) => write!(f, "no_proxy has {entry:?}"),
        }
    }
}
