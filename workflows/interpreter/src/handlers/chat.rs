//! The client of an OpenAI-compatible chat completions endpoint.

use reqwest::Method;
use sandstep_workflow::Data;
use serde_json::{Value, json};

use super::http::{Exchange, error_message};
use super::{HandlerError, Work};
use crate::catalog::Model;

impl Work<'_> {
    pub(super) async fn chat(
        &self,
        model: &Model,
        system: Option<&str>,
        message: &str,
    ) -> Result<Data, HandlerError> {
        self.exchange(Exchange {
            access: self.access(&model.endpoint, model.endpoint.url()).await?,
            method: Method::POST,
            body: &body(model, system, message),
            key: None,
            retries: model.retries,
            read: completion,
        })
        .await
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

fn completion(bytes: &[u8]) -> Result<Data, String> {
    let body: Value = serde_json::from_slice(bytes)
        .map_err(|error| format!("answered something other than JSON ({error})"))?;
    let choice = &body["choices"][0];
    let usage = &body["usage"];
    let text: String = match (&choice["message"]["content"], choice["message"]["refusal"].as_str())
    {
        (_, Some(refusal)) if !refusal.is_empty() => return Err(format!("declined: {refusal}")),
        (Value::String(text), _) => text.clone(),
        (Value::Array(parts), _) => {
            let texts = parts.iter().filter(|part| part["type"] == "text");
            texts.filter_map(|part| part["text"].as_str()).collect()
        }
        _ if !body["error"].is_null() => return Err(format!("answered: {}", error_message(bytes))),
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
