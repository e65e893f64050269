//! A connection's forge: the API on which the runner opens pull requests, and how it logs in there.
//!
//! All of it comes from the operator's policy. No request and no answer of a server can change the
//! address that the token goes to.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use toml::{Spanned, Value};
use url::Url;

use crate::egress::Endpoint;
use crate::error::{PolicyError, Problem};
use crate::forge_error::ForgeError;
use crate::git_url::{GitTransport, GitUrl, UrlSetting};
use crate::quote::excerpt;
use crate::source::{Source, Text};

/// The API of a connection's repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forge {
    /// Which API it is.
    pub kind: ForgeKind,
    /// Where the API's routes start, such as `https://git.example.com/api/v1`.
    pub api_url: Url,
    /// The host and port of `api_url`.
    pub server: Endpoint,
    /// `OWNER/NAME`. On GitLab, the owner can have several parts.
    pub repository: String,
    /// How the runner logs in.
    pub login: ForgeLogin,
}

/// The APIs that the runner speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForgeKind {
    /// GitHub, or GitHub Enterprise.
    GitHub,
    /// GitLab.
    GitLab,
    /// Gitea, or Forgejo.
    Gitea,
}

/// Where the login to a forge is. It is read on use, so it can be rotated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ForgeLogin {
    /// The file that holds a token.
    Token(PathBuf),
    /// A GitHub App that is installed on the repository.
    GitHubApp(GitHubApp),
}

/// A GitHub App, for which the runner gets tokens that last an hour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitHubApp {
    /// The app's id, or its client id.
    pub id: String,
    /// The app's private key, in PEM.
    pub key_file: PathBuf,
}

/// A connection's `github_app` table, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the app's id and key_file")]
pub(crate) struct GitHubAppTable {
    id: Spanned<Value>,
    key_file: Text,
}

/// The keys of a connection that concern its forge, as written.
pub(crate) struct ForgeKeys<'a> {
    pub(crate) forge: &'a Option<Text>,
    pub(crate) api_url: &'a Option<Text>,
    pub(crate) repository: &'a Option<Text>,
    pub(crate) api_token_file: &'a Option<Text>,
    pub(crate) token_file: &'a Option<Text>,
    pub(crate) github_app: &'a Option<GitHubAppTable>,
}

impl ForgeKind {
    fn parse(text: &str) -> Result<Self, ForgeError> {
        match text.to_ascii_lowercase().as_str() {
            "github" => Ok(Self::GitHub),
            "gitlab" => Ok(Self::GitLab),
            "gitea" | "forgejo" => Ok(Self::Gitea),
            _ => Err(ForgeError::Kind(excerpt(text))),
        }
    }

    /// Where a server of this kind has its API, below the address of its web pages.
    fn api_path(self) -> &'static str {
        match self {
            Self::GitHub => "/api/v3",
            Self::GitLab => "/api/v4",
            Self::Gitea => "/api/v1",
        }
    }
}

impl fmt::Display for ForgeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GitHub => "GitHub",
            Self::GitLab => "GitLab",
            Self::Gitea => "Gitea",
        })
    }
}

impl ForgeKeys<'_> {
    /// `url` is the connection's, from which the address and the repository follow by default.
    pub(crate) fn read(&self, source: &Source, url: &GitUrl) -> Result<Option<Forge>, PolicyError> {
        let Some(forge) = self.forge else { return self.refuse_all(source).map(|()| None) };
        let kind = source.parse(forge, ForgeKind::parse)?;
        let written_api = source.parse_optional(self.api_url, parse_api_url)?;
        let default_api = || parse_api_url(&default_api_url(kind, url)?).ok();
        let Some((api_url, server)) = written_api.or_else(default_api) else {
            return Err(source.error(forge, Problem::Needs { key: "forge", needs: "api_url" }));
        };
        let repository = match self.repository {
            Some(written) => source.parse(written, |text| parse_repository(kind, text))?,
            None => parse_repository(kind, &repository_in(url, kind, &api_url))
                .map_err(|error| source.error(forge, error))?,
        };
        let login = self.login(source, forge, kind)?;
        Ok(Some(Forge { kind, api_url, server, repository, login }))
    }

    /// Without `forge`, each of the other keys would be ignored.
    fn refuse_all(&self, source: &Source) -> Result<(), PolicyError> {
        let keys = [
            ("api_url", self.api_url.as_ref()),
            ("repository", self.repository.as_ref()),
            ("api_token_file", self.api_token_file.as_ref()),
            ("github_app", self.github_app.as_ref().map(|app| &app.key_file)),
        ];
        for (key, value) in keys {
            if let Some(value) = value {
                return Err(source.error(value, Problem::Needs { key, needs: "forge" }));
            }
        }
        Ok(())
    }

    fn login(
        &self,
        source: &Source,
        forge: &Text,
        kind: ForgeKind,
    ) -> Result<ForgeLogin, PolicyError> {
        let token_file = self.api_token_file.as_ref().or(self.token_file.as_ref());
        let needs = |key, needs| Err(source.error(forge, Problem::Needs { key, needs }));
        match (self.github_app, token_file) {
            (None, Some(file)) => Ok(ForgeLogin::Token(source.path(file)?)),
            (None, None) => needs("forge", "token_file, api_token_file or github_app"),
            (Some(_), Some(file)) => Err(source.error(file, ForgeError::TwoLogins)),
            (Some(_), None) if kind != ForgeKind::GitHub => {
                needs("github_app", "forge = \"github\"")
            }
            (Some(app), None) => Ok(ForgeLogin::GitHubApp(app.read(source)?)),
        }
    }
}

impl GitHubAppTable {
    fn read(&self, source: &Source) -> Result<GitHubApp, PolicyError> {
        let id = match self.id.get_ref() {
            Value::Integer(number) => number.to_string(),
            Value::String(text) => text.trim().to_owned(),
            _ => String::new(),
        };
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') {
            return Err(source.error(&self.id, ForgeError::AppId));
        }
        Ok(GitHubApp { id, key_file: source.path(&self.key_file)? })
    }
}

fn parse_api_url(text: &str) -> Result<(Url, Endpoint), ForgeError> {
    let setting = UrlSetting::parse(text.trim_end_matches('/')).map_err(|_| ForgeError::ApiUrl)?;
    let is_safe = setting.url.may_carry_a_token() && setting.username.is_none();
    match (setting.url.transport(), setting.url.server()) {
        (GitTransport::Http(url), Some(server)) if is_safe => Ok((url.clone(), server.clone())),
        _ => Err(ForgeError::ApiUrl),
    }
}

/// The API is on the git server, except at GitHub's own services.
fn default_api_url(kind: ForgeKind, url: &GitUrl) -> Option<String> {
    let host = url.server()?.host.to_string();
    if kind == ForgeKind::GitHub {
        // GitHub serves ssh on port 443 under a name of its own.
        let host = host.strip_prefix("ssh.").unwrap_or(&host);
        if host == "github.com" || host.ends_with(".ghe.com") {
            return Some(format!("https://api.{host}"));
        }
    }
    let origin = match url.transport() {
        GitTransport::Http(url) => url.origin().ascii_serialization(),
        _ => format!("https://{host}"),
    };
    Some(origin + kind.api_path())
}

/// The path of `url` without `.git`, and without the directory in which the forge is served.
fn repository_in(url: &GitUrl, kind: ForgeKind, api_url: &Url) -> String {
    let path = match url.transport() {
        GitTransport::Http(url) | GitTransport::Daemon(url) => {
            let directory = api_url.path().strip_suffix(kind.api_path()).unwrap_or_default();
            let path = url.path().strip_prefix(&format!("{directory}/")).unwrap_or(url.path());
            percent_decode_str(path).decode_utf8_lossy().into_owned()
        }
        GitTransport::Ssh(Some(address)) => address.path.clone(),
        GitTransport::Ssh(None) | GitTransport::Local(_) => String::new(),
    };
    let path = path.trim_matches('/');
    path.strip_suffix(".git").unwrap_or(path).to_owned()
}

/// The name goes into the paths of requests, so it holds nothing that would need escaping there.
fn parse_repository(kind: ForgeKind, text: &str) -> Result<String, ForgeError> {
    let is_name = |part: &str| {
        let is_plain = part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_plain && !matches!(part, "" | "." | "..")
    };
    let part_count = text.split('/').count();
    let has_owner = part_count == 2 || (part_count > 2 && kind == ForgeKind::GitLab);
    if has_owner && text.split('/').all(is_name) {
        return Ok(text.to_owned());
    }
    Err(ForgeError::Repository(excerpt(text)))
}
