//! The faults that the keys of a connection's forge can have.

/// Why the keys of a forge are refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForgeError {
    /// `forge` has an unknown value.
    #[error("forge {0:?} is not one of github, gitlab, gitea and forgejo")]
    Kind(String),
    /// A token could not be sent to `api_url` safely.
    #[error("api_url must be an https url with no user in it (plain http only to loopback)")]
    ApiUrl,
    /// `repository` is malformed, or the connection's `url` gives none.
    #[error("{0:?} does not name a repository; set repository = \"OWNER/NAME\"")]
    Repository(String),
    /// The id of a GitHub App is malformed.
    #[error("the id of a GitHub App is its number or its client id")]
    AppId,
    /// There are two logins, of which one would be ignored.
    #[error("github_app takes the place of token_file and api_token_file; give one or the other")]
    TwoLogins,
}
