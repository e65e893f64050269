//! The routes of the stand-in for GitLab.

use serde_json::{Value, json};

use super::message::{Reply, Request, decode};
use super::state::{Pull, REPOSITORY, REPOSITORY_ID, State, TOKEN};

const QUICK_ACTIONS: [&str; 5] = ["/merge", "/approve", "/close", "/label", "/target_branch"];

pub(super) fn answer(state: &mut State, request: &Request) -> Reply {
    if request.token() != TOKEN {
        return Reply::error(401, "401 Unauthorized");
    }
    route(state, request).unwrap_or_else(|| Reply::error(404, "404 Not Found"))
}

fn route(state: &mut State, request: &Request) -> Option<Reply> {
    let path = request.path.strip_prefix("/api/v4/projects/")?;
    let segments: Vec<&str> = path.split('/').collect();
    if decode(segments[0]) != REPOSITORY {
        return None;
    }
    Some(match (request.method.as_str(), &segments[1..]) {
        ("GET", []) => Reply::json(200, json!({"id": REPOSITORY_ID, "default_branch": "main"})),
        ("GET", ["repository", "compare"]) => {
            Reply::json(200, json!({"commits": own_commits(state, request.query.get("to")?)}))
        }
        ("GET", ["repository", "commits"]) => {
            let (_base, head) = request.query.get("ref_name")?.split_once("..")?;
            request.page_of(own_commits(state, head).into_iter())
        }
        ("GET", ["merge_requests"]) => list(state, request),
        ("POST", ["merge_requests"]) => create(state, request),
        ("PUT", ["merge_requests", number]) => {
            let index = state.index_of(number)?;
            edit(&mut state.pulls[index], request);
            Reply::json(200, describe(state, index))
        }
        _ => return None,
    })
}

fn own_commits(state: &State, branch: &str) -> Vec<Value> {
    let is_empty = state.empty_branches.contains(branch.trim_start_matches("refs/heads/"));
    if is_empty { Vec::new() } else { vec![json!({"id": "1".repeat(40)})] }
}

fn list(state: &State, request: &Request) -> Reply {
    let matches = |index: &usize| {
        let pull = &state.pulls[*index];
        request.admits("state", state_name(pull)) && request.admits("source_branch", &pull.head)
    };
    request.page_of((0..state.pulls.len()).rev().filter(matches).map(|i| describe(state, i)))
}

fn create(state: &mut State, request: &Request) -> Reply {
    let head = request.text("source_branch").unwrap_or_default();
    let mut pull = Pull { head, ..Pull::default() };
    edit(&mut pull, request);
    if pull.title.is_empty() || pull.head.is_empty() || pull.base.is_empty() {
        return Reply::json(400, json!({"error": "a field is missing"}));
    }
    if let Some(index) = state.open_between(&pull.head, &pull.base) {
        let number = index + 1;
        let text =
            format!("Another open merge request already exists for this source branch: !{number}");
        return Reply::json(409, json!({"message": [text]}));
    }
    state.pulls.push(pull);
    Reply::json(201, describe(state, state.pulls.len() - 1))
}

fn edit(pull: &mut Pull, request: &Request) {
    if let Some(title) = request.text("title") {
        let prefixes = ["draft:", "[draft]", "(draft)"];
        pull.draft = prefixes.iter().any(|prefix| title.to_lowercase().starts_with(prefix));
        pull.title = title;
    }
    if let Some(description) = request.text("description") {
        pull.body = description.replace('\r', "");
        let is_action = |line: &&str| {
            QUICK_ACTIONS.contains(&line.to_lowercase().split(' ').next().unwrap_or_default())
        };
        pull.quick_actions.extend(pull.body.lines().filter(is_action).map(str::to_owned));
    }
    if let Some(base) = request.text("target_branch") {
        pull.base = base;
    }
    if request.text("labels").is_some() {
        pull.labels.clear();
    }
    for names in ["labels", "add_labels"].into_iter().filter_map(|key| request.text(key)) {
        pull.add_labels(names.split(',').map(str::trim));
    }
}

fn state_name(pull: &Pull) -> &'static str {
    if pull.closed { "closed" } else { "opened" }
}

fn describe(state: &State, index: usize) -> Value {
    let pull = &state.pulls[index];
    let number = index + 1;
    json!({
        "id": 1000 + number,
        "iid": number,
        "web_url": format!("{}/{REPOSITORY}/-/merge_requests/{number}", state.origin),
        "state": state_name(pull),
        "title": pull.title,
        "description": pull.body,
        "draft": pull.draft,
        "labels": pull.labels,
        "source_branch": pull.head,
        "target_branch": pull.base,
        "source_project_id": pull.head_repository_id(),
        "target_project_id": REPOSITORY_ID,
    })
}
