//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use sandstep_policy::format_size;
use sandstep_protocol::{ApiError, ErrorCode};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::jobs::{BodyPermit, Queue};

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn read(
    mut body: Body,
    limit: u64,
    queue: &Queue,
) -> Result<(Vec<u8>, BodyPermit), ApiError> {
    let receive = async {
        let (mut bytes, mut permit) = (Vec::new(), BodyPermit::default());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| {
                ApiError::new(ErrorCode::MalformedJson, format!("the body is cut off: {cause}"))
            })?;
            let Some(data) = frame.data_ref() else { continue };
            if (bytes.len() + data.len()) as u64 > limit {
                let limit = format_size(limit);
                let message =
                    format!("the body is over the limit of {limit} (limits.request_bytes)");
                return Err(ApiError::new(ErrorCode::BodyTooLarge, message));
            }
            queue.hold(&mut permit, data.len())?;
            bytes.extend(data);
        }
        Ok((bytes, permit))
    };
    let outcome = tokio::time::timeout(TIMEOUT, receive).await.unwrap_or_else(|_| {
        let message = format!("the body did not arrive within {} s", TIMEOUT.as_secs());
        Err(ApiError::new(ErrorCode::RequestTimeout, message))
    });
    if outcome.as_ref().is_err_and(|error| error.code != ErrorCode::RequestTimeout) {
        // Many clients read no answer until they have sent everything.
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), discard).await;
    }
    outcome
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
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |cause| ApiError::new(ErrorCode::InvalidRequest, format!("{:.1000}", cause.to_string())),
    )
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
