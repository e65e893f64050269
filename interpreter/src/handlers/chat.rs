//! The client of an OpenAI-compatible chat completions endpoint.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use sandstep_workflow::Data;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::key::{Access, MAX_ANSWER_BYTES, causes};
use super::{Halt, Work};
use crate::catalog::Model;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Why a request gave no text.
enum Miss {
    /// The same request may pass, perhaps only after this long.
    Transient(String, Option<Duration>),
    /// The endpoint answered, with nothing of use.
    Malformed(String),
    /// It will not take this request.
    Refused(String),
}

impl Work<'_> {
    pub(super) async fn chat(
        &self,
        model: &Model,
        system: Option<&str>,
        message: &str,
    ) -> Result<Data, Halt> {
        let access = Access::to(&model.endpoint)?;
        let (client, body) = (access.client()?, body(model, system, message));
        let (host, limit) = (model.endpoint.host(), model.endpoint.timeout);
        let said = |cause: &str| access.message(&format!("{host} {cause}"));
        let (mut retries, mut backoff) = (model.retries, FIRST_PAUSE);
        loop {
            let answer = self.until_stopped(timeout(limit, post(client, &access, &body))).await?;
            let late = |_| Err(Miss::Transient(format!("did not answer within {limit:?}"), None));
            let (cause, asked) = match answer.unwrap_or_else(late) {
                Ok(output) => return Ok(access.data(&output)),
                Err(Miss::Malformed(cause)) => return Err(Halt::passing(said(&cause))),
                Err(Miss::Refused(cause)) => return Err(Halt::permanent(said(&cause))),
                Err(Miss::Transient(cause, asked)) => (said(&cause), asked),
            };
            let pause = match asked {
                Some(wait) if wait > LONGEST_WAIT => {
                    let (asked, most) = (wait.as_secs(), LONGEST_WAIT.as_secs());
                    return Err(Halt::permanent(format!(
                        "{cause}; it asks for a wait of {asked} s, and the limit is {most} s"
                    )));
                }
                // `onFail` makes its next attempt with no pause of its own.
                Some(wait) if retries > 0 || self.facts.has_retry => wait,
                None if retries > 0 => backoff,
                _ => return Err(Halt::passing(cause)),
            };
            self.observer.retry(&self.task.visit, &cause, pause);
            self.until_stopped(sleep(pause)).await?;
            retries = retries.checked_sub(1).ok_or_else(|| Halt::passing(cause))?;
            backoff = (backoff * 2).min(LONGEST_PAUSE);
        }
    }
}

fn body(model: &Model, system: Option<&str>, message: &str) -> Data {
    let system = system.filter(|text| !text.is_empty()).map(|text| ("system", text));
    let turns = system.into_iter().chain([("user", message)]);
    let turns = turns.map(|(role, text)| json!({"role": role, "content": text}).into());
    Data::sparse([
        ("model", Some(model.name.as_str().into())),
        ("messages", Some(Data::list(turns))),
        ("temperature", model.temperature.map(Data::Number)),
        ("max_tokens", model.max_tokens.map(|most| Data::Number(most.get().into()))),
    ])
}

async fn post(client: &reqwest::Client, access: &Access<'_>, body: &Data) -> Result<Data, Miss> {
    let mut request = client.post(access.endpoint.url().clone()).json(body);
    if let Some(key) = access.key() {
        request = request.bearer_auth(key);
    }
    let response = request.send().await.map_err(broken("cannot be reached"))?;
    let status = response.status();
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let asked = asked.and_then(|value| retry_after(value, Timestamp::now()));
    let bytes = read(response).await;
    if status.is_success() {
        return completion(&bytes?).map_err(Miss::Malformed);
    }
    let cause = format!("answered {status}: {}", complaint(&bytes.unwrap_or_default()));
    let cause = cause.trim_end_matches([':', ' ']).to_owned();
    Err(match status {
        _ if status.is_redirection() => {
            Miss::Refused(format!("answered {status}, and no redirect is followed; check base_url"))
        }
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
            Miss::Transient(cause, asked)
        }
        _ if status.is_server_error() => Miss::Transient(cause, asked),
        _ => Miss::Refused(cause),
    })
}

fn broken(how: &'static str) -> impl Fn(reqwest::Error) -> Miss {
    move |error| Miss::Transient(format!("{how}: {}", causes(&error.without_url())), None)
}

async fn read(mut response: Response) -> Result<Vec<u8>, Miss> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken("broke off its answer"))? {
        if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
            let most = MAX_ANSWER_BYTES >> 20;
            return Err(Miss::Malformed(format!("answered more than the limit of {most} MiB")));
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
fn complaint(bytes: &[u8]) -> String {
    let body: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let message = body["error"]["message"].as_str().or(body["error"].as_str());
    message.map_or_else(|| String::from_utf8_lossy(bytes).into_owned(), String::from)
}

fn completion(bytes: &[u8]) -> Result<Data, String> {
    let body: Value = serde_json::from_slice(bytes)
        .map_err(|error| format!("answered something other than JSON ({error})"))?;
    let (choice, usage) = (&body["choices"][0], &body["usage"]);
    let text: String = match (&choice["message"]["content"], choice["message"]["refusal"].as_str())
    {
        (_, Some(refusal)) if !refusal.is_empty() => return Err(format!("declined: {refusal}")),
        (Value::String(text), _) => text.clone(),
        (Value::Array(parts), _) => {
            let texts = parts.iter().filter(|part| part["type"] == "text");
            texts.filter_map(|part| part["text"].as_str()).collect()
        }
        _ if !body["error"].is_null() => return Err(format!("answered: {}", complaint(bytes))),
        _ => {
            let why = choice["finish_reason"].as_str().map(|why| format!(" (finish_reason {why})"));
            return Err(format!(
                "answered no choices[0].message.content{}",
                why.unwrap_or_default()
            ));
        }
    };
    let tokens = |key| usage[key].as_u64().map(|count| Data::Number(count as f64));
    let usage = usage.is_object().then(|| {
        Data::sparse([
            ("inputTokens", tokens("prompt_tokens")),
            ("outputTokens", tokens("completion_tokens")),
        ])
    });
    Ok(Data::sparse([
        ("text", Some(text.as_str().into())),
        ("finishReason", choice["finish_reason"].as_str().map(Data::from)),
        ("model", body["model"].as_str().map(Data::from)),
        ("usage", usage),
    ]))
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
