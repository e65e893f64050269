//! Values as Temporal carries them.
//!
//! Every handler takes its argument raw and reads it here. The SDK's own decoding would fail the
//! workflow's task, over and over, on one signal of the wrong shape.

use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_common::data_converters::RawValue;
use temporalio_common::protos::temporal::api::common::v1::Payload;

/// A server's usual limit is 2 MiB, with the payload's metadata.
pub const MAX_BYTES: usize = 2_000_000;
const ENCODING: &str = "encoding";
const JSON: &[u8] = b"json/plain";

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("it is {0} bytes, and a Temporal payload holds {MAX_BYTES}")]
    TooLarge(usize),
    #[error("it takes one argument, and got {0}")]
    Count(usize),
    #[error("its encoding is not json/plain")]
    Encoding,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub fn write(value: &impl Serialize) -> Result<RawValue, PayloadError> {
    let data = serde_json::to_vec(value)?;
    if data.len() > MAX_BYTES {
        return Err(PayloadError::TooLarge(data.len()));
    }
    let metadata = [(ENCODING.to_owned(), JSON.to_vec())].into();
    Ok(RawValue::new(vec![Payload { metadata, data, ..Payload::default() }]))
}

pub fn read<T: DeserializeOwned>(payloads: &[Payload]) -> Result<T, PayloadError> {
    let [payload] = payloads else { return Err(PayloadError::Count(payloads.len())) };
    if payload.metadata.get(ENCODING).is_none_or(|encoding| encoding != JSON) {
        return Err(PayloadError::Encoding);
    }
    Ok(serde_json::from_slice(&payload.data)?)
}

pub fn size(value: &RawValue) -> usize {
    value.payloads.iter().map(|payload| payload.data.len()).sum()
}
