//! Sends one request to a forge, and repeats it where that is safe.
//!
//! Every address is built from the policy's `api_url`. No address in an answer is ever requested,
//! so the token goes nowhere else.

use std::cell::Cell;
use std::time::Duration;

use http::{HeaderMap, Method, Request, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sandstep_policy::{Forge, ForgeKind, Secret};
use serde_json::Value;

use crate::answer::{error_message, one_line};
use crate::error::{ForgeError, is_temporary};
use crate::rate_limit::{UNSTATED_WAIT_SECONDS, is_limited, stated_wait};
use crate::transport::{Transport, TransportError};

/// How often one request is sent at most.
const MAX_TRIES: u32 = 4;
/// How long all the requests of one [`Client`] wait in total.
const MAX_WAIT: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request, before it has a token.
pub(crate) struct Call {
    /// Completes "asked to …" in an error.
    pub(crate) action: &'static str,
    pub(crate) method: Method,
    pub(crate) url: String,
    pub(crate) body: Option<Value>,
}

/// A successful answer.
pub(crate) struct Answer {
    pub(crate) headers: HeaderMap,
    pub(crate) json: Value,
}

/// The requests of one operation, which share a budget for waiting.
pub(crate) struct Client<'a> {
    pub(crate) forge: &'a Forge,
    transport: &'a dyn Transport,
    wait_left: Cell<Duration>,
}

impl<'a> Client<'a> {
    pub(crate) fn new(transport: &'a dyn Transport, forge: &'a Forge) -> Self {
        Self { forge, transport, wait_left: Cell::new(MAX_WAIT) }
    }

    /// The address of `route`, which starts with a slash.
    pub(crate) fn url(&self, route: &str) -> String {
        format!("{}{route}", self.forge.api_url.as_str().trim_end_matches('/'))
    }

    pub(crate) fn malformed(&self, what: &'static str) -> ForgeError {
        ForgeError::Malformed { kind: self.forge.kind, what }
    }

    pub(crate) fn send(&self, call: &Call, token: &Secret) -> Result<Answer, ForgeError> {
        let kind = self.forge.kind;
        // A POST that failed on the way may have been carried out. The other methods only read,
        // or set fields to fixed values.
        let is_repeatable = call.method != Method::POST;
        let mut tries = 0;
        loop {
            let backoff = 1 << tries;
            tries += 1;
            let (error, wait) = match self.transport.send(self.request(call, token)?) {
                Ok(answer) if answer.status().is_success() => return self.parse(answer),
                Ok(answer) if is_limited(&answer) => {
                    let is_github = kind == ForgeKind::GitHub;
                    let unstated = if is_github { UNSTATED_WAIT_SECONDS } else { backoff };
                    let seconds = stated_wait(answer.headers()).unwrap_or(unstated);
                    (ForgeError::RateLimited { kind, seconds }, Some(seconds))
                }
                Ok(answer) => {
                    let may_retry = is_repeatable && is_temporary(answer.status().as_u16());
                    let seconds = stated_wait(answer.headers()).unwrap_or(backoff);
                    (self.refusal(call, &answer, token), may_retry.then_some(seconds))
                }
                Err(cause) => {
                    let may_retry = is_repeatable && cause.retryable;
                    (self.no_answer(cause, token), may_retry.then_some(backoff))
                }
            };
            let Some(seconds) = wait.filter(|_| tries < MAX_TRIES) else { return Err(error) };
            if !self.wait(Duration::from_secs(seconds))? {
                return Err(error);
            }
        }
    }

    /// Waits if the budget allows it, and says whether it did.
    pub(crate) fn wait(&self, duration: Duration) -> Result<bool, ForgeError> {
        let Some(left) = self.wait_left.get().checked_sub(duration) else { return Ok(false) };
        self.wait_left.set(left);
        let slept = self.transport.sleep(duration);
        slept.map_err(|cause| ForgeError::Transport { kind: self.forge.kind, cause })?;
        Ok(true)
    }

    fn request(&self, call: &Call, token: &Secret) -> Result<Request<Vec<u8>>, ForgeError> {
        let (scheme, accept) = match self.forge.kind {
            ForgeKind::GitHub => ("Bearer", "application/vnd.github+json"),
            ForgeKind::GitLab => ("Bearer", "application/json"),
            ForgeKind::Gitea => ("token", "application/json"),
        };
        let mut request = Request::builder()
            .method(&call.method)
            .uri(&call.url)
            .header("accept", accept)
            .header("authorization", format!("{scheme} {}", token.expose()));
        if call.body.is_some() {
            request = request.header("content-type", "application/json");
        }
        let body = call.body.as_ref().map(Value::to_string).unwrap_or_default();
        let mut request = request.body(body.into_bytes()).map_err(|error| {
            ForgeError::Fields(format!("cannot make the request to {}: {error}", call.action))
        })?;
        if let Some(login) = request.headers_mut().get_mut("authorization") {
            login.set_sensitive(true);
        }
        Ok(request)
    }

    fn parse(&self, answer: Response<Vec<u8>>) -> Result<Answer, ForgeError> {
        let (head, body) = answer.into_parts();
        let json = serde_json::from_slice(&body).map_err(|_| self.malformed("JSON"))?;
        Ok(Answer { headers: head.headers, json })
    }

    fn refusal(&self, call: &Call, answer: &Response<Vec<u8>>, token: &Secret) -> ForgeError {
        let kind = self.forge.kind;
        let status = answer.status().as_u16();
        let advice = match status {
            300..=399 => Some(
                "redirects are not followed, so if the repository was renamed or moved, \
                 update the connection's url, repository or api_url",
            ),
            401 => Some("the token is wrong, expired or revoked"),
            403 => Some(needed_rights(kind)),
            404 => Some(
                "check that the repository and both branches exist, that pull requests are \
                 turned on, and that the token may see the repository",
            ),
            _ => None,
        };
        let message = error_message(answer.body(), token);
        ForgeError::Refused { kind, action: call.action, status, message, advice }
    }

    fn no_answer(&self, cause: TransportError, token: &Secret) -> ForgeError {
        let cause = TransportError { message: one_line(&cause.message, token), ..cause };
        ForgeError::Transport { kind: self.forge.kind, cause }
    }
}

fn needed_rights(kind: ForgeKind) -> &'static str {
    match kind {
        ForgeKind::GitHub => "the login needs write access to Contents and Pull requests",
        ForgeKind::GitLab => "the token needs the api scope and the Developer role",
        ForgeKind::Gitea => {
            "the token needs the scopes write:repository, write:issue and read:organization"
        }
    }
}

/// `text` as one segment of a path, or as one value in a query.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Whether `text` can be sent as a token in a header, and handed to git.
pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
