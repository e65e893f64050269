//! `sandstep policy explain --url`: what the relay would do with one HTTP request.

use std::str::FromStr;

use url::Url;

use crate::egress::Host;
use crate::http::{RequestMethod, RequestPath};
use crate::team::Team;

/// An `http` or `https` URL, with its path exactly as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestUrl {
    pub(super) host: Host,
    pub(super) port: u16,
    path: String,
    is_tls: bool,
}

/// A text is not a [`RequestUrl`].
#[derive(Debug, thiserror::Error)]
#[error("write a whole URL, such as https://api.example.com/v1/models")]
pub struct RequestUrlError;

impl FromStr for RequestUrl {
    type Err = RequestUrlError;

    fn from_str(text: &str) -> Result<Self, RequestUrlError> {
        let text = text.trim();
        let url = Url::parse(text).map_err(|_| RequestUrlError)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(RequestUrlError);
        }
        let host = Host::parse(url.host_str().unwrap_or_default()).map_err(|_| RequestUrlError)?;
        let port = url.port_or_known_default().ok_or(RequestUrlError)?;

        // `Url` resolves dot segments, which the relay would refuse.
        let (_scheme, rest) = text.split_once("://").ok_or(RequestUrlError)?;
        let before_query = rest.split(['?', '#']).next().unwrap_or_default();
        let path = before_query.find(['/', '\\']).map_or("/", |start| &before_query[start..]);
        Ok(Self { host, port, path: path.to_owned(), is_tls: url.scheme() == "https" })
    }
}

/// What the request rules say of a request to a host that the allowlist permits.
pub(super) struct RequestVerdict {
    pub(super) rule: String,
    /// What else follows.
    pub(super) notes: Vec<String>,
}

/// Gives the refusal as an error.
pub(super) fn check_request(
    team: &Team,
    method: &RequestMethod,
    url: &RequestUrl,
) -> Result<RequestVerdict, String> {
    let rules = team.http();
    let host = match &url.host {
        Host::Name(name) if rules.intercepts(name, url.port) => name,
        _ => {
            let rule = "the host has no credential and no request rules, so it is not intercepted";
            return Ok(RequestVerdict { rule: rule.to_owned(), notes: Vec::new() });
        }
    };
    let path = RequestPath::parse(&url.path)
        .map_err(|ambiguous| format!("no rule can allow it, because {ambiguous}"))?;
    let allowed = rules
        .admit_request(host, url.port, method, &path)
        .map_err(|refusal| refusal.to_string())?;

    let mut notes = Vec::new();
    for credential in rules.credentials().iter().filter(|each| each.is_for(host, url.port)) {
        let name = credential.name();
        notes.push(if url.is_tls {
            format!("it can carry credential {name} in {}, and no other key", credential.header())
        } else {
            format!("it can carry no key; credential {name} is sent only over https")
        });
    }
    Ok(RequestVerdict { rule: allowed.to_string(), notes })
}
