//! The findings that need a catalog or a policy, and those that stop a run.

use std::fs;
use std::path::Path;

use sandstep_testkit::git::Remote;
use sandstep_workflow::{Catalog, Code, Report};
use serde_json::{Value, json};

use super::{CATALOG, SPEC, approval_of_edit, end, in_sequence, node, nodes_of, push_of_edit};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::busybox;

/// Keeps validation's lists of output fields in step with the handlers. If the spec in `directory`
/// ends with all of `nodes`, then a spec must be able to read any field of those with no warning.
#[track_caller]
pub fn assert_validation_knows(nodes: &Value, directory: &Path) {
    fn add_paths(value: &Value, path: String, paths: &mut Vec<String>) {
        for (key, field) in value.as_object().into_iter().flatten() {
            add_paths(field, format!("{path}[{}]", json!(key)), paths);
        }
        if let Some(item) = value.get(0) {
            add_paths(item, format!("{path}[0]"), paths);
        }
        paths.push(path);
    }
    let Ok(written) = fs::read(directory.join(SPEC)) else { return };
    let mut spec: Value = serde_json::from_slice(&written).expect("a spec");
    if spec["nodes"]["end"] != end("nodes") {
        return;
    }
    let mut paths = Vec::new();
    add_paths(nodes, "nodes".into(), &mut paths);
    let bindings = paths.iter().map(|path| (path, json!({"from": path})));
    spec["nodes"]["end"]["result"] = bindings.collect();
    let report = Report::new(spec.to_string().as_bytes(), &Catalog::default());
    assert!(report.spec().is_some(), "{:?}", report.findings());
    for found in report.findings().iter().filter(|found| found.code == Code::UnknownOutputField) {
        assert!(!found.path.to_string().starts_with("nodes.end."), "{found}");
    }
}

/// The messages of one code, each after its place.
fn findings(user: &User, code: &str, flags: &[&str]) -> Vec<String> {
    let printed =
        user.sandstep(&["validate", SPEC, "--json"]).args(flags).output().expect("run it");
    let report: Value = serde_json::from_slice(&printed.stdout).expect("a report");
    let all = report["findings"].as_array().expect("findings").iter();
    let line = |found: &Value| format!("{}: {}", text(&found["path"]), text(&found["message"]));
    all.filter(|found| found["code"] == code).map(line).collect()
}

fn assert_no_run(user: &User) {
    assert_eq!(user.sandstep(&["runs", "--json"]).exits(0).json(), json!({"runs": []}));
}

#[test]
fn misspelt_push_starts_no_run() {
    let site = Site::start();
    let spec = |key: &str| {
        let edit = node("shell", "touch new", json!({key: false}));
        User::with_spec(json!({"edit": edit, "end": end("nodes")}))
    };
    let user = spec("Push");
    user.sandstep(&["validate", SPEC]).exits(1);
    let refused = user.run_on(&site, &[]).exits(2);
    assert_mentions(&refused.stderr, "error MISSPELT_GUARD: nodes.edit.Push");
    assert_no_run(&user);

    let nodes = nodes_of(&mut spec("push").run_on(&site, &[]));
    assert!(nodes["edit"]["output"]["patchSha256"].is_string(), "{nodes}");
}

#[test]
fn with_strict_a_warning_starts_no_run() {
    let reading = |field: &str| {
        let mark = json!({"type": "step", "step": "updateDomainState", "config": {"status": "x"}, "next": "end"});
        User::with_spec(json!({"a": mark, "end": end(&format!("nodes.a.output.{field}"))}))
    };
    reading("status").sandstep(&["run", SPEC, "--strict"]).exits(0);
    let user = reading("state");
    let refused = user.sandstep(&["run", SPEC, "--strict"]).exits(2).stderr;
    assert_eq!(refused.matches("warning UNKNOWN_OUTPUT_FIELD").count(), 1, "{refused}");
    assert_mentions(&refused, "with --strict");
    assert_no_run(&user);
    user.sandstep(&["run", SPEC]).exits(0);
}

#[test]
fn output_schema_in_the_catalog_is_checked_before_a_run_and_during_it() {
    let schema = "{ properties.version.type = 'string', required = ['version'] }";
    let container =
        |result: &str| format!("image = {:?}\ncommand = \"echo '{result}'\"", busybox());
    let tables = format!(
        "[steps.good]\ntype = 'containerStep'\n{}\noutput_schema = {schema}\n\
         [steps.bad]\ntype = 'containerStep'\n{}\noutput_schema = {schema}\n\
         [steps.script]\ntype = 'shell'\n{}\n\
         [agents.w]\n{}\noutput_schema.properties = {{ text = true, object = {schema} }}",
        container(r#"{\"version\": \"1\"}"#),
        container("{}"),
        container(""),
        container(r#"{\"text\": \"t\", \"object\": {\"version\": \"2\"}}"#),
    );
    let step = |name| json!({"type": "step", "step": name});
    let agent = json!({"type": "agent", "agentRef": "w@1"});
    let nodes = in_sequence(json!({"good": step("good"), "bad": step("bad"), "w": agent}));
    let user = User::with_spec(nodes).with_catalog(&tables);
    let nodes = nodes_of(&mut user.run_catalog(&["--allow-image", busybox(), "--strict"]));
    assert_eq!(nodes["good"]["output"]["version"], "1");
    assert_eq!(nodes["w"]["output"]["object"]["version"], "2");
    assert_mentions(text(&nodes["bad"]["error"]), "does not fit outputSchema");

    let unknown_fields = |field: &str| {
        let mut nodes =
            in_sequence(json!({"good": step("good"), "sh": step("script"), "w": agent}));
        let paths = ["good.output", "w.output.object", "sh.output"];
        let read = |path: &str| (path.to_owned(), json!({"from": format!("nodes.{path}.{field}")}));
        nodes["end"]["result"] = paths.into_iter().map(read).collect();
        let user = User::with_spec(nodes).with_catalog(&tables);
        findings(&user, "UNKNOWN_OUTPUT_FIELD", &["--catalog", CATALOG])
    };
    let only_of_the_script = unknown_fields("version");
    assert_eq!(only_of_the_script.len(), 1);
    assert_mentions(&only_of_the_script[0], "nodes.sh.output has no field");
    let hinted =
        unknown_fields("verison").into_iter().filter(|line| line.ends_with("\"version\"?"));
    assert_eq!(hinted.count(), 2);
}

const POLICY: &str = "version = 1
[teams.any]
[teams.auto]
push_branches = ['auto/*', 'bot/*']
protected_paths = ['.github/workflows']
[teams.signed]
approvers_file = 'approvers'
[connections]
open = { team = 'any', url = 'https://example.com/a/b.git', forge = 'gitea', token_file = 'token' }
auto = { team = 'auto', url = '/dev/null' }
narrow = { team = 'auto', url = '/dev/null', push_branches = ['bot/*'], protected_paths = ['*.lock'] }
closed = { team = 'any', url = '/dev/null', push_branches = [] }
signed = { team = 'signed', url = '/dev/null' }
";

#[test]
fn push_that_the_policy_would_refuse_is_a_warning() {
    let edit = |fields| {
        let mut edit = node("shell", "true", fields);
        edit["image"] = json!("alpine");
        edit
    };
    let shell = |fields| json!({"edit": edit(fields), "end": end("request")});
    let on = |branch: Value| json!({"inputs": {"branch": branch}});
    let main = json!({"literal": "main"});
    let later = |branch: Value, next: &str, inputs| {
        let mut nodes = shell(json!({"push": false, "inputs": {"branch": branch}, "next": next}));
        nodes["push"] = push_of_edit(inputs);
        if next == "ask" {
            nodes["ask"] = approval_of_edit();
        }
        nodes
    };
    let of_catalog = |name| in_sequence(json!({"a": {"type": "step", "step": name}}));
    let pull = |base| json!({"title": "t", "base": base});
    let unknown = json!({"from": "request.payload.branch"});
    let cases = [
        ("auto", shell(json!({})), None),
        ("narrow", shell(json!({})), Some("connection \"narrow\" may not push to branch \"auto/")),
        ("narrow --branch bot/x", shell(on(json!({"from": "request.branch"}))), None),
        ("narrow", shell(json!({"push": false})), None),
        ("auto", shell(on(main.clone())), Some("team \"auto\" may not push to branch \"main\"")),
        (
            "auto",
            shell(on(json!({"from": "request.payload.b", "default": "main"}))),
            Some("default"),
        ),
        ("open", shell(on(json!({"literal": "a b"}))), Some("not a valid branch name")),
        ("narrow", shell(on(unknown.clone())), None),
        ("closed", shell(on(unknown)), Some("push_branches is empty")),
        ("auto", shell(json!({"paths": [".github", "*.lock"]})), None),
        (
            "auto",
            shell(json!({"paths": ["./.github/workflows/*.yml"]})),
            Some("is protected for team"),
        ),
        ("narrow --branch bot/x", shell(json!({"paths": ["Cargo.lock"]})), Some("\"*.lock\"")),
        ("open", shell(json!({"pullRequest": pull("main")})), None),
        ("open --branch main", shell(json!({"pullRequest": pull("main")})), Some("its base is")),
        ("auto", shell(json!({"pullRequest": pull("main"), "push": false})), Some("has no forge")),
        ("auto", later(main.clone(), "push", json!({})), Some("nodes.push: any change will be")),
        ("auto", later(main.clone(), "push", json!({"branch": {"literal": "bot/x"}})), None),
        (
            "signed",
            later(main.clone(), "ask", json!({"pullRequest": {"literal": pull("dev")}})),
            Some("has no forge"),
        ),
        ("signed", later(main.clone(), "ask", json!({})), None),
        ("signed", later(main, "push", json!({})), Some("no humanApproval shows this patch")),
        ("closed", of_catalog("keeps"), None),
        ("closed", of_catalog("pushes"), Some("push_branches is empty")),
    ];
    let step = "type = 'shell', image = 'alpine', command = 'true'";
    let tables = format!("steps.pushes = {{ {step} }}\nsteps.keeps = {{ {step}, push = false }}");
    for (connection, nodes, expected) in cases {
        let user = User::with_spec(nodes.clone()).with_catalog(&tables);
        user.write("policy.toml", POLICY);
        let mut flags = vec!["--catalog", CATALOG, "--policy=policy.toml", "--connection"];
        flags.extend(connection.split(' '));
        let found = findings(&user, "PUSH_REFUSED", &flags);
        assert_eq!(found.len(), usize::from(expected.is_some()), "{connection} {nodes}: {found:?}");
        if let Some(cause) = expected {
            assert_mentions(&found[0], cause);
        }
    }
}

#[test]
fn push_that_a_run_is_warned_of_is_refused_and_strict_does_not_try_it() {
    let remote = Remote::with_files(&[("README.md", "hello\n")]);
    let user =
        User::with_spec(json!({"a": node("shell", "touch new", json!({})), "end": end("nodes")}));
    let policy = format!(
        "version = 1\nteams.web = {{ images = [{:?}], push_branches = ['bot/*'] }}\n\
         connections.site = {{ team = 'web', url = {:?} }}\n",
        busybox(),
        remote.url(),
    );
    user.write("policy.toml", policy);
    let run =
        |flags: &[&str]| user.sandstep(&[&["run", SPEC, "--policy=policy.toml"], flags].concat());
    user.sandstep(&["validate", SPEC, "--policy=policy.toml"]).exits(0);
    assert_mentions(&run(&["--strict"]).exits(2).stderr, "warning PUSH_REFUSED: nodes.a");
    assert_no_run(&user);

    let tried = run(&[]).exits(1);
    assert_mentions(&tried.stderr, "warning PUSH_REFUSED");
    assert_mentions(text(&tried.json()["error"]), "may not push to branch");
    let nodes = nodes_of(&mut run(&["--strict", "--branch=bot/x"]));
    assert_eq!(nodes["a"]["output"]["committedSha"], remote.tip("bot/x").unwrap());
}
