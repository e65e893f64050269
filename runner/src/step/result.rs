//! A container step's result, gathered within its limits.

use sandstep_policy::{Limits, format_size};
use sandstep_protocol::{ApiError, ErrorCode, Json};

use super::ndjson::Events;
use crate::admit::Delivery;

pub enum Collector {
    /// One JSON value: all of stdout, or a sidecar's answer.
    Value {
        text: Vec<u8>,
        limit: u64,
    },
    Events(Events),
}

impl Collector {
    pub fn new(delivery: &Delivery, limits: &Limits) -> Self {
        match delivery {
            Delivery::Ndjson => Self::Events(Events::new(limits)),
            _ => Self::Value { text: Vec::new(), limit: limits.result_bytes },
        }
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<(), ApiError> {
        match self {
            Self::Events(events) => events.add(bytes),
            Self::Value { text, limit } if (text.len() + bytes.len()) as u64 > *limit => {
                Err(too_large("the result is", format_size(*limit), "result_bytes"))
            }
            Self::Value { text, .. } => {
                text.extend(bytes);
                Ok(())
            }
        }
    }

    /// What has come so far of a single value.
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Value { text, .. } => text,
            Self::Events(_) => &[],
        }
    }

    /// The result and, for ndjson, the events.
    pub fn finish(self) -> Result<(Json, Option<Vec<Json>>), ApiError> {
        match self {
            Self::Events(events) => events.finish().map(|(result, all)| (result, Some(all))),
            Self::Value { text, .. } if text.trim_ascii().is_empty() => Ok((Json::null(), None)),
            Self::Value { text, .. } => Json::parse(&text).map(|v| (v, None)).map_err(|cause| {
                let message = format!(
                    "the result is not one JSON value ({cause}); send everything else to stderr"
                );
                ApiError::new(ErrorCode::InvalidResult, message)
            }),
        }
    }
}

pub fn too_large(subject: &str, limit: String, key: &str) -> ApiError {
    let message = format!("{subject} over the limit of {limit} (limits.{key})");
    ApiError::new(ErrorCode::ResultTooLarge, message)
}
