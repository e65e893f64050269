//! The routes of the stand-in for GitHub, at the paths of GitHub Enterprise Server.

use serde_json::{Value, json};

use super::github_app;
use super::message::{Reply, Request};
use super::state::{Pull, REPOSITORY, REPOSITORY_ID, State, TOKEN};

pub(super) fn answer(state: &mut State, request: &Request) -> Reply {
    if !request.headers.contains_key("user-agent") {
        return Reply::error(403, "Please make sure your request has a User-Agent header");
    }
    if let Some(reply) = github_app::answer(state, request) {
        return reply;
    }
    if request.token() != TOKEN && !github_app::is_live(state, request.token()) {
        return Reply::error(401, "Bad credentials");
    }
    route(state, request).unwrap_or_else(|| Reply::error(404, "Not Found"))
}

fn route(state: &mut State, request: &Request) -> Option<Reply> {
    if request.method == "POST" && request.path == "/api/graphql" {
        return Some(graphql(state, request));
    }
    let route = request.path.strip_prefix(&format!("/api/v3/repos/{REPOSITORY}"))?;
    Some(match (request.method.as_str(), &route.split('/').collect::<Vec<_>>()[..]) {
        ("GET", [""]) => Reply::json(200, json!({"id": REPOSITORY_ID, "default_branch": "main"})),
        ("GET", ["", "pulls"]) => list(state, request),
        ("POST", ["", "pulls"]) => create(state, request),
        ("PATCH", ["", "pulls", number]) => {
            let index = state.index_of(number)?;
            edit(&mut state.pulls[index], request);
            Reply::json(200, describe(state, index))
        }
        ("POST", ["", "issues", number, "labels"]) => {
            let index = state.index_of(number)?;
            let names = request.body["labels"].as_array()?.iter().filter_map(Value::as_str);
            state.pulls[index].add_labels(names);
            Reply::json(200, describe(state, index)["labels"].take())
        }
        _ => return None,
    })
}

fn list(state: &State, request: &Request) -> Reply {
    let matches = |index: &usize| {
        let pull = &state.pulls[*index];
        request.admits("state", state_name(pull))
            && request.admits("head", &format!("acme:{}", pull.head))
    };
    request.page_of((0..state.pulls.len()).rev().filter(matches).map(|i| describe(state, i)))
}

fn create(state: &mut State, request: &Request) -> Reply {
    let head = request.text("head").unwrap_or_default();
    let mut pull = Pull { head, draft: request.body["draft"] == true, ..Pull::default() };
    edit(&mut pull, request);
    let problem = if pull.title.is_empty() || pull.head.is_empty() || pull.base.is_empty() {
        "A field is missing".to_owned()
    } else if state.open_between(&pull.head, &pull.base).is_some() {
        format!("A pull request already exists for acme:{}.", pull.head)
    } else if pull.head == pull.base || state.empty_branches.contains(&pull.head) {
        format!("No commits between {} and {}", pull.base, pull.head)
    } else {
        state.pulls.push(pull);
        return Reply::json(201, describe(state, state.pulls.len() - 1));
    };
    let errors = json!([{"resource": "PullRequest", "code": "custom", "message": problem}]);
    Reply::json(422, json!({"message": "Validation Failed", "errors": errors}))
}

fn edit(pull: &mut Pull, request: &Request) {
    let fields = [("title", &mut pull.title), ("body", &mut pull.body), ("base", &mut pull.base)];
    for (name, field) in fields {
        if let Some(text) = request.text(name) {
            *field = text;
        }
    }
}

fn graphql(state: &mut State, request: &Request) -> Reply {
    let query = request.text("query").unwrap_or_default();
    let id = request.body["variables"]["id"].as_str().unwrap_or_default();
    let index = id.strip_prefix("PR_").and_then(|number| state.index_of(number));
    let mutations = [("convertPullRequestToDraft", true), ("markPullRequestReadyForReview", false)];
    let mutation = mutations.into_iter().find(|(name, _)| query.contains(name));
    let Some((index, (name, is_draft))) = index.zip(mutation) else {
        let error = json!({"type": "NOT_FOUND", "message": "Could not resolve to a node"});
        return Reply::json(200, json!({"errors": [error]}));
    };
    state.pulls[index].draft = is_draft;
    Reply::json(200, json!({"data": {name: {"clientMutationId": null}}}))
}

fn state_name(pull: &Pull) -> &'static str {
    if pull.closed { "closed" } else { "open" }
}

fn describe(state: &State, index: usize) -> Value {
    let pull = &state.pulls[index];
    let number = index + 1;
    json!({
        "id": 1000 + number,
        "number": number,
        "node_id": format!("PR_{number}"),
        "html_url": format!("{}/{REPOSITORY}/pull/{number}", state.origin),
        "state": state_name(pull),
        "title": pull.title,
        "body": pull.body,
        "draft": pull.draft,
        "labels": pull.labels.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "head": {"ref": pull.head, "repo": {"id": pull.head_repository_id()}},
        "base": {"ref": pull.base, "repo": {"id": REPOSITORY_ID}},
    })
}
