//! Pull requests on GitHub and GitHub Enterprise.

use http::Method;
use sandstep_policy::ForgeKind;
use sandstep_protocol::PullRequestFields;
use serde_json::{Value, json};

use crate::answer::error_message;
use crate::client::{Call, escape};
use crate::error::ForgeError;
use crate::flow::{Dialect, Pull, without_nulls};
use crate::rate_limit::{UNSTATED_WAIT_SECONDS, stated_wait};
use crate::session::Session;

pub(crate) struct GitHub;

impl Dialect for GitHub {
    fn list_route(&self, session: &Session, branch: &str) -> String {
        let head = escape(&format!("{}:{branch}", session.owner()));
        format!("/pulls?state=open&head={head}")
    }

    fn create(
        &self,
        session: &Session,
        branch: &str,
        base: &str,
        fields: &PullRequestFields,
    ) -> Result<Option<Value>, ForgeError> {
        let body = without_nulls(json!({
            "head": branch,
            "base": base,
            "title": fields.title,
            "body": fields.body,
            "draft": fields.draft,
        }));
        match session.write("open a pull request", Method::POST, "/pulls", body) {
            Ok(pull) => Ok(Some(pull)),
            Err(error) if error.status() != Some(422) => Err(error),
            Err(error) if error.says("a pull request already exists") => Ok(None),
            Err(error) if error.says("no commits between") => Err(ForgeError::NothingToMerge),
            Err(error) => Err(error),
        }
    }

    fn update(
        &self,
        session: &Session,
        pull: &Pull,
        fields: &PullRequestFields,
    ) -> Result<(), ForgeError> {
        let base = fields.base.as_deref().filter(|base| pull.json["base"]["ref"] != *base);
        let body = without_nulls(json!({"title": fields.title, "body": fields.body, "base": base}));
        let route = format!("/pulls/{}", pull.number);
        session.write("update the pull request", Method::PATCH, &route, body)?;
        match fields.draft {
            Some(draft) if draft != (pull.json["draft"] == true) => set_draft(session, pull, draft),
            _ => Ok(()),
        }
    }

    fn add_labels(&self, session: &Session, number: u64, names: &[&str]) -> Result<(), ForgeError> {
        let route = format!("/issues/{number}/labels");
        session.write("add labels", Method::POST, &route, json!({"labels": names})).map(drop)
    }
}

/// The REST API cannot change the draft state.
fn set_draft(session: &Session, pull: &Pull, is_draft: bool) -> Result<(), ForgeError> {
    let kind = ForgeKind::GitHub;
    let action = "change the draft state";
    let id = pull.json["node_id"].as_str().ok_or_else(|| session.client.malformed("node_id"))?;
    let name = if is_draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
    let query = format!(
        "mutation($id: ID!) {{ {name}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
    );
    let body = Some(json!({"query": query, "variables": {"id": id}}));
    let url = graphql_url(&session.client.url(""));
    let answer = session.send(&Call { action, method: Method::POST, url, body })?;

    // GraphQL reports its errors with the status 200.
    let first_error = &answer.json["errors"][0];
    if first_error.is_null() {
        return Ok(());
    }
    if first_error["type"] == "RATE_LIMITED" {
        let seconds = stated_wait(&answer.headers).unwrap_or(UNSTATED_WAIT_SECONDS);
        return Err(ForgeError::RateLimited { kind, seconds });
    }
    let message = error_message(answer.json.to_string().as_bytes(), &session.token());
    let advice = (first_error["type"] == "FORBIDDEN")
        .then_some("the login needs write access to Contents and Pull requests");
    Err(ForgeError::Refused { kind, action, status: 200, message, advice })
}

/// GitHub Enterprise Server has `/api/graphql` beside `/api/v3`.
fn graphql_url(api_url: &str) -> String {
    format!("{}/graphql", api_url.strip_suffix("/v3").unwrap_or(api_url))
}
