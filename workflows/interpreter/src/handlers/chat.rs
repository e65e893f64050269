//! The client of an OpenAI-compatible chat completions endpoint.

use std::sync::atomic::Ordering::Relaxed;

use reqwest::Method;
use sandstep_workflow::Data;
use serde_json::json;

use super::call::TIMED_OUT;
use super::http::{Exchange, error_message};
use super::{HandlerError, Work};
use crate::catalog::Model;

/// The two names of the limit on a reply. OpenAI's reasoning models refuse the first, and a server
/// that does not know the second may ignore it, and so set no limit.
const MAX_TOKENS: &str = "max_tokens";
const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";

impl Work<'_> {
    pub(super) async fn chat(
        &self,
        model: &Model,
        system: Option<&str>,
        message: &str,
    ) -> Result<Data, HandlerError> {
        let wants_completion_tokens = model.wants_completion_tokens.load(Relaxed);
        let limit = if wants_completion_tokens { MAX_COMPLETION_TOKENS } else { MAX_TOKENS };
        let mut answer = self.complete(model, &body(model, limit, system, message)).await;
        let names_the_other = |error| is_unsupported(error, MAX_COMPLETION_TOKENS);
        if limit == MAX_TOKENS && answer.as_ref().is_err_and(names_the_other) {
            let body = body(model, MAX_COMPLETION_TOKENS, system, message);
            answer = self.complete(model, &body).await;
            model.wants_completion_tokens.fetch_or(answer.is_ok(), Relaxed);
        }
        answer.map_err(with_advice)
    }

    async fn complete(&self, model: &Model, body: &Data) -> Result<Data, HandlerError> {
        self.exchange(Exchange {
            access: self.access(&model.endpoint, model.endpoint.url()).await?,
            method: Method::POST,
            body,
            key: None,
            retries: model.retries,
            read: if model.allow_truncated { completion } else { whole_completion },
        })
        .await
    }
}

fn body(model: &Model, limit: &str, system: Option<&str>, message: &str) -> Data {
    let system = system.filter(|text| !text.is_empty()).map(|text| ("system", text));
    let turns = system.into_iter().chain([("user", message)]);
    let turns = turns.map(|(role, text)| json!({"role": role, "content": text}).into());
    Data::sparse([
        ("model", Some(model.name.as_str().into())),
        ("messages", Some(Data::list(turns))),
        ("temperature", model.temperature.map(Data::from)),
        (limit, model.max_tokens.map(|most| Data::from(most.get() as usize))),
    ])
}

/// Whether the server has called something unsupported, and named this parameter. Gateways pass the
/// message on, but not always the error's `code` and `param`.
fn is_unsupported(error: &HandlerError, parameter: &str) -> bool {
    let HandlerError::Thrown(thrown) = error else { return false };
    let message = thrown.message.to_ascii_lowercase();
    thrown.code.as_deref() == Some("HTTP_400")
        && message.contains(parameter)
        && (message.contains("unsupported") || message.contains("not support"))
}

/// Names the catalog's key that would help. A `temperature` is never dropped silently.
fn with_advice(mut error: HandlerError) -> HandlerError {
    let refuses_temperature = is_unsupported(&error, "temperature");
    if let HandlerError::Thrown(thrown) = &mut error {
        if refuses_temperature {
            thrown.message += "; remove the agent's `temperature`";
        } else if thrown.code.as_deref() == Some(TIMED_OUT) {
            thrown.message += "; for a slower model, raise the agent's `timeout_ms`";
        }
    }
    error
}

fn text_at<'a>(value: &'a Data, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

fn whole_completion(bytes: &[u8]) -> Result<Data, String> {
    let output = completion(bytes)?;
    if text_at(&output, "finishReason") == Some("length") {
        return Err("cut its reply short (finish_reason length); raise the agent's `max_tokens`, \
                    or set its `allow_truncated`"
            .into());
    }
    Ok(output)
}

fn completion(bytes: &[u8]) -> Result<Data, String> {
    let body: Data = serde_json::from_slice(bytes)
        .map_err(|error| format!("answered something other than JSON ({error})"))?;
    let choice = body.get("choices").and_then(|all| all.items()?.first()).unwrap_or(&Data::Null);
    let finish_reason = text_at(choice, "finish_reason");
    let text = reply_text(choice.get("message").unwrap_or(&Data::Null))?;
    let is_blank = text.as_ref().is_none_or(|text| text.trim().is_empty());
    let has_error = body.get("error").is_some_and(|error| *error != Data::Null);
    let problem = match finish_reason {
        _ if is_blank && has_error => return Err(format!("answered: {}", error_message(bytes))),
        Some("content_filter") => Some("withheld all or part of its reply"),
        Some("error") => Some("failed in the middle of its reply"),
        Some("length") if is_blank => Some("used up `max_tokens` before it began to reply"),
        _ if text.is_none() => Some("answered no choices[0].message.content"),
        _ if is_blank => Some("gave an empty reply"),
        _ => None,
    };
    if let Some(problem) = problem {
        let why = finish_reason.map(|why| format!(" (finish_reason {why})"));
        return Err(format!("{problem}{}", why.unwrap_or_default()));
    }
    let usage = body.get("usage").filter(|usage| usage.fields().is_some()).map(|usage| {
        let tokens = |key| usage.get(key).filter(|count| count.as_f64().is_some()).cloned();
        Data::sparse([
            ("inputTokens", tokens("prompt_tokens")),
            ("outputTokens", tokens("completion_tokens")),
        ])
    });
    Ok(Data::sparse([
        ("text", text.as_deref().map(Data::from)),
        ("finishReason", finish_reason.map(Data::from)),
        ("model", text_at(&body, "model").map(Data::from)),
        ("usage", usage),
    ]))
}

/// A message's content is a string, or a list of parts. A refusal is beside it, or in a part.
fn reply_text(message: &Data) -> Result<Option<String>, String> {
    let content = message.get("content").unwrap_or(&Data::Null);
    let holders = content.items().unwrap_or_default().iter().chain([message]);
    let mut refusals = holders.filter_map(|holder| text_at(holder, "refusal"));
    if let Some(refusal) = refusals.find(|refusal| !refusal.is_empty()) {
        return Err(format!("declined: {refusal}"));
    }
    let Some(parts) = content.items() else { return Ok(content.as_str().map(String::from)) };
    let texts = parts.iter().filter(|part| text_at(part, "type") == Some("text"));
    Ok(Some(texts.filter_map(|part| text_at(part, "text")).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn answer(content: Value, finish_reason: &str) -> Vec<u8> {
        let choice = json!({"message": {"content": content}, "finish_reason": finish_reason});
        json!({"choices": [choice]}).to_string().into_bytes()
    }

    #[test]
    fn a_filtered_refused_or_empty_reply_is_an_error() {
        let refusal =
            json!([{"type": "text", "text": "Well"}, {"type": "refusal", "refusal": "no"}]);
        for (content, finish_reason, cause) in [
            (json!("The first half"), "content_filter", "withheld all or part"),
            (json!("The first half"), "error", "failed in the middle"),
            (json!(""), "length", "used up `max_tokens`"),
            (json!(null), "length", "used up `max_tokens`"),
            (json!(" \n"), "stop", "an empty reply"),
            (json!([]), "stop", "an empty reply"),
            (refusal, "stop", "declined: no"),
        ] {
            let error = completion(&answer(content, finish_reason)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        let output = whole_completion(&answer(json!("Yes"), "stop")).unwrap();
        assert_eq!(json!(output), json!({"text": "Yes", "finishReason": "stop"}));
    }
}
