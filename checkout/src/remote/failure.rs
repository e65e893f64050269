//! Sorts a failed conversation into a [`RemoteError`], which tells the operator what to do.
//!
//! Mostly there is only the server's text to go by, so this matches phrases that git, OpenSSH and
//! the large forges are known to print. A wrong guess changes the advice and whether a caller tries
//! again, but never what is allowed. A caller may retry for ever, so a failure is retryable only if
//! it is known to be temporary.

use std::io;

use git2::{ErrorClass, ErrorCode};

use crate::error::RemoteError;

/// The server itself calls the failure temporary. This overrides the lists below.
const TEMPORARY: &[&str] = &["temporar", "try again later", "rate limit"];

/// The credential may fetch, but not push.
const READ_ONLY: &[&str] = &[
    // GitHub
    "marked as read only",
    "write access to repository not granted",
    // GitLab
    "does not have write access",
    "not allowed to push code",
    "not allowed to upload code",
    // Bitbucket
    "key is read-only",
    // Azure DevOps
    "tf401027",
];

/// There is no such repository or host, or the credential may not see it.
const NOT_FOUND: &[&str] = &[
    // git
    "not appear to be a git repository",
    "no such repository",
    "not exported",
    // GitHub
    "repository not found",
    // GitLab
    "could not be found or you don't have permission",
    "project you were looking for could not be found",
    // Bitbucket
    "repository either does not exist",
    "repository does not exist",
    // Azure DevOps
    "tf401019",
    // The resolver
    "name or service not known",
];

/// The credential was refused.
const DENIED: &[&str] = &[
    "denied",
    "authentication",
    "unauthorized",
    "not allowed",
    "service not enabled",
    "dubious ownership",
];

/// The network failed, or the server is down or overloaded.
const OUTAGE: &[&str] = &[
    "timed out",
    "connection refused",
    "connection reset",
    "connection closed",
    "closed by remote host",
    "broken pipe",
    "unreachable",
    "no route to host",
    "exchange_identification",
    "hung up unexpectedly",
    "early eof",
    "unexpected eof",
    "incomplete pack",
    "could not read refs from remote",
    "could not read from remote",
    "internal server error",
    "service unavailable",
    "too many connections",
];

/// Whether libgit2 failed because of the conversation, and not because of the mirror.
pub(super) fn is_network_error(error: &git2::Error) -> bool {
    error.class() == ErrorClass::Net || matches!(error.code(), ErrorCode::Timeout | ErrorCode::Eof)
}

/// Whether the other side closed the connection.
pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

/// Sorts a failed read or write. It is retryable unless the server sent something invalid.
pub(super) fn classify_io(error: &io::Error, sanitize: impl FnOnce(&str) -> String) -> RemoteError {
    match error.kind() {
        io::ErrorKind::InvalidData => classify(sanitize(&error.to_string())),
        io::ErrorKind::UnexpectedEof => RemoteError::Unreachable("it hung up".into()),
        _ => RemoteError::Unreachable(sanitize(&error.to_string())),
    }
}

/// Sorts an HTTP response that is not git's answer. `body` is its sanitized text, and may be empty.
pub(super) fn classify_status(status: u16, body: &str) -> RemoteError {
    let text =
        if body.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {body}") };
    match status {
        413 => RemoteError::TooLarge(text),
        // 520 to 524 are how Cloudflare says that the server behind it is down.
        408 | 429 | 500 | 502..=504 | 520..=524 => RemoteError::Unreachable(text),
        _ if contains_any(body, TEMPORARY) => RemoteError::Unreachable(text),
        _ if contains_any(body, READ_ONLY) => RemoteError::ReadOnly(text),
        // Azure DevOps sends its sign-in page as 203, and Bitbucket answers a retired kind of
        // password with 410.
        203 | 401 | 403 | 410 => RemoteError::Denied(text),
        404 => RemoteError::NotFound(text),
        _ => RemoteError::Refused(text),
    }
}

/// Sorts the sanitized text of a server, `ssh`, `git` or libgit2. The first match decides.
pub(crate) fn classify(text: String) -> RemoteError {
    if contains_any(&text, &["host key verification failed"]) {
        RemoteError::HostKey(host_key_problem(&text).into())
    } else if contains_any(&text, &["object format 'sha256'"]) {
        RemoteError::Sha256
    } else if contains_any(&text, TEMPORARY) {
        RemoteError::Unreachable(text)
    } else if contains_any(&text, READ_ONLY) {
        RemoteError::ReadOnly(text)
    } else if contains_any(&text, NOT_FOUND) {
        RemoteError::NotFound(text)
    } else if contains_any(&text, DENIED) {
        RemoteError::Denied(text)
    } else if contains_any(&text, OUTAGE) {
        RemoteError::Unreachable(text)
    } else {
        RemoteError::Refused(text)
    }
}

/// Sums up OpenSSH's text, most of which is a banner and advice that does not apply to the runner.
fn host_key_problem(text: &str) -> &'static str {
    if contains_any(text, &["revoked"]) {
        "it is revoked"
    } else if contains_any(text, &["has changed"]) {
        "it differs from the known one"
    } else {
        "it is not known"
    }
}

/// Whether `text`, in any letter case, holds one of the lower-case `phrases`.
fn contains_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}
