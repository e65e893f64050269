//! Why a request to an MCP server failed, as far as the library's errors tell.

use std::error::Error;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpError;

use super::key::{EndpointAccess, MAX_ANSWER_BYTES, causes};
use super::retry::retry_after;

type TransportError = StreamableHttpError<reqwest::Error>;

pub(super) struct McpFailure {
    pub message: String,
    /// It is false only if the request surely did not reach the tool.
    pub may_have_acted: bool,
    /// The key or the request is not allowed.
    pub is_denied: bool,
    /// The server asks for the request to be sent again later.
    pub is_busy: bool,
    pub retry_after: Option<Duration>,
}

impl McpFailure {
    /// A failure of which nothing more is known.
    pub fn new(message: String) -> Self {
        Self { message, may_have_acted: true, is_denied: false, is_busy: false, retry_after: None }
    }

    pub fn of(access: &EndpointAccess<'_>, error: &(dyn Error + 'static)) -> Self {
        let error = innermost(error);
        let cause = describe(error);
        let mut failure =
            Self::new(access.message(&format!("{}: {cause}", access.endpoint.host())));
        // The library gives these two statuses only as text.
        failure.is_denied = ["HTTP 401", "HTTP 403"].iter().any(|status| cause.starts_with(status));
        failure.may_have_acted = match error.downcast_ref() {
            Some(TransportError::HttpStatus(answer)) => {
                let is_limited = answer.status == StatusCode::TOO_MANY_REQUESTS.as_u16();
                let asked = answer.retry_after.as_deref();
                failure.retry_after = asked.and_then(|value| retry_after(value, Timestamp::now()));
                failure.is_busy = is_limited || failure.retry_after.is_some();
                // A gateway can answer 503 after it has passed the request on.
                !is_limited
            }
            Some(TransportError::Client(error)) => !error.is_connect(),
            Some(TransportError::SessionExpired) => false,
            _ => !failure.is_denied,
        };
        failure
    }
}

/// Several of the library's errors hide their source.
fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::LegacyFallbackFailed { fallback, .. }), _) => {
            innermost(&**fallback)
        }
        (Some(ClientInitializeError::TransportError { error, .. }), _)
        | (_, Some(ServiceError::TransportSend(error))) => innermost(&*error.error),
        _ => error,
    }
}

/// The library's own messages name its types.
fn describe(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ServiceError::TransportClosed), _) => {
            format!("its answer broke off, or was over the limit of {} MiB", MAX_ANSWER_BYTES >> 20)
        }
        (_, Some(TransportError::Client(error))) => causes(error),
        (_, Some(TransportError::AuthRequired(_))) => "HTTP 401 Unauthorized".into(),
        (_, Some(TransportError::InsufficientScope(_))) => "HTTP 403 Forbidden".into(),
        (_, Some(TransportError::UnexpectedServerResponse(what))) => what.to_string(),
        _ => error.to_string(),
    }
}
