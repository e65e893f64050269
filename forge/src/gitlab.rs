//! Merge requests on GitLab.

use http::Method;
use sandstep_protocol::PullRequestFields;
use serde_json::{Value, json};

use crate::client::escape;
use crate::draft_title::DraftPrefixes;
use crate::error::ForgeError;
use crate::flow::{Dialect, Pull, without_nulls};
use crate::session::Session;

const DRAFT: DraftPrefixes = DraftPrefixes(&["Draft:", "[Draft]", "(Draft)"]);

pub(crate) struct GitLab;

impl Dialect for GitLab {
    fn number_and_url_keys(&self) -> (&'static str, &'static str) {
        ("iid", "web_url")
    }

    fn check(&self, fields: &PullRequestFields) -> Result<(), ForgeError> {
        match fields.labels.iter().find(|label| label.contains(',')) {
            Some(label) => Err(ForgeError::Fields(format!(
                "GitLab would split the label {label:?} at its comma; use a label without one"
            ))),
            None => Ok(()),
        }
    }

    fn list_route(&self, _: &Session, branch: &str) -> String {
        format!("/merge_requests?state=opened&source_branch={}", escape(branch))
    }

    fn base_if_from<'a>(&self, pull: &'a Value, branch: &str) -> Option<&'a str> {
        let is_from_branch = pull["state"] == "opened" && pull["source_branch"] == branch;
        let is_own = pull["source_project_id"].as_u64()? == pull["target_project_id"].as_u64()?;
        pull["target_branch"].as_str().filter(|_| is_from_branch && is_own)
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
            "source_branch": branch,
            "target_branch": base,
            "title": DRAFT.title(&fields.title, fields.draft == Some(true)),
            "description": fields.body.as_deref().map(without_quick_actions),
        }));
        match session.write("open a merge request", Method::POST, "/merge_requests", body) {
            Err(error) if error.status() == Some(409) && error.says("already exists") => Ok(None),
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
        let base = fields.base.as_deref().filter(|base| pull.json["target_branch"] != *base);
        let body = without_nulls(json!({
            "title": DRAFT.title(&fields.title, is_draft),
            "description": fields.body.as_deref().map(without_quick_actions),
            "target_branch": base,
        }));
        let route = format!("/merge_requests/{}", pull.number);
        session.write("update the merge request", Method::PUT, &route, body).map(drop)
    }

    fn add_labels(&self, session: &Session, number: u64, names: &[&str]) -> Result<(), ForgeError> {
        let body = json!({"add_labels": names.join(",")});
        let route = format!("/merge_requests/{number}");
        session.write("add labels", Method::PUT, &route, body).map(drop)
    }
}

/// GitLab would open an empty merge request.
fn require_commits(session: &Session, branch: &str, base: &str) -> Result<(), ForgeError> {
    let range = escape(&format!("refs/heads/{base}..refs/heads/{branch}"));
    let route = format!("/repository/commits?ref_name={range}&per_page=1");
    let commits = session.get("list the branch's commits", &route)?;
    if !commits.as_array().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    // The list is also empty when an end of the range is unknown. A comparison tells the two apart,
    // but is not asked for first, because it carries the whole diff.
    let route = format!("/repository/compare?from={}&to={}", escape(base), escape(branch));
    let comparison = session.get("compare the branch with its base", &route)?;
    let is_empty = comparison["commits"].as_array().is_some_and(Vec::is_empty);
    if is_empty { Err(ForgeError::NothingToMerge) } else { Ok(()) }
}

/// GitLab runs a line such as `/merge` with the token's rights. Markdown shows `\/` as a slash.
///
/// Code blocks get the backslash too, because GitLab's versions disagree on where one ends.
fn without_quick_actions(description: &str) -> String {
    // GitLab drops carriage returns before it looks for actions, so one could hide an action here.
    let description = description.replace(['\r', '\0'], "");
    let mut safe = String::new();
    for line in description.split_inclusive('\n') {
        let word = line.split_whitespace().next().unwrap_or_default();
        let name = word.strip_prefix('/').unwrap_or_default();
        if name.starts_with(char::is_alphanumeric) && !name.contains('/') {
            safe.push_str(&line.replacen('/', "\\/", 1));
        } else {
            safe.push_str(line);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_comments_are_left_alone() {
        let text = "/usr/bin/cc failed\n// a comment\nsee /merge\n";
        assert_eq!(without_quick_actions(text), text);
    }

    #[test]
    fn no_description_keeps_a_quick_action() {
        let pieces = ["/", "merge", "/merge", "\n", "\r", " ", "\t", "```", "\\", "a/b"];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let text: String = (0..8).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let safe = without_quick_actions(&text).replace('\r', "");
            let is_action = |line: &str| line.split_whitespace().next() == Some("/merge");
            assert!(!safe.lines().any(is_action), "{text:?}");
            assert_eq!(safe.replace('\\', ""), text.replace(['\\', '\r'], ""));
        }
    }
}
