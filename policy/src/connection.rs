//! A repository that steps may work on, and how the runner reaches it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use crate::error::{PolicyError, Problem};
use crate::git_url::{GitUrl, GitUrlError, UrlSetting};
use crate::quote::excerpt;
use crate::source::{Source, Text, local_path, parse_name};
use crate::{Branch, Endpoint, Network, Proxy};

/// Most git hosts read only the token; those that read the name expect this one.
const DEFAULT_TOKEN_USERNAME: &str = "x-access-token";

/// A `[connections.NAME]` table, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of the connection's settings")]
pub(crate) struct ConnectionTable {
    pub(crate) team: Text,
    url: Text,
    base_branch: Option<Text>,
    token_file: Option<Text>,
    token_username: Option<Text>,
    ssh_key_file: Option<Text>,
    known_hosts_file: Option<Text>,
    ca_file: Option<Text>,
    author: Option<Text>,
}

/// A repository, with the team whose rights apply to steps on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The name that a request gives.
    pub name: String,
    /// The team's name.
    pub team: String,
    /// Where the repository is.
    pub url: GitUrl,
    /// Where a new branch starts; `None` is the remote's HEAD.
    pub base_branch: Option<Branch>,
    /// How the runner proves itself to the server.
    pub credentials: Credentials,
    /// The only authorities that may vouch for the server.
    pub ca_file: Option<PathBuf>,
    /// Its team's proxy, and the authorities that apply when it has no `ca_file` of its own.
    pub network: Network,
    /// The author and committer of every commit.
    pub author: Author,
}

/// Where a connection's credentials are. They are read on use, so they can be rotated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    /// The server asks for none.
    None,
    /// HTTP basic authentication.
    Token {
        /// The user name sent with the token.
        username: String,
        /// The file that holds the token.
        file: PathBuf,
    },
    /// An ssh key, offered only to a known host.
    Ssh {
        /// The private key, with no passphrase.
        key_file: PathBuf,
        /// The server's host keys, in OpenSSH's format.
        known_hosts_file: PathBuf,
    },
}

/// The identity on a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    /// The display name.
    pub name: String,
    /// The address, without angle brackets.
    pub email: String,
}

impl Default for Author {
    fn default() -> Self {
        Self { name: "Sandstep".into(), email: "sandstep@example.com".into() }
    }
}

impl Author {
    fn parse(text: &str) -> Result<Self, Problem> {
        // A line break or a second bracket would forge a header of the commit.
        let plain = |part: &str| {
            !part.is_empty() && !part.contains(|c: char| c.is_control() || c == '<' || c == '>')
        };
        text.strip_suffix('>')
            .and_then(|rest| rest.split_once('<'))
            .map(|(name, email)| (name.trim(), email.trim()))
            .filter(|(name, email)| plain(name) && plain(email))
            .map(|(name, email)| Self { name: name.into(), email: email.into() })
            .ok_or_else(|| Problem::Author(excerpt(text)))
    }
}

impl Connection {
    pub(crate) fn read(
        source: &Source,
        name: &str,
        table: &ConnectionTable,
    ) -> Result<Self, PolicyError> {
        let remote = source.parse(&table.url, |url| parse_url(url, source.base_dir))?;
        table.check_keys_fit(source, &remote)?;
        Ok(Self {
            name: name.to_owned(),
            team: source.parse(&table.team, parse_name)?,
            base_branch: source.parse_optional(&table.base_branch, Branch::parse)?,
            credentials: table.credentials(source, &remote)?,
            ca_file: table.ca_file.as_ref().map(|file| source.path(file)).transpose()?,
            author: source.parse_optional(&table.author, Author::parse)?.unwrap_or_default(),
            url: remote.url,
            network: Network::default(),
        })
    }

    /// The git server. `None` for a local path, and for a host that no resolver could be asked for.
    pub fn server(&self) -> Option<Endpoint> {
        self.url.server().cloned()
    }

    /// The proxy through which the server is reached, if any is.
    pub fn proxy(&self) -> Option<&Arc<Proxy>> {
        let proxy = self.network.proxy.as_ref().filter(|_| self.url.local_path().is_none())?;
        // What is not understood is not known to be exempt.
        let direct = self.server().and_then(|at| proxy.bypass_reason(&at.host, Some(at.port)));
        direct.is_none().then_some(proxy)
    }
}

impl ConnectionTable {
    /// A key that would be ignored is an error: its author expects a protection that is not there.
    fn check_keys_fit(&self, source: &Source, remote: &UrlSetting) -> Result<(), PolicyError> {
        let https = remote.url.is_https();
        let private = remote.url.may_carry_a_token();
        let ssh = remote.url.is_ssh();
        let (has_key, has_hosts) = (self.ssh_key_file.is_some(), self.known_hosts_file.is_some());
        let rules = [
            ("token_file", &self.token_file, private, "an https url (plain http only to loopback)"),
            ("token_username", &self.token_username, self.token_file.is_some(), "token_file"),
            ("ca_file", &self.ca_file, https, "an https url"),
            ("ssh_key_file", &self.ssh_key_file, ssh, "an ssh url"),
            ("ssh_key_file", &self.ssh_key_file, has_hosts, "known_hosts_file"),
            ("known_hosts_file", &self.known_hosts_file, has_key, "ssh_key_file"),
        ];
        for (key, value, fits, needs) in rules {
            if let Some(value) = value.as_ref().filter(|_| !fits) {
                return Err(source.error(value, Problem::Needs { key, needs }));
            }
        }
        // With no token beside it, the "user" of an https URL is usually the token itself.
        if remote.username.is_some() && self.token_file.is_none() {
            return Err(source.error(&self.url, GitUrlError::Credentials));
        }
        Ok(())
    }

    fn credentials(
        &self,
        source: &Source,
        remote: &UrlSetting,
    ) -> Result<Credentials, PolicyError> {
        if let Some(file) = &self.token_file {
            let username = source.parse_optional(&self.token_username, parse_username)?;
            let username = username.or_else(|| remote.username.clone());
            return Ok(Credentials::Token {
                username: username.unwrap_or_else(|| DEFAULT_TOKEN_USERNAME.into()),
                file: source.path(file)?,
            });
        }
        Ok(match (&self.ssh_key_file, &self.known_hosts_file) {
            (Some(key), Some(hosts)) => Credentials::Ssh {
                key_file: source.path(key)?,
                known_hosts_file: source.path(hosts)?,
            },
            _ => Credentials::None,
        })
    }
}

fn parse_url(text: &str, base_dir: &Path) -> Result<UrlSetting, Problem> {
    if UrlSetting::is_path(text) {
        return Ok(UrlSetting::from_path(local_path(text, base_dir)?)?);
    }
    Ok(UrlSetting::parse(text)?)
}

fn parse_username(text: &str) -> Result<String, Problem> {
    if text.is_empty() || text.contains(|c: char| c == ':' || c.is_control()) {
        return Err(Problem::Username);
    }
    Ok(text.to_owned())
}
