//! A connection: a repository that steps may work on, and how the runner reaches it.
//!
//! A caller can only name a connection. Its URL and credentials come from the operator's policy, and
//! the `checkout` crate uses them. A token is allowed only with a URL over which it is safe to send.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use url::Url;

use crate::branch::Branch;
use crate::egress::{EgressEntry, Endpoint, Host};
use crate::error::{PolicyError, Problem};
use crate::forge::{Forge, ForgeKeys, ForgeLogin, GitHubAppTable};
use crate::git_url::{GitTransport, GitUrl, GitUrlError, UrlSetting, is_private_channel};
use crate::network::{Network, Proxy};
use crate::push_rules::{PathRefusal, PushRefusal, PushRules, RuleOwner};
use crate::quote::excerpt;
use crate::source::{Source, Text, local_path, parse_name};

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
    #[serde(default)]
    protected_paths: Vec<Text>,
    push_branches: Option<Vec<Text>>,
    signing_key_file: Option<Text>,
    isolate_history: Option<bool>,
    #[serde(default)]
    lfs_hosts: Vec<Text>,
    forge: Option<Text>,
    api_url: Option<Text>,
    repository: Option<Text>,
    api_token_file: Option<Text>,
    github_app: Option<GitHubAppTable>,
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
    /// Where a new branch starts. `None` means the remote's HEAD.
    pub base_branch: Option<Branch>,
    /// How the runner authenticates to the server.
    pub credentials: Credentials,
    /// If set, the only certificate authorities that are trusted for the server.
    pub ca_file: Option<PathBuf>,
    /// The proxy, and the team's authorities, which apply if the connection has no `ca_file`.
    pub network: Network,
    /// The author and committer of every commit.
    pub author: Author,
    /// What a push must pass, besides the rules of the team.
    pub push_rules: PushRules,
    /// The SSH key that signs each commit and its provenance.
    pub signing_key_file: Option<PathBuf>,
    /// Whether a step's `.git` holds only what its own refs reach.
    pub isolate_history: bool,
    /// The other hosts to which the git server may send the runner for Git LFS content.
    pub lfs_hosts: Vec<EgressEntry>,
    /// Where pull requests are opened.
    pub forge: Option<Forge>,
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
    /// HTTP basic authentication, with a token of the GitHub App in [`Connection::forge`].
    GitHubApp,
    /// An ssh key, offered only to a known host.
    Ssh {
        /// The private key, with no passphrase.
        key_file: PathBuf,
        /// The server's host keys, in OpenSSH's format.
        known_hosts_file: PathBuf,
    },
}

/// Why the runner does not go where a server has sent it for Git LFS content.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LfsUrlRefusal {
    /// The address is neither the git server's own nor an encrypted one.
    #[error("the server keeps LFS content at {0:?}, which is not an https address")]
    NotHttps(String),
    /// The host is not among the connection's `lfs_hosts`.
    #[error("the server keeps LFS content at {0}; add {0:?} to the connection's lfs_hosts")]
    NotListed(String),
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
    /// Reads `Name <name@example.com>`.
    fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = || Problem::Author(excerpt(text));
        let without_bracket = text.strip_suffix('>').ok_or_else(invalid)?;
        let (name, email) = without_bracket.split_once('<').ok_or_else(invalid)?;
        let author = Self { name: name.trim().to_owned(), email: email.trim().to_owned() };
        if !is_safe_in_commit_header(&author.name) || !is_safe_in_commit_header(&author.email) {
            return Err(invalid());
        }
        Ok(author)
    }
}

/// A line break or another angle bracket would let the text forge a header of the commit.
fn is_safe_in_commit_header(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '<' || c == '>')
}

impl Connection {
    pub(crate) fn read(
        source: &Source,
        name: &str,
        table: &ConnectionTable,
    ) -> Result<Self, PolicyError> {
        let url_setting = source.parse(&table.url, |url| parse_url(url, source.base_dir))?;
        table.refuse_ineffective_keys(source, &url_setting)?;
        let forge = table.forge_keys().read(source, &url_setting.url)?;
        let push_branches = table.push_branches.as_deref();
        Ok(Self {
            name: name.to_owned(),
            team: source.parse(&table.team, parse_name)?,
            base_branch: source.parse_optional(&table.base_branch, Branch::parse)?,
            credentials: table.credentials(source, &url_setting, forge.as_ref())?,
            ca_file: source.optional_path(&table.ca_file)?,
            author: source.parse_optional(&table.author, Author::parse)?.unwrap_or_default(),
            push_rules: PushRules::read(source, &table.protected_paths, push_branches)?,
            isolate_history: table.isolate_history.unwrap_or(false),
            lfs_hosts: source.parse_each(&table.lfs_hosts, EgressEntry::parse)?,
            signing_key_file: source.optional_path(&table.signing_key_file)?,
            forge,
            url: url_setting.url,
            // `Policy::read` fills this in, once it has found the connection's team.
            network: Network::default(),
        })
    }

    /// The git server. `None` for a local path, and for a host that is not a valid name or address.
    pub fn server(&self) -> Option<Endpoint> {
        self.url.server().cloned()
    }

    /// The proxy through which the server is reached, if any is.
    pub fn proxy(&self) -> Option<&Arc<Proxy>> {
        if self.url.local_path().is_some() {
            return None;
        }
        match self.url.server() {
            Some(server) => self.proxy_to(server),
            // A host that could not be parsed cannot match `no_proxy`, so it goes through the proxy.
            None => self.network.proxy.as_ref(),
        }
    }

    /// The proxy through which `server`, the git server or the forge, is reached, if any is.
    pub fn proxy_to(&self, server: &Endpoint) -> Option<&Arc<Proxy>> {
        let proxy = self.network.proxy.as_ref()?;
        proxy.bypass_reason(&server.host, Some(server.port)).is_none().then_some(proxy)
    }

    /// Decides whether the runner may follow the git server to `url` for Git LFS content, and gives
    /// the host and port to dial.
    pub fn admit_lfs_url(&self, url: &Url) -> Result<Endpoint, LfsUrlRefusal> {
        let origin = || excerpt(&url.origin().ascii_serialization());
        let host = url.host_str().and_then(|host| Host::parse(host).ok());
        let (Some(host), Some(port)) = (host, url.port_or_known_default()) else {
            return Err(LfsUrlRefusal::NotHttps(origin()));
        };
        if matches!(self.url.transport(), GitTransport::Http(own) if own.origin() == url.origin()) {
            return Ok(Endpoint { host, port });
        }
        if !is_private_channel(url) {
            return Err(LfsUrlRefusal::NotHttps(origin()));
        }
        // A server that is reached by ssh offers LFS on a port of its own choice.
        let is_ssh_server = self.url.is_ssh() && self.server().is_some_and(|own| own.host == host);
        let lists_it = |entry: &EgressEntry| entry.matches_host(&host) && entry.matches_port(port);
        let is_allowed = is_ssh_server || self.lfs_hosts.iter().any(lists_it);
        let endpoint = Endpoint { host, port };
        if !is_allowed {
            return Err(LfsUrlRefusal::NotListed(endpoint.to_string()));
        }
        Ok(endpoint)
    }

    /// Decides whether the connection's own rules allow a push to a branch.
    pub fn admit_push(&self, branch: &Branch) -> Result<(), PushRefusal> {
        self.push_rules.admit_push(branch, || RuleOwner::Connection(self.name.clone()))
    }

    /// Decides whether the connection's own rules let a commit add, change or delete a path.
    pub fn admit_path(&self, path: &[u8]) -> Result<(), PathRefusal> {
        self.push_rules.admit_path(path, || RuleOwner::Connection(self.name.clone()))
    }
}

impl ConnectionTable {
    fn forge_keys(&self) -> ForgeKeys<'_> {
        ForgeKeys {
            forge: &self.forge,
            api_url: &self.api_url,
            repository: &self.repository,
            api_token_file: &self.api_token_file,
            token_file: &self.token_file,
            github_app: &self.github_app,
        }
    }

    /// Refuses a key that would be ignored, since its author expects a protection that is not there.
    fn refuse_ineffective_keys(
        &self,
        source: &Source,
        url_setting: &UrlSetting,
    ) -> Result<(), PolicyError> {
        // Fails if this key is written.
        let refuse = |key, value: &Option<Text>, needs| match value {
            Some(value) => Err(source.error(value, Problem::Needs { key, needs })),
            None => Ok(()),
        };
        if !url_setting.url.may_carry_a_token() {
            refuse("token_file", &self.token_file, "an https url (plain http only to loopback)")?;
        }
        if self.token_file.is_none() {
            refuse("token_username", &self.token_username, "token_file")?;
        }
        if !url_setting.url.is_https() && self.forge.is_none() {
            refuse("ca_file", &self.ca_file, "an https url")?;
        }
        if !url_setting.url.is_ssh() {
            refuse("ssh_key_file", &self.ssh_key_file, "an ssh url")?;
        }
        if self.known_hosts_file.is_none() {
            refuse("ssh_key_file", &self.ssh_key_file, "known_hosts_file")?;
        }
        if self.ssh_key_file.is_none() {
            refuse("known_hosts_file", &self.known_hosts_file, "ssh_key_file")?;
        }
        // With no token beside it, the "user" of an https URL is usually the token itself.
        if url_setting.username.is_some() && self.token_file.is_none() {
            return Err(source.error(&self.url, GitUrlError::Credentials));
        }
        Ok(())
    }

    fn credentials(
        &self,
        source: &Source,
        url_setting: &UrlSetting,
        forge: Option<&Forge>,
    ) -> Result<Credentials, PolicyError> {
        let has_app = forge.is_some_and(|forge| matches!(forge.login, ForgeLogin::GitHubApp(_)));
        if has_app && url_setting.url.may_carry_a_token() {
            return Ok(Credentials::GitHubApp);
        }
        if let Some(file) = &self.token_file {
            let username = source.parse_optional(&self.token_username, parse_username)?;
            let username = username.or_else(|| url_setting.username.clone());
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
