//! Collects a container step's result, from its stdout or from a sidecar's answer.
//!
//! The bytes are hostile. While the step runs they are only counted and buffered, on disk if they
//! are many. They are parsed after the step has stopped, one large result at a time, so that many
//! steps together cannot use up the runner's memory.

use bytes::Bytes;
use sandstep_policy::{Limits, format_size};
use sandstep_protocol::{Json, JsonError};

use super::context::StepContext;
use super::excerpt::Excerpt;
use super::ndjson::{self, NdjsonError};
use crate::admit::ResultTransport;
use crate::secrets::Mask;
use crate::store::{Buffer, StoreError, block_in_place_if_large};

/// A container step's result, with secrets masked.
pub struct StepResult {
    pub value: Json,
    /// Every event, for the ndjson transport.
    pub events: Option<Vec<Json>>,
}

/// Why a step's result cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ResultError {
    #[error("the result is over the limit of {} (limits.result_bytes)", format_size(*limit))]
    TooLarge { limit: u64 },
    #[error("the result is not one JSON value ({0}); send everything else to stderr")]
    NotJson(JsonError),
    #[error(transparent)]
    Ndjson(#[from] NdjsonError),
    /// The runner could not buffer the result on disk, or read it back.
    #[error(transparent)]
    Buffer(#[from] StoreError),
}

pub struct ResultCollector {
    format: Format,
    limits: Limits,
    buffer: Buffer,
}

enum Format {
    /// All of the bytes together are one JSON value.
    OneValue,
    Ndjson(ndjson::LimitCheck),
}

impl ResultCollector {
    pub fn new(context: StepContext<'_>, transport: &ResultTransport) -> Self {
        let format = match transport {
            ResultTransport::Stdout | ResultTransport::Sidecar(_) => Format::OneValue,
            ResultTransport::Ndjson => Format::Ndjson(ndjson::LimitCheck::default()),
        };
        let buffer = context.runner.artifacts.spool().buffer();
        Self { format, limits: context.limits().clone(), buffer }
    }

    /// Takes the next bytes, and fails as soon as the result is over a limit.
    pub async fn add(&mut self, bytes: &[u8]) -> Result<(), ResultError> {
        match &mut self.format {
            Format::Ndjson(limit_check) => limit_check.add(bytes, &self.limits)?,
            Format::OneValue => {
                let limit = self.limits.result_bytes;
                if self.buffer.length() + bytes.len() as u64 > limit {
                    return Err(ResultError::TooLarge { limit });
                }
            }
        }
        Ok(self.buffer.add(bytes).await.map_err(StoreError::Io)?)
    }

    /// Parses what was collected, and masks the step's secrets in it.
    pub async fn into_result(self, context: StepContext<'_>) -> Result<StepResult, ResultError> {
        let text = load(context, self.buffer).await?;
        block_in_place_if_large(text.len() as u64, || {
            let result = match self.format {
                Format::OneValue => parse_one_value(text)?,
                Format::Ndjson(_) => parse_ndjson(text, &self.limits)?,
            };
            Ok(mask_result(result, context.mask()))
        })
    }

    /// Returns a masked excerpt of what was collected, for an error message.
    pub async fn into_excerpt(self, context: StepContext<'_>) -> Excerpt {
        let text = load(context, self.buffer).await.unwrap_or_default();
        block_in_place_if_large(text.len() as u64, || Excerpt::of(&context.mask().bytes(&text)))
    }
}

/// Brings the bytes into memory. For a large result that takes a permit, which the job then holds
/// until the result has been stored.
async fn load(context: StepContext<'_>, buffer: Buffer) -> Result<Bytes, StoreError> {
    let payload = buffer.finish();
    if let Some(permit) = context.runner.artifacts.spool().permit_to_load(payload.length()).await {
        context.job.hold_result_permit(permit);
    }
    payload.load().await.map_err(StoreError::Io)
}

/// A step that prints nothing has the result `null`.
fn parse_one_value(text: Bytes) -> Result<StepResult, ResultError> {
    if text.trim_ascii().is_empty() {
        return Ok(StepResult { value: Json::null(), events: None });
    }
    let value = Json::parse(&text).map_err(ResultError::NotJson)?;
    Ok(StepResult { value, events: None })
}

fn parse_ndjson(text: Bytes, limits: &Limits) -> Result<StepResult, ResultError> {
    let events = ndjson::parse_events(&text, limits)?;
    // The text is freed first, since finding the result copies a part of the events.
    drop(text);
    let value = ndjson::find_result(&events, limits)?;
    Ok(StepResult { value, events: Some(events) })
}

fn mask_result(result: StepResult, mask: &Mask) -> StepResult {
    if mask.is_empty() {
        return result;
    }
    let mask_all = |events: Vec<Json>| events.into_iter().map(|event| mask.json(event)).collect();
    StepResult { value: mask.json(result.value), events: result.events.map(mask_all) }
}
