//! A server that the interpreter calls itself, and `[mcp.ID]`.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use serde::{Deserialize, Serialize};

const TIMEOUT_MS: u32 = 120_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An `http` or `https` URL. No message quotes it, since its path or query may be a credential.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address(Url);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).map_err(|error| format!("this is not a URL: {error}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("the URL must start with http:// or https://".into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL may hold no user or password; use `api_key_env`".into());
        }
        Ok(Self(url))
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.0.into()
    }
}

impl Address {
    pub fn under(mut self, segments: [&str; 2]) -> Self {
        if let Ok(mut path) = self.0.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        self
    }

    pub fn has_query(&self) -> bool {
        self.0.query().is_some() || self.0.fragment().is_some()
    }

    fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The name of a variable. Only capitals pass, so that a key pasted in its place is caught here,
/// and not printed later as a variable that is not set.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct KeyVariable(pub String);

impl TryFrom<String> for KeyVariable {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let fits = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(fits) {
            Ok(Self(name))
        } else {
            Err("give the name of a variable that holds the key, in A-Z, 0-9 and _")
        }
    }
}

pub struct Endpoint {
    address: Address,
    pub key: Option<KeyVariable>,
    pub timeout: Duration,
    client: OnceLock<Client>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.host())
    }
}

impl Endpoint {
    pub(super) fn new(
        address: Address,
        key: Option<KeyVariable>,
        allow_http: Option<bool>,
        timeout_ms: Option<u32>,
    ) -> Result<Self, String> {
        let is_exposed = address.0.scheme() == "http" && !address.is_loopback();
        if key.is_some() && is_exposed && allow_http != Some(true) {
            return Err("the key would travel unencrypted; use https, or set `allow_http`".into());
        }
        let timeout = match timeout_ms.unwrap_or(TIMEOUT_MS) {
            millis @ 1000..=3_600_000 => Duration::from_millis(millis.into()),
            _ => return Err("`timeout_ms` is from 1000 to 3600000".into()),
        };
        Ok(Self { address, key, timeout, client: OnceLock::new() })
    }

    pub fn url(&self) -> &Url {
        &self.address.0
    }

    /// `HOST:PORT`, which is all of the URL that may be shown.
    pub fn host(&self) -> String {
        let host = self.url().host_str();
        let port = self.url().port_or_known_default();
        format!("{}:{}", host.unwrap_or_default(), port.unwrap_or_default())
    }

    /// It follows no redirect, so neither a key nor a message goes to a host that is not listed.
    pub fn client(&self) -> reqwest::Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let builder = Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("sandstep/", env!("CARGO_PKG_VERSION")));
        let client =
            if self.address.is_loopback() { builder.no_proxy() } else { builder }.build()?;
        Ok(self.client.get_or_init(|| client))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a url")]
struct Table {
    url: Address,
    api_key_env: Option<KeyVariable>,
    allow_http: Option<bool>,
    timeout_ms: Option<u32>,
}

/// An MCP server.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Table")]
pub struct Server(pub Endpoint);

impl TryFrom<Table> for Server {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        Endpoint::new(table.url, table.api_key_env, table.allow_http, table.timeout_ms).map(Self)
    }
}
