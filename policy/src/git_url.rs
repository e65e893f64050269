//! Where a connection's repository is: a URL, an scp-like address (`USER@HOST:PATH`) or a local path.
//!
//! The text is parsed here, once, when the policy is read. The policy's checks, the choice of a proxy
//! and the checkout crate all use the result, so the host that was checked is the host that is
//! dialled. The operator wrote the text, but may have pasted a password into it, so no error
//! repeats it.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::egress::{Endpoint, Host};
use crate::quote::excerpt;

const SSH_PORT: u16 = 22;
const GIT_DAEMON_PORT: u16 = 9418;

/// Why a connection's `url` is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GitUrlError {
    /// It holds a password, or a user name that may be a token.
    #[error("the url holds credentials; remove them, and put the token in a token_file")]
    Credentials,
    /// Its scheme is not one that the runner speaks.
    #[error("the url's scheme {0:?} is not one of https, http, ssh, git and file")]
    Scheme(String),
    /// It holds a character that URL parsers disagree about.
    #[error("the url contains {0:?}")]
    Character(char),
    /// It does not parse.
    #[error("the url is not valid: {0}")]
    Syntax(#[from] url::ParseError),
    /// It lacks a usable host or path.
    #[error("the url must be SCHEME://HOST/PATH, USER@HOST:PATH or a local path")]
    Form,
}

/// A repository's address. It holds no credentials, so it may be shown and logged.
#[derive(Clone, PartialEq, Eq)]
pub struct GitUrl {
    text: String,
    transport: GitTransport,
    server: Option<Endpoint>,
}

/// How a repository is reached, with the parts of its address that this needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GitTransport {
    /// An `http://` or `https://` URL.
    Http(Url),
    /// A `git://` URL.
    Daemon(Url),
    /// An `ssh://` URL or an scp-like address. It holds `None` if the address cannot be given to
    /// `ssh` safely. A policy with such an address loads, but every fetch from it fails.
    Ssh(Option<SshAddress>),
    /// An absolute path on the runner's host.
    Local(PathBuf),
}

/// The arguments for `ssh`. Neither the destination nor the path can be mistaken for an option.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SshAddress {
    /// `HOST` or `USER@HOST`.
    pub destination: String,
    /// The port, if the URL names one.
    pub port: Option<u16>,
    /// The repository's path on the server.
    pub path: String,
}

/// A `url` setting, split into the address and the user name that was written in it.
pub(crate) struct UrlSetting {
    pub(crate) url: GitUrl,
    /// Always `None` for ssh, where the user name is a part of the address.
    pub(crate) username: Option<String>,
}

impl GitUrl {
    /// The address as text: a URL in its normal form, an scp-like address, or an absolute path.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// How the repository is reached.
    pub fn transport(&self) -> &GitTransport {
        &self.transport
    }

    /// The git server. `None` for a local path, and for a host that is not a valid name or address.
    pub fn server(&self) -> Option<&Endpoint> {
        self.server.as_ref()
    }

    /// The repository's directory, if it is on the runner's host.
    pub fn local_path(&self) -> Option<&Path> {
        match &self.transport {
            GitTransport::Local(path) => Some(path),
            _ => None,
        }
    }

    /// Whether two addresses lead to one server in the same way, so that a credential for one is
    /// for both.
    pub fn have_same_server(first: &str, second: &str) -> bool {
        let way_to = |text| {
            let url = UrlSetting::parse(text).ok()?.url;
            Some((url.server()?.clone(), url.is_ssh(), url.plain_text_scheme().map(str::to_owned)))
        };
        way_to(first).is_some_and(|way| Some(way) == way_to(second))
    }

    pub(crate) fn is_ssh(&self) -> bool {
        matches!(self.transport, GitTransport::Ssh(_))
    }

    pub(crate) fn is_https(&self) -> bool {
        matches!(&self.transport, GitTransport::Http(url) if url.scheme() == "https")
    }

    /// Whether a token can be sent here without crossing a network unencrypted.
    pub(crate) fn may_carry_a_token(&self) -> bool {
        matches!(&self.transport, GitTransport::Http(url) if is_private_channel(url))
    }

    /// `http` or `git`, if the address uses one of these unencrypted schemes.
    pub(crate) fn plain_text_scheme(&self) -> Option<&str> {
        match &self.transport {
            GitTransport::Http(url) | GitTransport::Daemon(url) if !self.is_https() => {
                Some(url.scheme())
            }
            _ => None,
        }
    }
}

impl fmt::Display for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// Shows only the text, from which the other fields follow.
impl fmt::Debug for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

impl PartialEq<&str> for GitUrl {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

impl UrlSetting {
    /// Git's rule: the text is a path unless it has a colon before its first slash.
    pub(crate) fn is_path(text: &str) -> bool {
        !before_first_slash(text).contains(':')
    }

    /// A repository at an absolute `path`.
    pub(crate) fn from_path(path: PathBuf) -> Result<Self, GitUrlError> {
        let text = path.to_str().ok_or(GitUrlError::Character(char::REPLACEMENT_CHARACTER))?;
        let text = text.to_owned();
        let url = GitUrl { text, transport: GitTransport::Local(path), server: None };
        Ok(Self { url, username: None })
    }

    /// Parses a URL or an scp-like address.
    pub(crate) fn parse(text: &str) -> Result<Self, GitUrlError> {
        // Parsers disagree about these characters, so a reviewer could read another host than we do.
        let is_ambiguous = |c: &char| c.is_whitespace() || c.is_control() || "\\?#".contains(*c);
        if let Some(character) = text.chars().find(is_ambiguous) {
            return Err(GitUrlError::Character(character));
        }
        if !text.contains("://") {
            return Ok(Self { url: parse_scp_like(text)?, username: None });
        }
        let url = Url::parse(text)?;
        if url.scheme() == "file" {
            return Self::from_path(url.to_file_path().map_err(|()| GitUrlError::Form)?);
        }
        Self::from_network_url(url)
    }

    fn from_network_url(mut url: Url) -> Result<Self, GitUrlError> {
        if url.password().is_some() {
            return Err(GitUrlError::Credentials);
        }
        let host = url.host_str().ok_or(GitUrlError::Form)?.to_owned();
        if looks_like_an_option(&host) {
            return Err(GitUrlError::Form);
        }
        let mut username = None;
        if url.scheme() != "ssh" && !url.username().is_empty() {
            username = Some(url.username().to_owned());
            url.set_username("").map_err(|()| GitUrlError::Form)?;
        }
        let (transport, default_port) = match url.scheme() {
            "https" => (GitTransport::Http(url.clone()), 443),
            "http" => (GitTransport::Http(url.clone()), 80),
            "ssh" => (GitTransport::Ssh(SshAddress::from_url(&url)), SSH_PORT),
            "git" => (GitTransport::Daemon(url.clone()), GIT_DAEMON_PORT),
            other => return Err(GitUrlError::Scheme(excerpt(other))),
        };
        let server = endpoint(&host, url.port().unwrap_or(default_port));
        Ok(Self { url: GitUrl { text: url.into(), transport, server }, username })
    }
}

impl SshAddress {
    fn from_url(url: &Url) -> Option<Self> {
        let host = url.host_str()?;
        let user = percent_decode_str(url.username()).decode_utf8().ok()?;
        let destination = if user.is_empty() { host.to_owned() } else { format!("{user}@{host}") };
        let path = percent_decode_str(url.path()).decode_utf8().ok()?;
        // To git, the path `/~web/site` means `site` in the home directory of the user `web`.
        let path = if path.starts_with("/~") { &path[1..] } else { &path };
        Self::new(&destination, url.port(), path)
    }

    fn new(destination: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let destination = destination.replace(['[', ']'], "");
        let is_plain = |argument: &str| !argument.is_empty() && !looks_like_an_option(argument);
        if !is_plain(&destination) || destination.contains('/') || !is_plain(path) {
            return None;
        }
        Some(Self { destination, port, path: path.to_owned() })
    }
}

/// Whether a request to `url` is HTTP that crosses no network unencrypted.
pub(crate) fn is_private_channel(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
}

fn parse_scp_like(text: &str) -> Result<GitUrl, GitUrlError> {
    refuse_mistaken_scp_like(text)?;
    // An IPv6 address has colons of its own. Git lets its brackets enclose the user name too.
    let parts = text.split_once("]:").or_else(|| text.split_once(':'));
    let (destination, path) = parts.ok_or(GitUrlError::Form)?;
    let host = destination.rsplit_once('@').map_or(destination, |(_user, host)| host);
    Ok(GitUrl {
        text: text.to_owned(),
        transport: GitTransport::Ssh(SshAddress::new(destination, None, path)),
        server: endpoint(&host.replace('[', ""), SSH_PORT),
    })
}

/// Refuses a text that has the colon of an scp-like address, but is meant as something else.
fn refuse_mistaken_scp_like(text: &str) -> Result<(), GitUrlError> {
    let after_user = match before_first_slash(text).split_once('@') {
        Some((user, _)) if user.contains(':') => return Err(GitUrlError::Credentials),
        Some((user, _)) => &text[user.len() + 1..],
        None => text,
    };
    let separator = if after_user.starts_with('[') { "]:" } else { ":" };
    let (host, path) = after_user.split_once(separator).ok_or(GitUrlError::Form)?;
    // `NAME::ADDRESS` asks git for a remote helper, and `https:/host` is a typing error.
    let is_another_syntax =
        path.starts_with(':') || matches!(host, "http" | "https" | "ssh" | "file");
    let holds_an_option = [text, host, path].into_iter().any(looks_like_an_option);
    if host.is_empty() || path.is_empty() || is_another_syntax || holds_an_option {
        return Err(GitUrlError::Form);
    }
    Ok(())
}

/// Whether `ssh`, or git on the server, could read `argument` as an option.
fn looks_like_an_option(argument: &str) -> bool {
    argument.starts_with('-')
}

fn before_first_slash(text: &str) -> &str {
    text.split('/').next().unwrap_or(text)
}

fn endpoint(host: &str, port: u16) -> Option<Endpoint> {
    Some(Endpoint { host: Host::parse(host).ok()?, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transport(text: &str) -> Result<GitTransport, GitUrlError> {
        Ok(UrlSetting::parse(text)?.url.transport)
    }

    #[test]
    fn every_spelling_of_ssh_is_understood() {
        for (text, destination, port, path) in [
            ("git@example.com:web/site.git", "git@example.com", None, "web/site.git"),
            ("git@[2001:db8::1]:site", "git@2001:db8::1", None, "site"),
            ("[git@2001:db8::1]:site", "git@2001:db8::1", None, "site"),
            ("ssh://git@example.com:2222/a%20b.git", "git@example.com", Some(2222), "/a b.git"),
            ("ssh://[2001:db8::1]/~web/site", "2001:db8::1", None, "~web/site"),
        ] {
            let expected = SshAddress { destination: destination.into(), port, path: path.into() };
            assert_eq!(transport(text), Ok(GitTransport::Ssh(Some(expected))));
        }
    }

    #[test]
    fn options_passwords_and_other_schemes_are_refused() {
        assert!(transport("https://example.com/site.git").is_ok());
        for text in [
            "-oProxyCommand=x:path",
            "example.com:--upload-pack=x",
            "https://user:hunter2@example.com/site.git",
            "ftp://example.com/site.git",
            "relative/path",
        ] {
            let message = transport(text).unwrap_err().to_string();
            assert!(!message.contains("hunter2"));
        }
    }

    #[test]
    fn encoded_option_never_becomes_an_ssh_argument() {
        assert_eq!(transport("ssh://%2DoOption@example.com/a"), Ok(GitTransport::Ssh(None)));
    }
}
