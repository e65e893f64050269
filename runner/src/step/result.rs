//! A container step's result, gathered within its limits.

use bytes::Bytes;
use sandstep_policy::{Limits, format_size};
use sandstep_protocol::{ApiError, ErrorCode, Json};

use super::Task;
use super::ndjson::{self, LimitCheck, NdjsonError};
use crate::admit::ResultTransport;
use crate::store::{Buffer, StoreError, block_in_place_if_large};

/// Takes what the step sends as it comes, and parses it only when the step is over.
pub struct Collector {
    limits: Limits,
    /// For ndjson. Without it, the result is one JSON value: all of stdout, or a sidecar's answer.
    tally: Option<LimitCheck>,
    text: Collected,
}

enum Collected {
    InMemory(Vec<u8>),
    Spooled(Buffer),
    Loaded(Bytes),
}

impl Collector {
    pub fn new(delivery: &ResultTransport, limits: &Limits) -> Self {
        let tally = matches!(delivery, ResultTransport::Ndjson).then(LimitCheck::default);
        Self { limits: limits.clone(), tally, text: Collected::InMemory(Vec::new()) }
    }

    /// Lets a large result wait on disk while the step runs. Call it before the first
    /// [`add`](Self::add), and [`load`](Self::load) after the last.
    pub fn keep_out_of_memory(&mut self, task: Task<'_>) {
        self.text = Collected::Spooled(task.runner.artifacts.spool().buffer());
    }

    pub async fn add(&mut self, bytes: &[u8]) -> Result<(), ApiError> {
        let length = self.length() + bytes.len() as u64;
        let limit = self.limits.result_bytes;
        match &mut self.tally {
            Some(tally) => tally.add(bytes, &self.limits)?,
            None if length > limit => {
                return Err(too_large("the result is", format_size(limit), "result_bytes"));
            }
            None => {}
        }
        match &mut self.text {
            Collected::InMemory(text) => text.extend(bytes),
            Collected::Spooled(buffer) => buffer.add(bytes).await.map_err(StoreError::Io)?,
            Collected::Loaded(text) => *text = [text, bytes].concat().into(),
        }
        Ok(())
    }

    /// Brings the text into memory. A large one waits for its turn, which the job then keeps.
    pub async fn load(&mut self, task: Task<'_>) -> Result<(), ApiError> {
        let text = match std::mem::replace(&mut self.text, Collected::Loaded(Bytes::new())) {
            Collected::InMemory(text) => text.into(),
            Collected::Loaded(text) => text,
            Collected::Spooled(buffer) => {
                let text = buffer.finish();
                if let Some(turn) =
                    task.runner.artifacts.spool().permit_to_load(text.length()).await
                {
                    // Other jobs now wait for this one, so it may no longer wait for its caller.
                    task.job.feed().stop_waiting_for_submitter();
                    task.job.hold_result_permit(turn);
                }
                text.load().await.map_err(StoreError::Io)?
            }
        };
        self.text = Collected::Loaded(text);
        Ok(())
    }

    /// What the step sent, as far as it is in memory.
    pub fn text(&self) -> &[u8] {
        match &self.text {
            Collected::InMemory(text) => text,
            Collected::Loaded(text) => text,
            Collected::Spooled(_) => &[],
        }
    }

    /// The result and, for ndjson, the events.
    pub fn finish(self) -> Result<(Json, Option<Vec<Json>>), ApiError> {
        if let Collected::Spooled(_) = self.text {
            return Err(ApiError::new(ErrorCode::Internal, "the step's result was never loaded"));
        }
        block_in_place_if_large(self.length(), || {
            if self.tally.is_none() {
                return one_value(self.text()).map(|result| (result, None));
            }
            let events = ndjson::parse_events(self.text(), &self.limits)?;
            drop(self.text);
            Ok((ndjson::find_result(&events, &self.limits)?, Some(events)))
        })
    }

    fn length(&self) -> u64 {
        match &self.text {
            Collected::Spooled(buffer) => buffer.length(),
            _ => self.text().len() as u64,
        }
    }
}

fn one_value(text: &[u8]) -> Result<Json, ApiError> {
    if text.trim_ascii().is_empty() {
        return Ok(Json::null());
    }
    Json::parse(text).map_err(|cause| {
        let message =
            format!("the result is not one JSON value ({cause}); send everything else to stderr");
        ApiError::new(ErrorCode::InvalidResult, message)
    })
}

impl From<NdjsonError> for ApiError {
    fn from(error: NdjsonError) -> Self {
        let code = match error {
            NdjsonError::InvalidEvent { .. } => ErrorCode::InvalidResult,
            NdjsonError::EventsTooLarge { .. }
            | NdjsonError::TooManyLines { .. }
            | NdjsonError::ResultTooLarge { .. } => ErrorCode::ResultTooLarge,
        };
        Self::new(code, error)
    }
}

fn too_large(subject: &str, limit: String, key: &str) -> ApiError {
    let message = format!("{subject} over the limit of {limit} (limits.{key})");
    ApiError::new(ErrorCode::ResultTooLarge, message)
}
