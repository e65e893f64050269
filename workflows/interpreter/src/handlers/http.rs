//! Sending JSON to a model or a service, with retries.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, Response, StatusCode};
use sandstep_protocol::ErrorBody;
use sandstep_protocol::forward::FORWARDED_HEADER;
use sandstep_workflow::Data;
use tokio::time::timeout;

use super::call::{MALFORMED, TIMED_OUT, cause_code};
use super::key::{EndpointAccess, MAX_ANSWER_BYTES, causes};
use super::retry::{Retries, retry_after};
use super::{HandlerError, Work};

/// A request, and how to read its answer.
pub(super) struct Exchange<'a> {
    pub access: EndpointAccess<'a>,
    pub method: Method,
    pub body: &'a Data,
    /// The `Idempotency-Key` of every try. With none, a request that timed out is not repeated: the
    /// server may still be doing its work, and would charge for it twice.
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
    /// The endpoint took the request, and gave nothing of use. Only `onFail` sends it again.
    Fruitless,
    /// It will not take this request.
    Refused,
}

fn malformed(cause: String) -> HttpFailure {
    HttpFailure { kind: FailureKind::Fruitless, code: MALFORMED.into(), cause }
}

impl Work<'_> {
    pub(super) async fn exchange(&self, exchange: Exchange<'_>) -> Result<Data, HandlerError> {
        let access = &exchange.access;
        let client = access.client()?;
        let host = access.endpoint.host();
        let limit = access.endpoint.timeout;
        let mut retries = Retries::new(exchange.retries);
        loop {
            let answer = self.until_stopped(timeout(limit, exchange.send(client))).await?;
            let timed_out = |_| {
                Err(HttpFailure {
                    kind: exchange
                        .key
                        .map_or(FailureKind::Fruitless, |_| FailureKind::Transient(None)),
                    code: TIMED_OUT.into(),
                    cause: format!("did not answer within {limit:?}"),
                })
            };
            let HttpFailure { kind, code, cause } = match answer.unwrap_or_else(timed_out) {
                Ok(output) => return Ok(access.data(&output)),
                Err(failure) => failure,
            };
            let cause = access.message(&format!("{host} {cause}"));
            let ready = match kind {
                FailureKind::Refused => Err(HandlerError::permanent(cause)),
                FailureKind::Fruitless => Err(HandlerError::retryable(cause)),
                FailureKind::Transient(asked) => {
                    self.wait_to_retry(&mut retries, asked, &cause).await
                }
            };
            ready.map_err(|halt| halt.with_code(&code))?;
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
            let bytes = bytes?;
            let too_large =
                |limit| malformed(format!("gave an answer that cannot be kept: {limit}"));
            Data::admit(&bytes).map_err(too_large)?;
            return (self.read)(&bytes).map_err(malformed);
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

/// The message of an error in the API's shape, or else the whole body.
pub(super) fn error_message(bytes: &[u8]) -> String {
    let body: Option<Data> =
        Data::admit(bytes).ok().and_then(|()| serde_json::from_slice(bytes).ok());
    let error = body.as_ref().and_then(|body| body.get("error"));
    let message = error.and_then(|error| error.get("message").unwrap_or(error).as_str());
    message.map_or_else(|| String::from_utf8_lossy(bytes).into_owned(), String::from)
}
