//! Sending JSON to a model or a service, with retries.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, Response, StatusCode, Url};
use sandstep_workflow::Data;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::call::{MALFORMED, TIMED_OUT};
use super::key::{Access, MAX_ANSWER_BYTES, causes};
use super::{Halt, Work};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A request, and how to read its answer.
pub(super) struct Exchange<'a> {
    pub access: Access<'a>,
    pub method: Method,
    pub url: Url,
    pub body: &'a Data,
    /// The `Idempotency-Key` of every try.
    pub key: Option<&'a str>,
    pub retries: u32,
    pub read: fn(&[u8]) -> Result<Data, String>,
}

/// Why a request gave nothing: its kind, its code and its cause.
struct Miss(Kind, String, String);

enum Kind {
    /// The same request may pass, perhaps only after this long.
    Transient(Option<Duration>),
    /// The endpoint answered, with nothing of use.
    Malformed,
    /// It will not take this request.
    Refused,
}

fn malformed(cause: String) -> Miss {
    Miss(Kind::Malformed, MALFORMED.into(), cause)
}

impl Work<'_> {
    pub(super) async fn exchange(&self, exchange: Exchange<'_>) -> Result<Data, Halt> {
        let access = &exchange.access;
        let (client, host, limit) =
            (access.client()?, access.endpoint.host(), access.endpoint.timeout);
        let (mut retries, mut backoff) = (exchange.retries, FIRST_PAUSE);
        loop {
            let answer = self.until_stopped(timeout(limit, exchange.send(client))).await?;
            let late = |_| {
                Err(Miss(
                    Kind::Transient(None),
                    TIMED_OUT.into(),
                    format!("did not answer within {limit:?}"),
                ))
            };
            let Miss(kind, code, cause) = match answer.unwrap_or_else(late) {
                Ok(output) => return Ok(access.data(&output)),
                Err(miss) => miss,
            };
            let cause = access.message(&format!("{host} {cause}"));
            let pause = match kind {
                Kind::Refused => return Err(Halt::permanent(cause).coded(&code)),
                Kind::Transient(Some(wait)) if wait > LONGEST_WAIT => {
                    let (asked, most) = (wait.as_secs(), LONGEST_WAIT.as_secs());
                    let cause = format!(
                        "{cause}; it asks for a wait of {asked} s, and the limit is {most} s"
                    );
                    return Err(Halt::permanent(cause).coded(&code));
                }
                // `onFail` makes its next attempt with no pause of its own.
                Kind::Transient(Some(wait)) if retries > 0 || self.facts.has_retry => wait,
                Kind::Transient(None) if retries > 0 => backoff,
                _ => return Err(Halt::passing(cause).coded(&code)),
            };
            self.observer.retry(&self.task.visit, &cause, pause);
            self.until_stopped(sleep(pause)).await?;
            retries = retries.checked_sub(1).ok_or_else(|| Halt::passing(cause).coded(&code))?;
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }
}

impl Exchange<'_> {
    async fn send(&self, client: &Client) -> Result<Data, Miss> {
        let mut request = client.request(self.method.clone(), self.url.clone()).json(self.body);
        if let Some(key) = self.access.key() {
            request = request.bearer_auth(key);
        }
        if let Some(key) = self.key {
            request = request.header("idempotency-key", key);
        }
        let response = request.send().await.map_err(broken("cannot be reached"))?;
        let status = response.status();
        let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let asked = asked.and_then(|value| retry_after(value, Timestamp::now()));
        let bytes = read(response).await;
        if status.is_success() {
            return (self.read)(&bytes?).map_err(malformed);
        }
        let cause = match status.is_redirection() {
            true => format!("answered {status}, and no redirect is followed; check base_url"),
            false => format!("answered {status}: {}", complaint(&bytes.unwrap_or_default())),
        };
        let may_pass =
            matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
                || status.is_server_error();
        let kind = if may_pass { Kind::Transient(asked) } else { Kind::Refused };
        Err(Miss(
            kind,
            format!("HTTP_{}", status.as_u16()),
            cause.trim_end_matches([':', ' ']).into(),
        ))
    }
}

fn broken(how: &'static str) -> impl Fn(reqwest::Error) -> Miss {
    move |error| {
        let cause = format!("{how}: {}", causes(&error.without_url()));
        Miss(Kind::Transient(None), "CONNECTION_FAILED".into(), cause)
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>, Miss> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken("broke off its answer"))? {
        if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
            let most = MAX_ANSWER_BYTES >> 20;
            return Err(malformed(format!("answered more than the limit of {most} MiB")));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Seconds, or a date.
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
pub(super) fn complaint(bytes: &[u8]) -> String {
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
