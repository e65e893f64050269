//! Answers and errors as HTTP.
//!
//! A caller may take its time over an answer, so one that can be large is sent from [`Payload`]s.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sandstep_policy::quote;
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode};
use serde::Serialize;

use crate::jobs::LookupError;
use crate::runner::Runner;
use crate::store::{Payload, StoreError};

pub const JSON: &str = "application/json";
/// A parser's complaint quotes the caller's text, and then lists what it expected.
pub const COMPLAINT_CHARS: usize = 600;

pub type Reply<T> = Result<T, Failure>;

pub struct Failure {
    error: Box<ApiError>,
    status: StatusCode,
}

impl Failure {
    /// For a route whose status is part of its contract, whatever the error's code.
    pub fn with_status(error: ApiError, status: StatusCode) -> Self {
        Self { error: Box::new(error), status }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let status = status_of(error.code);
        Self::with_status(error, status)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        ApiError::from(error).into()
    }
}

impl From<LookupError> for Failure {
    fn from(error: LookupError) -> Self {
        ApiError::from(error).into()
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        ApiError::new(ErrorCode::NotFound, quote(rejection.body_text())).into()
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        let complaint = quote(rejection.body_text()).up_to(COMPLAINT_CHARS);
        ApiError::new(ErrorCode::InvalidRequest, complaint).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: *self.error })).into_response()
    }
}

pub fn status_of(code: ErrorCode) -> StatusCode {
    StatusCode::from_u16(code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// These texts, one after the other.
pub fn pieces(texts: Vec<Payload>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::iter(texts).flat_map(Payload::into_pieces)
}

/// An answer that consists of these texts.
pub fn of_texts(content_type: &'static str, texts: Vec<Payload>) -> Response {
    let length: u64 = texts.iter().map(Payload::length).sum();
    let body = Body::from_stream(pieces(texts));
    ([(CONTENT_TYPE, content_type)], [(CONTENT_LENGTH, length)], body).into_response()
}

/// An answer whose size the policy or other callers decide.
pub async fn of_value<T: Serialize>(runner: &Runner, value: impl FnOnce() -> T) -> Response {
    let render = || serde_json::to_vec(&value()).unwrap_or_default();
    of_texts(JSON, vec![runner.artifacts.spool().hold_with(render).await])
}
