//! Sorting a failed conversation by what the operator should do about it.
//!
//! Mostly there is only text to go by. A wrong guess changes the advice, never what is allowed.

use git2::{ErrorClass, ErrorCode};

use crate::RemoteError;

pub(super) fn is_network(error: &git2::Error) -> bool {
    matches!(error.class(), ErrorClass::Net | ErrorClass::Http | ErrorClass::Ssl)
        || matches!(error.code(), ErrorCode::Timeout | ErrorCode::Eof)
}

pub(super) fn classify(code: ErrorCode, text: String) -> RemoteError {
    let lower = text.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    if says(&["host key verification failed"]) {
        // Before its last sentences OpenSSH prints a banner, and advice that does not apply here.
        let cause = if says(&["revoked"]) {
            "it is revoked"
        } else if says(&["has changed"]) {
            "it differs from the known one"
        } else {
            "it is not known"
        };
        RemoteError::HostKey(cause.into())
    } else if says(&["cannot redirect", "too many redirects", "unexpected redirect"]) {
        RemoteError::Redirected
    } else if says(&[
        "status code: 404",
        "not appear to be a git repository",
        "no such repository",
        "not exported",
        "repository not found",
    ]) {
        RemoteError::NotFound(text)
    } else if code == ErrorCode::Auth
        || says(&["status code: 403", "denied", "service not enabled", "dubious ownership"])
    {
        RemoteError::Denied(text)
    } else {
        RemoteError::Unreachable(text)
    }
}
