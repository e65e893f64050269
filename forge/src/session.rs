//! A logged-in conversation with one repository's API: its routes, its token and its lists.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use http::Method;
use sandstep_policy::{ForgeKind, ForgeLogin, Secret, read_secret};
use serde_json::Value;

use crate::app_tokens::AppTokens;
use crate::client::{Answer, Call, Client, escape, is_token};
use crate::error::ForgeError;
use crate::rate_limit;

/// How many pages of one list are read at most.
const MAX_PAGES: usize = 100;
/// The largest page that GitHub and GitLab serve.
const PAGE_SIZE: usize = 100;
/// The largest page that Gitea serves by default. Its operator can lower that.
const GITEA_PAGE_SIZE: usize = 50;

pub(crate) struct Session<'a> {
    pub(crate) client: Client<'a>,
    app_tokens: &'a AppTokens,
    token: RefCell<Secret>,
    may_renew: Cell<bool>,
}

impl<'a> Session<'a> {
    pub(crate) fn log_in(client: Client<'a>, tokens: &'a AppTokens) -> Result<Self, ForgeError> {
        let token = RefCell::new(current_token(&client, tokens)?);
        let may_renew = Cell::new(matches!(client.forge.login, ForgeLogin::GitHubApp(_)));
        Ok(Self { client, app_tokens: tokens, token, may_renew })
    }

    pub(crate) fn token(&self) -> Secret {
        self.token.borrow().clone()
    }

    /// The repository's owner. On GitLab, this is its top group.
    pub(crate) fn owner(&self) -> &str {
        self.client.forge.repository.split('/').next().unwrap_or_default()
    }

    /// The address of `route` below the repository's own.
    pub(crate) fn url(&self, route: &str) -> String {
        let repository = &self.client.forge.repository;
        self.client.url(&match self.client.forge.kind {
            ForgeKind::GitLab => format!("/projects/{}{route}", escape(repository)),
            ForgeKind::GitHub | ForgeKind::Gitea => format!("/repos/{repository}{route}"),
        })
    }

    /// Reads a route of the repository.
    pub(crate) fn get(&self, action: &'static str, route: &str) -> Result<Value, ForgeError> {
        let call = Call { action, method: Method::GET, url: self.url(route), body: None };
        Ok(self.send(&call)?.json)
    }

    /// Sends `body` to a route of the repository.
    pub(crate) fn write(
        &self,
        action: &'static str,
        method: Method,
        route: &str,
        body: Value,
    ) -> Result<Value, ForgeError> {
        Ok(self.send(&Call { action, method, url: self.url(route), body: Some(body) })?.json)
    }

    /// Sends a request. The first time that a GitHub App's token is refused, it gets a new one.
    pub(crate) fn send(&self, call: &Call) -> Result<Answer, ForgeError> {
        let token = self.token();
        match self.client.send(call, &token) {
            Err(error) if error.status() == Some(401) && self.may_renew.replace(false) => {
                self.app_tokens.forget(&token);
                self.token.replace(current_token(&self.client, self.app_tokens)?);
                self.client.send(call, &self.token())
            }
            outcome => outcome,
        }
    }

    /// Shows `visit` the items of the list at `url`, until it breaks or the list ends.
    pub(crate) fn list(
        &self,
        action: &'static str,
        url: &str,
        mut visit: impl FnMut(&Value) -> ControlFlow<()>,
    ) -> Result<(), ForgeError> {
        let kind = self.client.forge.kind;
        let separator = if url.contains('?') { '&' } else { '?' };
        let size = match kind {
            ForgeKind::Gitea => format!("limit={GITEA_PAGE_SIZE}"),
            ForgeKind::GitHub | ForgeKind::GitLab => format!("per_page={PAGE_SIZE}"),
        };
        let mut seen = 0;
        for page in 1..=MAX_PAGES {
            let url = format!("{url}{separator}{size}&page={page}");
            let answer = self.send(&Call { action, method: Method::GET, url, body: None })?;
            let items = answer.json.as_array().ok_or_else(|| self.client.malformed("list"))?;
            seen += items.len() as i64;
            let is_last = match kind {
                // A short page proves nothing there, since the server may serve less than asked.
                ForgeKind::Gitea => {
                    let total = rate_limit::number(&answer.headers, "x-total-count");
                    items.is_empty() || total.is_some_and(|total| seen >= total)
                }
                ForgeKind::GitHub | ForgeKind::GitLab => items.len() < PAGE_SIZE,
            };
            if items.iter().try_for_each(&mut visit).is_break() || is_last {
                return Ok(());
            }
        }
        Err(ForgeError::TooManyPages { kind, action, pages: MAX_PAGES })
    }
}

/// The token in the login's file, or one of its GitHub App.
fn current_token(client: &Client, app_tokens: &AppTokens) -> Result<Secret, ForgeError> {
    match &client.forge.login {
        ForgeLogin::GitHubApp(app) => app_tokens.get(client, app),
        ForgeLogin::Token(file) => {
            let token = read_secret(file)?;
            if is_token(token.expose()) { Ok(token) } else { Err(ForgeError::Token(file.clone())) }
        }
    }
}
