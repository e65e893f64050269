//! Why the relay answers a request in the server's place, and what it then tells the step.
//!
//! A message may repeat the step's own method and path, but never a header's value, and nothing that
//! a server sent. `docs/credentials.md` explains each code.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use sandstep_policy::{AmbiguousPath, RequestNotListed, format_size};

use crate::body::{self, Body};

/// The header that holds a refusal's code.
const CODE_HEADER: &str = "sandstep-refusal";

/// Why a request gets no answer from its server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The host has rules, and none matches.
    #[error(transparent)]
    NotListed(#[from] RequestNotListed),
    /// The path has more than one reading.
    #[error("no rule can allow it, because {0}")]
    AmbiguousPath(#[from] AmbiguousPath),
    /// The method or a header has more than one reading.
    #[error("no rule can allow it, because {0}")]
    Ambiguous(&'static str),
    /// A header has, or could have, a meaning that gets past the rules.
    #[error("no rule can allow it, because a server could take its {0} for another request")]
    Override(&'static str),
    /// The request names a host that was not dialled.
    #[error("it names another host than the one that it was sent to")]
    HostMismatch,
    /// This header or parameter holds something other than a placeholder.
    #[error(
        "its {0} holds some other key; this host takes only the team's credential, so name that in \
         the step's credentials, and send the value of its variable"
    )]
    OtherKey(String),
    /// The user of a login with this credential is not allowed.
    #[error(
        "the user of its login could be another key; if it is right, give credential {0} that user"
    )]
    OtherUser(String),
    /// A placeholder is where its key may not go.
    #[error(
        "it has credential {name} in its {found_in} header, but that key is sent only in {header}, \
         and only to its own hosts; if the client is right, change the credential's header or hosts"
    )]
    MisplacedCredential {
        /// The credential.
        name: String,
        /// Its header.
        header: String,
        /// The header that holds its placeholder.
        found_in: String,
    },
    /// A placeholder was sent in plain HTTP.
    #[error("a credential's key is sent only over TLS; use https")]
    CredentialNeedsTls,
    /// The key of this credential cannot be read.
    #[error("the runner cannot read the key of credential {0}; its log has the cause")]
    CredentialUnavailable(String),
    /// The step has sent as many requests as it may.
    #[error("the team's max_requests allows {0} requests for one step")]
    TooManyRequests(u64),
    /// The step would send more bytes than it may.
    #[error("the team's max_upload_bytes allows {} for one step", format_size(*.0))]
    UploadTooLarge(u64),
    /// Too many requests are under way.
    #[error("the step has too many requests open at one time; try again later")]
    TooManyOpenRequests,
    /// The server's certificate did not verify.
    #[error("the runner does not trust the server's certificate: {0}")]
    ServerNotTrusted(&'static str),
    /// TLS or HTTP could not be started with the server.
    #[error("the runner could not start TLS 1.2 or later, and HTTP, with the server")]
    ServerFailed,
    /// The answer could hide a key from the relay.
    #[error("the server's answer cannot be searched for the key, because {0}")]
    UnreadableAnswer(&'static str),
    /// The audit log takes no more entries.
    #[error("the runner cannot write its audit log")]
    NotRecorded,
}

impl Refusal {
    /// The stable code in a step's answer and in the audit log.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotListed(_) => "request_not_listed",
            Self::AmbiguousPath(_) | Self::Ambiguous(_) | Self::Override(_) => "ambiguous_request",
            Self::HostMismatch => "host_mismatch",
            Self::OtherKey(_) | Self::OtherUser(_) => "other_key",
            Self::MisplacedCredential { .. } => "credential_misplaced",
            Self::CredentialNeedsTls => "credential_needs_tls",
            Self::CredentialUnavailable(_) => "credential_unavailable",
            Self::TooManyRequests(_) => "too_many_requests",
            Self::UploadTooLarge(_) => "upload_too_large",
            Self::TooManyOpenRequests => "too_many_open_requests",
            Self::ServerNotTrusted(_) => "server_not_trusted",
            Self::ServerFailed => "server_failed",
            Self::UnreadableAnswer(_) => "unreadable_answer",
            Self::NotRecorded => "not_recorded",
        }
    }

    /// What the rules forbid is a 403, which clients do not retry.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooManyOpenRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::ServerNotTrusted(_) | Self::ServerFailed | Self::UnreadableAnswer(_) => {
                StatusCode::BAD_GATEWAY
            }
            Self::CredentialUnavailable(_) | Self::NotRecorded => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }

    /// The body is plain text, because git shows no other kind.
    pub(crate) fn response(&self) -> Response<Body> {
        let message = format!("Sandstep refused the request ({}): {self}\n", self.code());
        let mut response = Response::new(body::text(message));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CODE_HEADER, HeaderValue::from_static(self.code()));
        response
    }
}
