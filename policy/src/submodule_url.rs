//! Decides which connection a submodule's URL stands for.
//!
//! The URL comes from a `.gitmodules`, which an earlier step may have written. So it is never dialled.
//! It only selects one of the team's connections, whose own URL and credentials are then used.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::connection::Connection;
use crate::egress::Host;
use crate::git_url::{GitTransport, GitUrl, UrlSetting};
use crate::policy::Policy;
use crate::quote::quote_both_ends;

const MAX_SHOWN_URL_CHARS: usize = 300;

/// A submodule's URL is that of none of the team's connections. Whether another team has it is not said.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its url \"{url}\" is not that of a connection of team {team:?}; add one to the policy")]
pub struct SubmoduleRefusal {
    url: String,
    team: String,
}

/// A repository's address, without what differs between the spellings of one repository.
#[derive(Clone)]
struct Address {
    /// `None` for a local path.
    host: Option<Host>,
    /// `None` for the scheme's usual port.
    port: Option<u16>,
    is_ssh: bool,
    /// The names in its path.
    names: Vec<String>,
}

impl Policy {
    /// Finds the connection for a submodule of `parent`'s repository. A relative `url` starts from
    /// the URL of `parent`.
    pub fn admit_submodule(
        &self,
        parent: &Connection,
        url: &str,
    ) -> Result<&Arc<Connection>, SubmoduleRefusal> {
        let url = url.trim();
        let refusal = || SubmoduleRefusal {
            url: quote_both_ends(without_login(url), MAX_SHOWN_URL_CHARS),
            team: parent.team.clone(),
        };
        let wanted = Address::of_submodule(&parent.url, url).ok_or_else(refusal)?;
        let of_team = self.connections().filter(|connection| connection.team == parent.team);
        let matching = of_team.filter_map(|connection| {
            Some((Address::of(&connection.url)?.distance_to(&wanted)?, connection))
        });
        let nearest = matching.min_by_key(|(distance, _connection)| *distance);
        nearest.map(|(_distance, connection)| connection).ok_or_else(refusal)
    }
}

impl Address {
    fn of(url: &GitUrl) -> Option<Self> {
        let (path, port) = match url.transport() {
            GitTransport::Http(url) | GitTransport::Daemon(url) => {
                (percent_decode_str(url.path()).decode_utf8().ok()?.into_owned(), url.port())
            }
            GitTransport::Ssh(address) => {
                let address = address.as_ref()?;
                (address.path.clone(), address.port.filter(|port| *port != 22))
            }
            GitTransport::Local(path) => (path.to_str()?.to_owned(), None),
        };
        let host = match url.local_path() {
            Some(_) => None,
            None => Some(url.server()?.host.clone()),
        };
        Self { host, port, is_ssh: url.is_ssh(), names: Vec::new() }.join(&path)
    }

    fn of_submodule(parent: &GitUrl, url: &str) -> Option<Self> {
        if url.starts_with("./") || url.starts_with("../") {
            return Self::of(parent)?.join(url);
        }
        let setting = match url.starts_with('/') {
            true => UrlSetting::from_path(url.into()),
            false => UrlSetting::parse(url),
        };
        Self::of(&setting.ok()?.url)
    }

    /// `None` if `path` leads above the root.
    fn join(mut self, path: &str) -> Option<Self> {
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(self.names.pop()?),
                name => self.names.push(name.to_owned()),
            }
        }
        Some(self)
    }

    /// `None` if these are two repositories. Otherwise it counts the ways in which the spellings differ.
    fn distance_to(&self, other: &Self) -> Option<u8> {
        // A server offers ssh and HTTP on two ports, and nothing says which belong together.
        let has_other_transport = self.is_ssh != other.is_ssh;
        if self.host != other.host || (self.port != other.port && !has_other_transport) {
            return None;
        }
        let our_path = self.path();
        let other_path = other.path();
        // Forges ignore the letter case of a repository's name, and a file system does not.
        let is_same_path = match self.host {
            Some(_) => our_path.eq_ignore_ascii_case(&other_path),
            None => our_path == other_path,
        };
        let differences = [our_path != other_path, self.names != other.names, has_other_transport];
        is_same_path.then(|| differences.map(u8::from).iter().sum())
    }

    /// The path, without the `.git` that git adds by itself.
    fn path(&self) -> String {
        let path = self.names.join("/");
        path.strip_suffix(".git").unwrap_or(&path).trim_end_matches('/').to_owned()
    }
}

/// Hides what stands before the `@` of a URL, which may be a password or a token.
fn without_login(url: &str) -> String {
    let scheme_bytes = url.find("://").map_or(0, |colon| colon + "://".len());
    let (scheme, rest) = url.split_at(scheme_bytes);
    match rest.rsplit_once('@') {
        Some((login, server)) if login != "git" => format!("{scheme}***@{server}"),
        _ => url.to_owned(),
    }
}
