//! Pull requests on Gitea and Forgejo.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use http::Method;
use sandstep_protocol::PullRequestFields;
use serde_json::{Value, json};

use crate::client::escape;
use crate::draft_title::DraftPrefixes;
use crate::error::ForgeError;
use crate::flow::{Dialect, Pull, without_nulls};
use crate::session::Session;

/// The defaults of the server's `WORK_IN_PROGRESS_PREFIXES`.
const DRAFT: DraftPrefixes = DraftPrefixes(&["WIP:", "[WIP]"]);
const NEW_LABEL_COLOR: &str = "#ededed";

pub(crate) struct Gitea;

impl Dialect for Gitea {
    /// The list has no filter for the head branch.
    fn list_route(&self, _: &Session, _: &str) -> String {
        "/pulls?state=open".to_owned()
    }

    fn create(
        &self,
        session: &Session,
        branch: &str,
        base: &str,
        fields: &PullRequestFields,
    ) -> Result<Option<Value>, ForgeError> {
        require_commits(session, branch, base)?;
        let body = without_nulls(json!({
            "head": branch,
            "base": base,
            "title": DRAFT.title(&fields.title, fields.draft == Some(true)),
            "body": fields.body,
        }));
        match session.write("open a pull request", Method::POST, "/pulls", body) {
            Err(error) if error.status() == Some(409) => Ok(None),
            Err(error) if error.says("no changes between") => Err(ForgeError::NothingToMerge),
            outcome => outcome.map(Some),
        }
    }

    fn update(
        &self,
        session: &Session,
        pull: &Pull,
        fields: &PullRequestFields,
    ) -> Result<(), ForgeError> {
        let is_draft = fields.draft.unwrap_or_else(|| DRAFT.is_draft(&pull.json));
        let base = fields.base.as_deref().filter(|base| pull.json["base"]["ref"] != *base);
        let title = DRAFT.title(&fields.title, is_draft);
        let body = without_nulls(json!({"title": title, "body": fields.body, "base": base}));
        let route = format!("/pulls/{}", pull.number);
        session.write("update the pull request", Method::PATCH, &route, body).map(drop)
    }

    fn add_labels(&self, session: &Session, number: u64, names: &[&str]) -> Result<(), ForgeError> {
        let known = known_labels(session, names)?;
        let mut ids = Vec::new();
        for name in names {
            ids.push(match known.get(name) {
                Some(id) => *id,
                None => create_label(session, name)?,
            });
        }
        let route = format!("/issues/{number}/labels");
        session.write("add labels", Method::POST, &route, json!({"labels": ids})).map(drop)
    }
}

/// Gitea would open an empty pull request.
fn require_commits(session: &Session, branch: &str, base: &str) -> Result<(), ForgeError> {
    let range = format!("{}...{}", escape(base), escape(branch));
    let route = format!("/compare/{range}?files=false&verification=false");
    match session.get("compare the branch with its base", &route) {
        Ok(comparison) if comparison["total_commits"] == 0 => Err(ForgeError::NothingToMerge),
        // Older servers lack the route. Any other cause shows when the pull request is opened.
        Ok(_) | Err(ForgeError::Refused { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The ids of those `names` that are labels of the repository, or else of its organization.
fn known_labels<'a>(
    session: &Session,
    names: &[&'a str],
) -> Result<BTreeMap<&'a str, u64>, ForgeError> {
    let mut ids = BTreeMap::new();
    let mut search = |action, url: String| -> Result<bool, ForgeError> {
        session.list(action, &url, |label| {
            let name = names.iter().find(|name| label["name"] == **name);
            if let Some((name, id)) = name.zip(label["id"].as_u64()) {
                ids.entry(*name).or_insert(id);
            }
            if ids.len() == names.len() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        Ok(ids.len() == names.len())
    };
    let has_all = search("list the repository's labels", session.url("/labels"))?;
    if !has_all {
        let url = session.client.url(&format!("/orgs/{}/labels", session.owner()));
        // A 404 means that the owner is a user.
        if let Err(error) = search("list the organization's labels", url)
            && error.status() != Some(404)
        {
            return Err(error);
        }
    }
    Ok(ids)
}

/// GitHub and GitLab create a missing label by themselves.
fn create_label(session: &Session, name: &str) -> Result<u64, ForgeError> {
    let body = json!({"name": name, "color": NEW_LABEL_COLOR});
    let label = session.write("create a label", Method::POST, "/labels", body)?;
    label["id"].as_u64().ok_or_else(|| session.client.malformed("label id"))
}
