//! Sending JSON to a model or a service, with retries.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, Response, StatusCode};
use sandstep_protocol::ErrorBody;
use sandstep_protocol::forward::FORWARDED_HEADER;
use sandstep_workflow::Data;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::call::{MALFORMED, TIMED_OUT, cause_code};
use super::key::{EndpointAccess, MAX_ANSWER_BYTES, causes};
use super::{HandlerError, Work};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A request, and how to read its answer.
pub(super) struct Exchange<'a> {
    pub access: EndpointAccess<'a>,
    pub method: Method,
    pub body: &'a Data,
    /// The `Idempotency-Key` of every try.
    pub key: Option<&'a str>,
    pub retries: u32,
    pub read: fn(&[u8]) -> Result<Data, String>,
}

/// Why a request gave no output.
struct HttpFailure {
    kind: FailureKind,
    /// A flow's `cause_code`.
    code: String,
    cause: String,
}

enum FailureKind {
    /// The same request may succeed, perhaps only after this long.
    Transient(Option<Duration>),
    /// The endpoint answered, with nothing of use.
    Malformed,
    /// It will not take this request.
    Refused,
}

fn malformed(cause: String) -> HttpFailure {
    HttpFailure { kind: FailureKind::Malformed, code: MALFORMED.into(), cause }
}

impl Work<'_> {
    pub(super) async fn exchange(&self, exchange: Exchange<'_>) -> Result<Data, HandlerError> {
        let access = &exchange.access;
        let client = access.client()?;
        let host = access.endpoint.host();
        let limit = access.endpoint.timeout;
        let mut retries = exchange.retries;
        let mut backoff = FIRST_PAUSE;
        loop {
            let answer = self.until_stopped(timeout(limit, exchange.send(client))).await?;
            let timed_out = |_| {
                Err(HttpFailure {
                    kind: FailureKind::Transient(None),
                    code: TIMED_OUT.into(),
                    cause: format!("did not answer within {limit:?}"),
                })
            };
            let HttpFailure { kind, code, cause } = match answer.unwrap_or_else(timed_out) {
                Ok(output) => return Ok(access.data(&output)),
                Err(failure) => failure,
            };
            let cause = access.message(&format!("{host} {cause}"));
            let pause = match kind {
                FailureKind::Refused => return Err(HandlerError::permanent(cause).with_code(&code)),
                FailureKind::Transient(Some(wait)) if wait > MAX_RETRY_AFTER => {
                    let asked = wait.as_secs();
                    let most = MAX_RETRY_AFTER.as_secs();
                    let cause = format!(
                        "{cause}; it asks for a wait of {asked} s, and the limit is {most} s"
                    );
                    return Err(HandlerError::permanent(cause).with_code(&code));
                }
                // `onFail` makes its next attempt with no pause of its own.
                FailureKind::Transient(Some(wait)) if retries > 0 || self.facts.has_retry => wait,
                FailureKind::Transient(None) if retries > 0 => backoff,
                _ => return Err(HandlerError::retryable(cause).with_code(&code)),
            };
            self.observer.retry(&self.task.visit, &cause, pause);
            self.until_stopped(sleep(pause)).await?;
            retries = retries
                .checked_sub(1)
                .ok_or_else(|| HandlerError::retryable(cause).with_code(&code))?;
            backoff = (backoff * 2).min(MAX_PAUSE);
        }
    }
}

impl Exchange<'_> {
    async fn send(&self, client: &Client) -> Result<Data, HttpFailure> {
        let mut request = client.request(self.method.clone(), self.access.url()).json(self.body);
        if let Some(key) = self.access.key() {
            request = request.bearer_auth(key);
        }
        if let Some(key) = self.key {
            request = request.header("idempotency-key", key);
        }
        let is_via_runner = self.access.is_via_runner();
        let how = if is_via_runner {
            "cannot be reached through the runner"
        } else {
            "cannot be reached"
        };
        let response = request.send().await.map_err(connection_failure(how))?;
        if is_via_runner && !response.headers().contains_key(FORWARDED_HEADER) {
            return Err(runner_failure(&read(response, None).await?));
        }
        let status = response.status();
        let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let asked = asked.and_then(|value| retry_after(value, Timestamp::now()));
        let transfer = self.access.endpoint.transfer;
        let bytes = read(response, transfer.max_response_bytes).await;
        if status.is_success() {
            return (self.read)(&bytes?).map_err(malformed);
        }
        let cause = if status.is_redirection() {
            format!("answered {status}, and {}; check base_url", transfer.redirect_rule())
        } else {
            format!("answered {status}: {}", error_message(&bytes.unwrap_or_default()))
        };
        let is_retryable =
            matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
                || status.is_server_error();
        let kind = if is_retryable { FailureKind::Transient(asked) } else { FailureKind::Refused };
        Err(HttpFailure {
            kind,
            code: format!("HTTP_{}", status.as_u16()),
            cause: cause.trim_end_matches([':', ' ']).into(),
        })
    }
}

/// The runner answered with an error of its own, in the server's place.
fn runner_failure(body: &[u8]) -> HttpFailure {
    let Ok(ErrorBody { error }) = serde_json::from_slice(body) else {
        return malformed("cannot be reached: the runner's answer cannot be read".into());
    };
    let kind = if error.retryable { FailureKind::Transient(None) } else { FailureKind::Refused };
    let cause = format!("gave no answer through the runner: {}", error.message);
    HttpFailure { kind, code: cause_code(error.code).unwrap_or_default(), cause }
}

fn connection_failure(how: &'static str) -> impl Fn(reqwest::Error) -> HttpFailure {
    move |error| {
        let cause = format!("{how}: {}", causes(&error.without_url()));
        HttpFailure { kind: FailureKind::Transient(None), code: "CONNECTION_FAILED".into(), cause }
    }
}

async fn read(mut response: Response, own_limit: Option<usize>) -> Result<Vec<u8>, HttpFailure> {
    let mut bytes = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(connection_failure("broke off its answer"))?
    {
        if let Some(most) = own_limit.filter(|most| bytes.len() + chunk.len() > *most) {
            return Err(malformed(format!("answered more than its max_response_bytes of {most}")));
        }
        if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
            let most = MAX_ANSWER_BYTES >> 20;
            return Err(malformed(format!("answered more than the limit of {most} MiB")));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Reads a `Retry-After` header, which holds seconds or a date.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    match value.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        Ok(_) => None,
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(value).ok()?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        }
    }
}

/// The message of an error in the API's shape, or else the whole body.
pub(super) fn error_message(bytes: &[u8]) -> String {
    let body: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let message = body["error"]["message"].as_str().or(body["error"].as_str());
    message.map_or_else(|| String::from_utf8_lossy(bytes).into_owned(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (value, millis) in [
            ("7", Some(7000)),
            (" 0.25 ", Some(250)),
            ("Thu, 01 Jan 2026 00:01:00 GMT", Some(60_000)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("1e400", Some(Duration::MAX.as_millis())),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(value, now).map(|wait| wait.as_millis()), millis, "{value}");
        }
    }
}
