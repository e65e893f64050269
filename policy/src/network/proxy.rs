//! The runner's upstream proxy, and which hosts are reached through it.
//!
//! Git and the relay both ask [`Proxy::bypass_reason`]. A step chooses the hosts that the relay
//! asks about, so a host that would mean the proxy's own machine is never sent to the proxy.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::Serialize;
use url::Url;

use super::bypass::Bypass;
use super::error::ProxyError;
use crate::egress::{Endpoint, Host};

/// The names that `/etc/hosts` commonly gives the loopback address, besides `localhost`.
const LOOPBACK_NAMES: [&str; 7] = [
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "ip6-localhost",
    "ip6-loopback",
];

/// An HTTP proxy that accepts `CONNECT`. It displays as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    address: Endpoint,
    /// Whether its name was written with a trailing dot, which [`Host`] does not keep.
    has_trailing_dot: bool,
    pub(super) no_proxy: Vec<Bypass>,
    pub(super) auth_file: Option<PathBuf>,
}

/// A proxy's settings, for display. They hold no credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxySettings {
    /// `HOST:PORT`.
    pub address: String,
    /// The hosts that are reached directly.
    pub no_proxy: Vec<String>,
    /// The file that holds `USER:PASSWORD`.
    pub auth_file: Option<PathBuf>,
}

/// Why a host is reached directly, and not through the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BypassReason {
    /// The host is loopback or link-local. To the proxy, it would mean the proxy's machine or link.
    Local,
    /// This entry of `no_proxy` matches the host.
    Listed(String),
}

impl Proxy {
    /// Reads `http://HOST:PORT`. The scheme and the port may be left out.
    pub(super) fn parse(text: &str) -> Result<Self, ProxyError> {
        if text.contains('@') {
            return Err(ProxyError::Credentials);
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(ProxyError::Scheme);
        }
        let url = Url::parse(&format!("http://{rest}")).map_err(|_| ProxyError::Form)?;
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(ProxyError::Form);
        }
        let host = url.host_str().ok_or(ProxyError::Form)?;
        let host = Host::parse(host).map_err(|_| ProxyError::Form)?;
        let port = match url.port_or_known_default() {
            None | Some(0) => return Err(ProxyError::Form),
            Some(port) => port,
        };
        Ok(Self {
            address: Endpoint { host, port },
            has_trailing_dot: url.domain().is_some_and(|name| name.ends_with('.')),
            no_proxy: Vec::new(),
            auth_file: None,
        })
    }

    /// Where the proxy listens.
    pub fn address(&self) -> &Endpoint {
        &self.address
    }

    /// `HOST:PORT` for a resolver, with the trailing dot if the name was written with one.
    pub fn for_lookup(&self) -> String {
        self.address.for_lookup(self.has_trailing_dot)
    }

    /// The file that holds `USER:PASSWORD`. It is read on use, so it can be rotated.
    pub fn auth_file(&self) -> Option<&Path> {
        self.auth_file.as_deref()
    }

    /// Why a host is reached directly, or `None` if it goes through the proxy. With no `port`, the
    /// reason must hold for every port.
    pub fn bypass_reason(&self, host: &Host, port: Option<u16>) -> Option<BypassReason> {
        if is_loopback_or_link_local(host) {
            return Some(BypassReason::Local);
        }
        let entry = self.no_proxy.iter().find(|entry| entry.matches(host, port))?;
        Some(BypassReason::Listed(entry.to_string()))
    }

    /// The settings, with `no_proxy` in its parsed form.
    pub fn settings(&self) -> ProxySettings {
        ProxySettings {
            address: self.to_string(),
            no_proxy: self.no_proxy.iter().map(ToString::to_string).collect(),
            auth_file: self.auth_file.clone(),
        }
    }
}

/// This includes 0.0.0.0/8 and `::`, since Linux connects the unspecified address to loopback.
fn is_loopback_or_link_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => {
            let name = name.as_str();
            name == "localhost" || name.ends_with(".localhost") || LOOPBACK_NAMES.contains(&name)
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

impl fmt::Display for BypassReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("a loopback or link-local host never goes to the proxy"),
            Self::Listed(entry) => write!(f, "no_proxy has {entry:?}"),
        }
    }
}
