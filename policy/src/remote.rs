//! Where a repository is: a URL, an scp-like address or a local path.

use std::path::Path;

use url::{Host, Url};

use crate::Endpoint;
use crate::error::Problem;
use crate::quote::excerpt;
use crate::source::local_path;

const SSH_PORT: u16 = 22;
const GIT_PORT: u16 = 9418;

/// Why a connection's `url` is refused. No message repeats the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Https,
    Http { loopback: bool },
    Ssh,
    Git,
    Local,
}

pub(crate) struct Remote {
    pub(crate) url: String,
    pub(crate) transport: Transport,
    /// The user name that was taken out of an http or https URL.
    pub(crate) user: Option<String>,
}

impl Remote {
    pub(crate) fn parse(text: &str, base_dir: &Path) -> Result<Self, Problem> {
        // Git's rule: a colon before the first slash makes it remote.
        let head = text.split('/').next().unwrap_or(text);
        if !head.contains(':') {
            return Self::local(&local_path(text, base_dir)?);
        }
        // The host that is vetted here must be the one that libgit2 dials.
        let unclear = |c: &char| c.is_whitespace() || c.is_control() || "\\?#".contains(*c);
        if let Some(c) = text.chars().find(unclear) {
            return Err(RemoteError::Character(c).into());
        }
        if !text.contains("://") {
            return Ok(Self::scp_like(text, head)?);
        }
        let url = Url::parse(text).map_err(RemoteError::Syntax)?;
        if url.scheme() == "file" {
            return Self::local(&url.to_file_path().map_err(|()| RemoteError::Form)?);
        }
        Ok(Self::network(url)?)
    }

    fn local(path: &Path) -> Result<Self, Problem> {
        let url = path.to_str().ok_or(RemoteError::Character(char::REPLACEMENT_CHARACTER))?;
        Ok(Self { url: url.to_owned(), transport: Transport::Local, user: None })
    }

    fn scp_like(text: &str, head: &str) -> Result<Self, RemoteError> {
        if head.split_once('@').is_some_and(|(user, _)| user.contains(':')) {
            return Err(RemoteError::Credentials);
        }
        let address = head.split_once('@').map_or(text, |(user, _)| &text[user.len() + 1..]);
        let (host, path) = address
            .split_once(if address.starts_with('[') { "]:" } else { ":" })
            .ok_or(RemoteError::Form)?;
        // `NAME::ADDRESS` asks git for a remote helper, and `https:/host` is a slip of the hand.
        let misread = path.starts_with(':') || matches!(host, "http" | "https" | "ssh" | "file");
        let option = [text, host, path].iter().any(|part| part.starts_with('-'));
        if host.is_empty() || path.is_empty() || misread || option {
            return Err(RemoteError::Form);
        }
        Ok(Self { url: text.to_owned(), transport: Transport::Ssh, user: None })
    }

    fn network(mut url: Url) -> Result<Self, RemoteError> {
        if url.password().is_some() {
            return Err(RemoteError::Credentials);
        }
        let loopback = match url.host().ok_or(RemoteError::Form)? {
            Host::Domain(name) if name.starts_with('-') => return Err(RemoteError::Form),
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let transport = match url.scheme() {
            "https" => Transport::Https,
            "http" => Transport::Http { loopback },
            "ssh" => Transport::Ssh,
            "git" => Transport::Git,
            other => return Err(RemoteError::Scheme(excerpt(other))),
        };
        let mut user = None;
        if transport != Transport::Ssh && !url.username().is_empty() {
            user = Some(url.username().to_owned());
            url.set_username("").map_err(|()| RemoteError::Form)?;
        }
        Ok(Self { url: url.into(), transport, user })
    }
}

/// The host and port of a [`Remote::url`].
pub(crate) fn server_of(url: &str) -> Option<Endpoint> {
    let (host, port) = match Url::parse(url) {
        _ if url.starts_with('/') => return None,
        Ok(parsed) if url.contains("://") => {
            let usual = if parsed.scheme() == "git" { GIT_PORT } else { SSH_PORT };
            (parsed.host_str()?.to_owned(), parsed.port_or_known_default().unwrap_or(usual))
        }
        _ => {
            let (front, _) = url.split_once("]:").or_else(|| url.split_once(':'))?;
            (front.rsplit('@').next()?.replace('[', ""), SSH_PORT)
        }
    };
    Some(Endpoint { host: crate::Host::parse(&host).ok()?, port })
}
