//! The headers that a request for a job may have: `Idempotency-Key`, `Accept` and `traceparent`.

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use sandstep_protocol::{ApiError, ErrorCode, NDJSON};
use sandstep_traces::TraceParent;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::jobs::json_line;
use crate::store::IdempotencyKey;

const MAX_KEY_BYTES: usize = 255;

/// The request's idempotency key, if it has one, with a hash of the request.
pub fn idempotency_key(
    headers: &HeaderMap,
    request: &impl Serialize,
) -> Result<Option<IdempotencyKey>, ApiError> {
    let mut values = headers.get_all("idempotency-key").iter();
    let Some(value) = values.next() else { return Ok(None) };
    let is_only_one = values.next().is_none();
    match value.to_str() {
        Ok(name) if is_only_one && (1..=MAX_KEY_BYTES).contains(&name.len()) => {
            Ok(Some(IdempotencyKey { name: name.to_owned(), request_hash: request_hash(request) }))
        }
        _ => {
            let message =
                format!("Idempotency-Key: give one, of 1 to {MAX_KEY_BYTES} ASCII characters");
            Err(ApiError::new(ErrorCode::InvalidRequest, message))
        }
    }
}

/// Hashes the parsed request, so the caller's layout and order of fields do not matter. The hash
/// is stored with the job: if it changed, a repeat after an upgrade would be refused as a conflict.
fn request_hash(request: &impl Serialize) -> String {
    hex::encode(Sha256::digest(json_line(request)))
}

/// Whether the caller asks for a live stream of events.
pub fn wants_stream(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut media_types = lists.flat_map(|list| list.split([',', ';']));
    media_types.any(|media_type| media_type.trim().eq_ignore_ascii_case(NDJSON))
}

/// The caller's place in a trace. As W3C's standard says, an invalid or repeated header is ignored.
pub fn traceparent(headers: &HeaderMap) -> Option<String> {
    let mut values = headers.get_all("traceparent").iter();
    let value = values.next().filter(|_| values.next().is_none())?;
    Some(TraceParent::parse(value.to_str().ok()?)?.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::StepRequest;

    const COMMON: &str = r#""network":"none","memory":"1g","cpus":2.0,"timeoutMs":1000,"env":{"A":"b"},"secrets":["S"],"labels":{"l":"v"}"#;

    fn hash_of_line(json: &str) -> String {
        hex::encode(Sha256::digest(format!("{json}\n")))
    }

    #[test]
    fn a_request_is_hashed_in_the_field_order_that_stored_hashes_have() {
        let own = r#""branch":"b","command":"x","push":false,"cache":"c""#;
        let shell = format!(r#"{{"connection":"c","image":"i",{own},{COMMON}}}"#);
        let request = StepRequest::Shell(serde_json::from_str(&shell).unwrap());
        assert_eq!(request_hash(&request), hash_of_line(&shell));

        let own = r#""command":"x","inputs":{},"transport":"sidecar","sidecar":{"port":1},"inputFile":true,"checkout":"b","checkoutFallback":true"#;
        let container = format!(r#"{{"connection":"c","image":"i",{own},{COMMON}}}"#);
        let request = StepRequest::Container(serde_json::from_str(&container).unwrap());
        assert_eq!(request_hash(&request), hash_of_line(&container));
    }
}
