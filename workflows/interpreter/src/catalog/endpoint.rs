//! A server that the interpreter calls, directly or through the runner, and `[mcp.ID]`.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url, redirect};
use sandstep_workflow::spec::Whole;
use serde::{Deserialize, Serialize};

use super::transfer::Transfer;

const TIMEOUT_MS: u32 = 120_000;
const RETRIES: u32 = 2;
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

/// The name of one of a team's credentials in the runner's policy.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct CredentialName(pub String);

impl TryFrom<String> for CredentialName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let name = name.trim();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("give the name of one of the team's credentials, in letters, digits and _");
        }
        Ok(Self(name.to_owned()))
    }
}

/// The keys that say how an endpoint is authenticated.
pub(super) struct KeySettings {
    pub api_key_env: Option<KeyVariable>,
    pub credential: Option<CredentialName>,
    pub allow_http: Option<bool>,
}

impl KeySettings {
    fn check(&self, address: &Address) -> Result<(), &'static str> {
        let is_plain = address.0.scheme() == "http";
        let is_exposed = is_plain && !address.is_loopback() && self.allow_http != Some(true);
        match (&self.api_key_env, &self.credential) {
            (Some(_), Some(_)) => Err("give `credential` or `api_key_env`, and not both"),
            (Some(_), None) if is_exposed => {
                Err("the key would travel unencrypted; use https, or set `allow_http`")
            }
            (None, Some(_)) if is_plain || address.0.domain().is_none() => {
                Err("`credential` needs an https URL with a host name")
            }
            _ => Ok(()),
        }
    }
}

pub struct Endpoint {
    address: Address,
    pub key: Option<KeyVariable>,
    /// With this, the runner makes the call and adds the key.
    pub credential: Option<CredentialName>,
    pub timeout: Duration,
    pub transfer: Transfer,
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
        keys: KeySettings,
        timeout_ms: Option<u32>,
    ) -> Result<Self, String> {
        keys.check(&address)?;
        let timeout = match timeout_ms.unwrap_or(TIMEOUT_MS) {
            millis @ 1000..=3_600_000 => Duration::from_millis(millis.into()),
            _ => return Err("`timeout_ms` is from 1000 to 3600000".into()),
        };
        let KeySettings { api_key_env: key, credential, .. } = keys;
        Ok(Self {
            address,
            key,
            credential,
            timeout,
            transfer: Transfer::default(),
            client: OnceLock::new(),
        })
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

    /// The client for direct calls.
    pub fn client(&self) -> reqwest::Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let builder = self.transfer.configure(client_builder(), self.url());
        let client =
            if self.address.is_loopback() { builder.no_proxy() } else { builder }.build()?;
        Ok(self.client.get_or_init(|| client))
    }
}

/// The client follows no redirect, so neither a key nor a message goes to a host that is not listed.
pub fn client_builder() -> ClientBuilder {
    Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("sandstep/", env!("CARGO_PKG_VERSION")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a url")]
struct Table {
    url: Address,
    api_key_env: Option<KeyVariable>,
    credential: Option<CredentialName>,
    allow_http: Option<bool>,
    timeout_ms: Option<u32>,
    retries: Option<u32>,
}

/// An MCP server.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Table")]
pub struct Server {
    pub endpoint: Endpoint,
    pub retries: u32,
}

impl TryFrom<Table> for Server {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let Table { url, api_key_env, credential, allow_http, timeout_ms, retries } = table;
        let keys = KeySettings { api_key_env, credential, allow_http };
        Ok(Self {
            endpoint: Endpoint::new(url, keys, timeout_ms)?,
            retries: read_retries(retries)?,
        })
    }
}

/// The `retries` of a model or an MCP server.
pub(super) fn read_retries(given: Option<u32>) -> Result<u32, String> {
    let retries = Whole::<0, 10>::deserialize(serde_json::Value::from(given.unwrap_or(RETRIES)));
    retries.map(|retries| retries.get()).map_err(|error| format!("`retries`: {error}"))
}
