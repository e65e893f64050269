//! Builds HTTP responses for the handlers.
//!
//! A caller may read as slowly as it likes. So an answer that can be large is sent from
//! [`Payload`]s, which wait on disk and are loaded a few kilobytes at a time.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode};
use serde::Serialize;

use crate::edge::{from_invalid_query, from_lookup_error, from_store_error};
use crate::runner::Runner;
use crate::store::{InvalidQuery, LookupError, Payload, StoreError};

pub const JSON: &str = "application/json";

/// What a handler returns.
pub type ApiResult<T> = Result<T, ErrorResponse>;

/// An error with its HTTP status.
pub struct ErrorResponse {
    error: Box<ApiError>,
    status: StatusCode,
}

impl ErrorResponse {
    /// For a route whose status is part of its contract, whatever the error's code.
    pub fn with_status(error: ApiError, status: StatusCode) -> Self {
        Self { error: Box::new(error), status }
    }
}

impl From<ApiError> for ErrorResponse {
    fn from(error: ApiError) -> Self {
        let status = http_status(error.code);
        Self::with_status(error, status)
    }
}

impl From<StoreError> for ErrorResponse {
    fn from(error: StoreError) -> Self {
        from_store_error(&error).into()
    }
}

impl From<LookupError> for ErrorResponse {
    fn from(error: LookupError) -> Self {
        from_lookup_error(&error).into()
    }
}

impl From<InvalidQuery> for ErrorResponse {
    fn from(error: InvalidQuery) -> Self {
        from_invalid_query(&error).into()
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: *self.error })).into_response()
    }
}

pub fn http_status(code: ErrorCode) -> StatusCode {
    StatusCode::from_u16(code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// The bytes of these payloads, one after the other, in small pieces.
pub fn concatenate(parts: Vec<Payload>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::iter(parts).flat_map(Payload::into_pieces)
}

/// A 200 response whose body is these payloads, one after the other.
pub fn payload_response(content_type: &'static str, parts: Vec<Payload>) -> Response {
    let length: u64 = parts.iter().map(Payload::length).sum();
    let body = Body::from_stream(concatenate(parts));
    ([(CONTENT_TYPE, content_type)], [(CONTENT_LENGTH, length)], body).into_response()
}

/// A 200 response with the JSON of a value that may be large. The spool decides when to call
/// `make_value`, so that many callers cannot each have a copy in memory at once.
pub async fn json_response<T: Serialize>(
    runner: &Runner,
    make_value: impl FnOnce() -> T,
) -> Response {
    let render = || serde_json::to_vec(&make_value()).unwrap_or_default();
    let json = runner.artifacts.spool().hold_with(render).await;
    payload_response(JSON, vec![json])
}
