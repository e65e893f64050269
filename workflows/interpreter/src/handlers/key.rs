//! The way to an endpoint: directly with its API key, which is then masked in whatever the endpoint
//! answers, or through the runner with no key at all.

use std::error::Error;

use reqwest::Url;
use sandstep_policy::{MIN_SECRET_BYTES, Secret, quote};
use sandstep_workflow::Data;

use super::via_runner::ViaRunner;
use super::{HandlerError, RunnerAccess};
use crate::catalog::{Endpoint, KeyVariable};

/// The most that a model or a tool may answer.
pub const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_MESSAGE_CHARS: usize = 1000;
const STARS: &str = "***";

/// All text that comes from an endpoint passes through here on its way to a run.
pub struct EndpointAccess<'a> {
    pub endpoint: &'a Endpoint,
    url: Url,
    key: Option<Secret>,
    via_runner: Option<ViaRunner>,
}

impl<'a> EndpointAccess<'a> {
    pub async fn to(
        endpoint: &'a Endpoint,
        url: &Url,
        runner: Option<&RunnerAccess>,
    ) -> Result<Self, HandlerError> {
        let via_runner = match &endpoint.credential {
            Some(name) => Some(ViaRunner::new(runner, name, url).await?),
            None => None,
        };
        Ok(Self {
            endpoint,
            url: url.clone(),
            key: endpoint.key.as_ref().map(read_key).transpose()?,
            via_runner,
        })
    }

    /// The URL to give to [`Self::client`].
    pub fn url(&self) -> &str {
        self.via_runner.as_ref().map_or(self.url.as_str(), |via_runner| &via_runner.route)
    }

    pub fn is_via_runner(&self) -> bool {
        self.via_runner.is_some()
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_ref().map(Secret::expose)
    }

    pub fn client(&self) -> Result<&reqwest::Client, HandlerError> {
        if let Some(via_runner) = &self.via_runner {
            return Ok(&via_runner.client);
        }
        self.endpoint
            .client()
            .map_err(|error| HandlerError::permanent(self.message(&causes(&error))))
    }

    /// Also as JSON and `{:?}` spell it, for an error that quotes a body as it came.
    fn masked(&self, text: &str) -> String {
        let Some(key) = self.key().filter(|key| key.len() <= text.len()) else {
            return text.to_owned();
        };
        let quoted = key.replace('\\', r"\\").replace('"', "\\\"");
        let spellings = [key, &quoted, &quoted.replace('/', r"\/")];
        spellings.iter().fold(text.to_owned(), |text, spelling| text.replace(spelling, STARS))
    }

    /// Only the parts that show the key are copied.
    pub fn data(&self, value: &Data) -> Data {
        match (value, value.items(), value.fields()) {
            _ if self.key.is_none() || !self.shows_key(value) => value.clone(),
            (Data::Text(text), ..) => self.masked(text).as_str().into(),
            (_, Some(items), _) => Data::list(items.iter().map(|item| self.data(item))),
            (.., Some(fields)) => {
                Data::object(fields.iter().map(|(key, item)| (self.masked(key), self.data(item))))
            }
            _ => value.clone(),
        }
    }

    fn shows_key(&self, value: &Data) -> bool {
        let shows = |text: &str| self.masked(text) != text;
        match (value.as_str(), value.items(), value.fields()) {
            (Some(text), ..) => shows(text),
            (_, Some(items), _) => items.iter().any(|item| self.shows_key(item)),
            (.., Some(fields)) => {
                fields.iter().any(|(key, item)| shows(key) || self.shows_key(item))
            }
            _ => false,
        }
    }

    /// Masked before it is cut, or the cut could leave half a key.
    pub fn message(&self, text: &str) -> String {
        let text = self.masked(&text.replace(self.endpoint.url().as_str(), &self.endpoint.host()));
        quote(text.trim()).up_to(MAX_MESSAGE_CHARS).to_string()
    }
}

fn read_key(variable: &KeyVariable) -> Result<Secret, HandlerError> {
    let value = std::env::var_os(&variable.0).unwrap_or_default();
    let problem = match value.to_string_lossy().trim() {
        "" => "is not set",
        key if key.len() < MIN_SECRET_BYTES => "is too short to be masked",
        key if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
            "holds a space, or a character that no header can carry"
        }
        key => return Ok(Secret::new(key)),
    };
    Err(HandlerError::permanent(format!("its key, ${}, {problem}", quote(&variable.0))))
}

/// The deepest cause is the one that says what to do, such as "Connection refused".
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
