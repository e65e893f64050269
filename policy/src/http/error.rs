//! What can be wrong with the text of a credential or a request rule.

use super::path::AmbiguousPath;

/// Why an entry of `credentials` or `requests` cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpRuleError {
    /// A rule is not a method and a path.
    #[error("{0:?} is not a request rule; write a method and a path, as in \"GET /v1/models/**\"")]
    Form(String),
    /// A method is malformed, or is one that the relay always refuses.
    #[error(
        "{0:?} cannot be allowed; write one method such as GET, or * for any (but CONNECT, TRACE \
         and TRACK are always refused)"
    )]
    Method(String),
    /// A rule has a query. The text stops before it, since a query may hold a key.
    #[error("the rule {0:?} goes on with a query or a fragment; rules match only the path")]
    Query(String),
    /// `**` shares its segment with other text.
    #[error("{0:?} has ** within a segment; write * there, or ** between two slashes")]
    DoubleStar(String),
    /// No request could match the rule.
    #[error("the rule {0:?} could match no request: {1}")]
    Path(String, AmbiguousPath),
    /// An address or a range stands where a name must.
    #[error("{0:?} is an address; credentials and request rules are for host names")]
    Address(String),
    /// A credential has no host.
    #[error("credential {0} has no hosts; list those that may get its key")]
    NoHosts(String),
    /// A credential's header is malformed, or has another meaning in HTTP.
    #[error("{0:?} cannot carry a key; give a header's name, such as \"x-api-key\"")]
    Header(String),
    /// The text is left out, since it may be a whole login.
    #[error("a credential's user has up to 256 bytes, and no colon")]
    User,
    /// One name is both a credential and a secret.
    #[error("{0} is both a credential and a secret, so a step could read it; remove the secret")]
    AlsoASecret(String),
    /// There are too many credentials or rules.
    #[error("a team may have {0} {1}")]
    TooMany(usize, &'static str),
}
