//! Pull requests on GitHub, GitLab and Gitea or Forgejo, and the tokens of a GitHub App.
//!
//! The runner calls [`Forges`] after a push, with a [`Transport`] that reaches the forge. The
//! policy is trusted. A caller's fields are treated as text, and a forge's answers as hostile.
//!
//! `flow` has the steps that all forges share, and `github`, `gitlab` and `gitea` have what
//! differs. Below them, `session` logs in and reads lists, and `client` sends each request.

#![forbid(unsafe_code)]

mod answer;
mod app_tokens;
mod branch_locks;
mod client;
mod draft_title;
mod error;
mod flow;
mod gitea;
mod github;
mod gitlab;
mod jwt;
mod rate_limit;
mod session;
mod transport;

use sandstep_policy::{Branch, Forge, ForgeKind, Secret};
use sandstep_protocol::{PullRequest, PullRequestFields};

use app_tokens::AppTokens;
use branch_locks::BranchLocks;
use client::Client;
pub use error::ForgeError;
use flow::{Dialect, Flow};
use session::Session;
pub use transport::{MAX_ANSWER_BYTES, Transport, TransportError};

/// Talks to the forges of all connections, and keeps the tokens of GitHub Apps.
///
/// Each call sends a request up to 4 times, and waits up to 60 seconds in total between requests.
#[derive(Default)]
pub struct Forges {
    app_tokens: AppTokens,
    branch_locks: BranchLocks,
}

impl Forges {
    /// The token with which git fetches and pushes as the forge's GitHub App. For a login by token
    /// file, it is the token in that file.
    pub fn git_token(
        &self,
        transport: &dyn Transport,
        forge: &Forge,
    ) -> Result<Secret, ForgeError> {
        Ok(Session::log_in(Client::new(transport, forge), &self.app_tokens)?.token())
    }

    /// Drops a token from [`Forges::git_token`] that the git server refused, so that the next call
    /// gets a new one.
    pub fn forget_token(&self, token: &Secret) {
        self.app_tokens.forget(token);
    }

    /// Makes sure that `branch` has one open pull request, with these `fields`.
    ///
    /// A new one goes into `fields.base`, else `default_base`, else the default branch.
    pub fn open_or_update(
        &self,
        transport: &dyn Transport,
        forge: &Forge,
        branch: &Branch,
        default_base: Option<&str>,
        fields: &PullRequestFields,
    ) -> Result<PullRequest, ForgeError> {
        let dialect: &dyn Dialect = match forge.kind {
            ForgeKind::GitHub => &github::GitHub,
            ForgeKind::GitLab => &gitlab::GitLab,
            ForgeKind::Gitea => &gitea::Gitea,
        };
        flow::check(dialect, branch, fields)?;
        let client = Client::new(transport, forge);
        let _lock = self.branch_locks.lock(&client, branch)?;
        let session = Session::log_in(client, &self.app_tokens)?;
        let base = fields.base.as_deref().or(default_base);
        Flow { dialect, session: &session, branch: branch.as_str(), base, fields }.run()
    }
}
