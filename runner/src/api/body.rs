//! Reading a request's body, within limits of size and time.

use std::fmt;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use http_body_util::BodyExt;
use sandstep_policy::{format_size, quote};
use sandstep_protocol::{ApiError, ErrorCode};
use serde::Deserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::reply::COMPLAINT_CHARS;
use crate::jobs::BodyPermit;
use crate::runner::Runner;
use crate::store::{Payload, StoreError};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is taken in and thrown away.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// All fields but `inputs` together, white space aside. That is more than their own limits allow,
/// with every character escaped.
const FIELDS_BYTES: usize = 3584 << 10;
/// Their list items and table entries together, likewise.
const FIELDS_VALUES: usize = 10_000;

pub async fn read(
    mut body: Body,
    headers: &HeaderMap,
    runner: &Runner,
) -> Result<(Payload, BodyPermit), ApiError> {
    let limit = runner.policy().limits().request_bytes;
    if body.size_hint().lower() > limit {
        // A caller who waits to be asked for the body would take a read for that.
        if !headers.contains_key(EXPECT) {
            discard(body);
        }
        return Err(too_large(limit));
    }
    let Ok(received) = tokio::time::timeout(TIMEOUT, receive(&mut body, limit, runner)).await
    else {
        let message = format!("the body did not arrive within {} s", TIMEOUT.as_secs());
        return Err(ApiError::new(ErrorCode::RequestTimeout, message));
    };
    received.inspect_err(|_| discard(body))
}

async fn receive(
    body: &mut Body,
    limit: u64,
    runner: &Runner,
) -> Result<(Payload, BodyPermit), ApiError> {
    let mut buffer = runner.artifacts.spool().buffer();
    let mut permit = BodyPermit::default();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|cause| {
            ApiError::new(ErrorCode::MalformedJson, format!("the body is cut off: {cause}"))
        })?;
        let Some(data) = frame.data_ref() else { continue };
        if buffer.length() + data.len() as u64 > limit {
            return Err(too_large(limit));
        }
        runner.jobs.queue.reserve_body(&mut permit, data.len())?;
        buffer.add(data).await.map_err(StoreError::Io)?;
    }
    Ok((buffer.finish(), permit))
}

/// Many clients read no answer until they have sent everything. The answer does not wait for this.
fn discard(mut body: Body) {
    let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, rest));
}

fn too_large(limit: u64) -> ApiError {
    let limit = format_size(limit);
    let message = format!("the body is over the limit of {limit} (limits.request_bytes)");
    ApiError::new(ErrorCode::BodyTooLarge, message)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = serde_json::from_slice::<&RawValue>(bytes).map(RawValue::get).map_err(|cause| {
        ApiError::new(ErrorCode::MalformedJson, format!("the body is not JSON: {cause}"))
    })?;
    // serde would take a list for the fields in order.
    if !text.starts_with('{') {
        return Err(ApiError::new(ErrorCode::InvalidRequest, "the body must be a JSON object"));
    }
    check_bulk(text)?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |cause| ApiError::new(ErrorCode::InvalidRequest, quote(cause).up_to(COMPLAINT_CHARS)),
    )
}

/// Parsed, a long list of short values takes many times the room of its text, and so does a
/// complaint that quotes a long string. So such a field is refused while it is still text.
fn check_bulk(object: &str) -> Result<(), ApiError> {
    if object.len() <= FIELDS_VALUES {
        return Ok(());
    }
    let mut parser = serde_json::Deserializer::from_str(object);
    match parser.deserialize_map(BulkCheck) {
        Ok(None) => Ok(()),
        Err(cause) => Err(ApiError::new(ErrorCode::InvalidRequest, quote(cause))),
        Ok(Some(field)) => {
            let limit = format_size(FIELDS_BYTES as u64);
            let message = format!(
                "{}: it is far too large; all fields but `inputs` together may have {limit} of \
                 text and {FIELDS_VALUES} values",
                quote(field)
            );
            Err(ApiError::new(ErrorCode::InvalidRequest, message))
        }
    }
}

/// Finds the field with which a request goes over [`FIELDS_BYTES`] or [`FIELDS_VALUES`].
struct BulkCheck;

impl<'de> Visitor<'de> for BulkCheck {
    type Value = Option<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut bulk = Bulk::default();
        let mut culprit = None;
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            if culprit.is_none() && name != "inputs" {
                bulk.bytes += name.len();
                bulk.add(value.get());
                if bulk.is_too_much() {
                    culprit = Some(name);
                }
            }
        }
        Ok(culprit)
    }
}

#[derive(Default)]
struct Bulk {
    bytes: usize,
    values: usize,
}

impl Bulk {
    fn is_too_much(&self) -> bool {
        self.bytes > FIELDS_BYTES || self.values > FIELDS_VALUES
    }

    /// Counts a valid JSON value. Commas are what separates values, unless they are in a string.
    fn add(&mut self, json: &str) {
        let mut in_string = false;
        let mut escaped = false;
        for byte in json.bytes() {
            match byte {
                _ if self.is_too_much() => return,
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                b',' if !in_string => self.values += 1,
                _ if !in_string && byte.is_ascii_whitespace() => continue,
                _ => {}
            }
            self.bytes += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use sandstep_protocol::ShellRequest;

    use super::*;

    const BODY: &str =
        "{\n\"connection\": \"c\", \"image\": \"i\",\n\"branch\": \"b\", \"command\": \"x\"}";

    #[test]
    fn a_body_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff} {}\r\n", BODY.replace('\n', "\r\n"));
        let clean = parse::<ShellRequest>(BODY.as_bytes()).unwrap();
        assert_eq!(parse::<ShellRequest>(saved.as_bytes()).unwrap(), clean);
    }

    #[test]
    fn only_commas_between_values_count_against_the_limit() {
        let with = |field: &str, value: &str| check_bulk(&format!("{{\"{field}\": {value}}}"));
        let list = format!("[{}0]", "0,".repeat(FIELDS_VALUES + 1));
        assert!(with("secrets", &list).unwrap_err().message.starts_with("secrets: "));
        with("inputs", &list).unwrap();
        with("command", &format!("\"\\\"{list}\\\\\"")).unwrap();
    }

    #[test]
    fn a_damaged_body_is_read_or_refused_as_the_callers_fault() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..5000 {
            let mut bytes = BODY.as_bytes().to_vec();
            bytes[rng.usize(..BODY.len())] = rng.u8(..);
            bytes.truncate(rng.usize(..BODY.len() * 4));
            match parse::<ShellRequest>(&bytes) {
                Ok(_) => assert!(serde_json::from_slice::<serde_json::Value>(&bytes).is_ok()),
                Err(error) => assert_eq!(error.code.status(), 400),
            }
        }
    }
}
