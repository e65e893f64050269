//! The steps that give a branch one open pull request. They are the same on every forge.
//!
//! The forge is the only record of whether a pull request exists, so the steps can be run again
//! after a failure at any point.

use std::ops::ControlFlow;

use sandstep_policy::Branch;
use sandstep_protocol::{PullRequest, PullRequestFields};
use serde_json::Value;

use crate::answer::page_url;
use crate::error::ForgeError;
use crate::session::Session;

/// What differs between the forges. A pull request is passed as the forge's own JSON.
pub(crate) trait Dialect {
    /// The keys of a pull request's number and of its page.
    fn number_and_url_keys(&self) -> (&'static str, &'static str) {
        ("number", "html_url")
    }

    /// Refuses fields that this forge would misread, before anything is sent.
    fn check(&self, _fields: &PullRequestFields) -> Result<(), ForgeError> {
        Ok(())
    }

    /// The route of a list that includes the open pull requests of `branch`.
    fn list_route(&self, session: &Session, branch: &str) -> String;

    /// The base of `pull`, if it is open and comes from `branch` of the repository itself.
    fn base_if_from<'a>(&self, pull: &'a Value, branch: &str) -> Option<&'a str> {
        let is_from_branch = pull["state"] == "open" && pull["head"]["ref"] == branch;
        let is_own = pull["head"]["repo"]["id"].as_u64()? == pull["base"]["repo"]["id"].as_u64()?;
        pull["base"]["ref"].as_str().filter(|_| is_from_branch && is_own)
    }

    /// Opens a pull request. Gives `None` if the forge says that there is one already.
    fn create(
        &self,
        session: &Session,
        branch: &str,
        base: &str,
        fields: &PullRequestFields,
    ) -> Result<Option<Value>, ForgeError>;

    /// Sets the title, description, base and draft state of a pull request that existed.
    fn update(
        &self,
        session: &Session,
        pull: &Pull,
        fields: &PullRequestFields,
    ) -> Result<(), ForgeError>;

    /// Adds labels, and keeps those that are there.
    fn add_labels(&self, session: &Session, number: u64, names: &[&str]) -> Result<(), ForgeError>;
}

/// An open pull request.
pub(crate) struct Pull {
    pub(crate) number: u64,
    url: String,
    /// As the forge described it.
    pub(crate) json: Value,
    is_new: bool,
}

/// Refuses what no request could achieve.
pub(crate) fn check(
    dialect: &dyn Dialect,
    branch: &Branch,
    fields: &PullRequestFields,
) -> Result<(), ForgeError> {
    if let Some(base) = &fields.base {
        check_base(branch.as_str(), base)?;
    }
    dialect.check(fields)
}

fn check_base(branch: &str, base: &str) -> Result<(), ForgeError> {
    Branch::parse(base).map_err(|error| ForgeError::Fields(format!("the base: {error}")))?;
    if base == branch { Err(ForgeError::SameBranch(branch.to_owned())) } else { Ok(()) }
}

/// One run of the steps.
pub(crate) struct Flow<'a> {
    pub(crate) dialect: &'a dyn Dialect,
    pub(crate) session: &'a Session<'a>,
    pub(crate) branch: &'a str,
    /// The base of a new pull request. Without it, that is the repository's default branch.
    pub(crate) base: Option<&'a str>,
    pub(crate) fields: &'a PullRequestFields,
}

impl Flow<'_> {
    pub(crate) fn run(&self) -> Result<PullRequest, ForgeError> {
        let pull = match self.find()? {
            Some(pull) => pull,
            None => self.create()?,
        };
        match self.apply_fields(&pull) {
            Ok(()) => Ok(PullRequest { number: pull.number, url: pull.url }),
            Err(cause) => Err(ForgeError::Unfinished { url: pull.url, cause: Box::new(cause) }),
        }
    }

    /// People can open several pull requests from one branch. The one into our base is preferred.
    fn find(&self) -> Result<Option<Pull>, ForgeError> {
        let url = self.session.url(&self.dialect.list_route(self.session, self.branch));
        let mut found = None;
        self.session.list("list the open pull requests", &url, |pull| {
            let Some(base) = self.dialect.base_if_from(pull, self.branch) else {
                return ControlFlow::Continue(());
            };
            if self.base.is_none_or(|wanted| wanted == base) {
                found = Some(pull.clone());
                return ControlFlow::Break(());
            }
            found.get_or_insert_with(|| pull.clone());
            ControlFlow::Continue(())
        })?;
        found.map(|json| self.parse(json, false)).transpose()
    }

    fn create(&self) -> Result<Pull, ForgeError> {
        let base = match self.base {
            Some(base) => base.to_owned(),
            None => self.default_branch()?,
        };
        check_base(self.branch, &base)?;
        match self.dialect.create(self.session, self.branch, &base, self.fields) {
            Ok(Some(json)) => self.parse(json, true),
            Ok(None) => self.find()?.ok_or(ForgeError::Unlisted(self.session.client.forge.kind)),
            Err(error @ ForgeError::RateLimited { .. }) => Err(error),
            // The forge may have opened it before its answer was lost.
            Err(error) if error.retryable() => self.find().ok().flatten().ok_or(error),
            Err(error) => Err(error),
        }
    }

    fn default_branch(&self) -> Result<String, ForgeError> {
        let repository = self.session.get("name the default branch", "")?;
        let name = repository["default_branch"].as_str().filter(|name| Branch::parse(name).is_ok());
        name.map(str::to_owned).ok_or_else(|| self.session.client.malformed("default branch"))
    }

    fn apply_fields(&self, pull: &Pull) -> Result<(), ForgeError> {
        if !pull.is_new {
            self.dialect.update(self.session, pull, self.fields)?;
        }
        let mut missing = Vec::new();
        for name in self.fields.labels.iter().map(String::as_str) {
            if !pull.has_label(name) && !missing.contains(&name) {
                missing.push(name);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        self.dialect.add_labels(self.session, pull.number, &missing)
    }

    fn parse(&self, json: Value, is_new: bool) -> Result<Pull, ForgeError> {
        let client = &self.session.client;
        let (number_key, url_key) = self.dialect.number_and_url_keys();
        let number = json[number_key].as_u64().ok_or_else(|| client.malformed(number_key))?;
        let url = json[url_key].as_str().and_then(|url| page_url(url, &self.session.token()));
        let url = url.ok_or_else(|| client.malformed(url_key))?;
        Ok(Pull { number, url, json, is_new })
    }
}

impl Pull {
    /// GitLab lists names, and the others list objects.
    fn has_label(&self, name: &str) -> bool {
        let mut labels = self.json["labels"].as_array().into_iter().flatten();
        labels.any(|label| label == name || label["name"] == name)
    }
}

/// The members of `object` that are not null. A forge leaves alone what a request leaves out.
pub(crate) fn without_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
