//! `runs ID`, `graph --run`, `retry` and `run --stub`.

use std::fs;

use sandstep_testkit::McpServer;
use serde_json::{Value, json};

use super::tools::{board, tool};
use super::{SPEC, approval_of_edit, end, node, push_of_edit};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions};

/// Its shell node could only fail, since no such image exists.
fn user_with_stubs(stubs: &str) -> User {
    let inputs = json!({"note": {"from": "request.payload.note"}, "typo": {"from": "request.nte"}});
    let user = User::with_spec(json!({
        "build": node("shell", "make", json!({"image": "absent", "inputs": inputs, "next": "test"})),
        "test": {"type": "cond", "expr": "nodes.build.output.exitCode == 0", "onTrue": "end", "onFalse": "end"},
        "end": end("request.payload.n"),
    }));
    user.write("stubs.yaml", format!("version: 1\n{stubs}"));
    user
}

#[test]
fn exit_status_of_a_stubbed_run_says_whether_it_went_as_expected() {
    let run = |stubs: &str, flags: &[&str], status| {
        let user = user_with_stubs(stubs);
        user.sandstep(&[&["run", SPEC, "--stub=stubs.yaml"], flags].concat()).exits(status)
    };
    let passing = "input: {n: 7}\nnodes: {build: {}}\nexpect: {result: {value: 7}}";
    assert_eq!(run(passing, &[], 0).json()["test"], json!({"passed": true, "failures": []}));
    let other_input = run(passing, &[r#"--input={"n": 8}"#, "-q"], 1);
    assert_eq!(other_input.json()["status"], "SUCCESS");
    assert_mentions(&other_input.stderr, r#"the result is {"value":8}, not {"value":7}"#);
    run("nodes: {build: {exitCode: 2}}\nexpect: {status: FAILED}", &[], 0);
    assert_mentions(&run("expect: {status: FAILED}", &[], 1).stderr, "\"build\" has no stub");
    assert_mentions(&run("nodes: {biuld: {}}", &[], 2).stderr, "stubs.yaml:2:9: nodes.biuld: ");
}

#[test]
fn stubbed_run_stays_stubbed_and_shows_its_values_safely_and_its_path() {
    let user = user_with_stubs("nodes: {build: [{exitCode: 2}, {}]}");
    let note = format!("a  b\u{1b}[2J\u{9b}\u{202e}\n{}", "x".repeat(5000));
    let input = json!({"note": note});
    let flags = ["run", SPEC, "--stub=stubs.yaml", "--branch=work", "--input", &input.to_string()];
    user.sandstep(&flags).exits(1);
    fs::remove_file(user.path("stubs.yaml")).unwrap();
    user.on_latest_run("resume", &[]).exits(1);
    user.on_latest_run("retry", &[]).exits(0);
    assert_mentions(&user.on_latest_run("retry", &[]).exits(2).stderr, "nothing to retry");

    let run = user.latest_run();
    assert_eq!(
        json!([run["input"], run["branch"], run["stubbed"], run["retriedAfter"]]),
        json!([input, "work", true, [1]])
    );
    let build = &run["steps"][1];
    assert_eq!(json!([build["inputs"], build["missingInputs"]]), json!([input, ["typo"]]));
    assert_eq!(run["conditions"][0]["value"], true);

    let text = user.on_latest_run("runs", &[]).exits(0).stdout;
    for part in [
        "branch    work\n",
        r#"      note = "a  b\u001b[2J\u009b\u202e\nxxx"#,
        "      typo has no value\n",
        "      test is true: nodes.build.output.exitCode == 0\n        nodes.build.output.exitCode = 0\n",
    ] {
        assert_mentions(&text, part);
    }
    assert!(text.len() < 3000 && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text}");

    let id = user.latest_run_id();
    let chart = user.sandstep(&["graph", "--run", &id]).exits(0).stdout;
    assert_mentions(&chart, "class n0,n1,n2 passed\n  linkStyle 0,1,2 ");
    assert_eq!(user.sandstep(&["graph", SPEC, "--run", &id]).exits(0).stdout, chart);
    user.write(SPEC, fs::read_to_string(user.path(SPEC)).unwrap().replace("\"test\"", "\"other\""));
    assert_mentions(
        &user.sandstep(&["graph", SPEC, "--run", &id]).exits(2).stderr,
        "another graph",
    );
}

#[test]
fn retry_pushes_the_approved_patch_and_then_runs_a_failed_command_again() {
    let mut push = push_of_edit(json!({}));
    push["next"] = json!("check");
    let user = User::with_spec(json!({
        "edit": node("shell", "echo x >>log", json!({"push": false, "next": "approve"})),
        "approve": approval_of_edit(),
        "push": push,
        "check": node("shell", "test -e fixed", json!({})),
        "end": end("request.branch"),
    }));
    let site = Site::start();
    site.remote.set_hook("pre-receive", "exit 1");
    user.run_on(&site, &["--branch=work", "--detach"]).exits(0);
    assert_mentions(&user.on_latest_run("retry", &[]).exits(2).stderr, "it has not ended");
    user.on_latest_run("answer", &["--approve", "--as=ana"]).exits(0);
    let failed = user.on_latest_run("resume", &[]).exits(1).stderr;
    let retry = failed.lines().find_map(|line| line.strip_prefix("sandstep: to try again: "));

    site.remote.remove_hook("pre-receive");
    user.paste(retry.unwrap()).exits(1);
    site.remote.commit("work", &[("fixed", "")]);
    user.on_latest_run("retry", &[]).exits(0);
    assert_eq!(site.remote.read("work", "log").trim(), "x");
    let attempts: Value = ["edit", "approve", "push", "check"].map(|id| user.attempts(id)).into();
    let twice = ["FAILED", "SUCCESS"];
    assert_eq!(attempts, json!([["SUCCESS"], ["SUCCESS"], twice, twice]));
}

#[test]
fn tool_that_may_have_written_is_called_again_only_on_request() {
    let server = McpServer::start();
    let mut post = tool("post", json!({"text": "fail"}));
    post["next"] = json!("end");
    let user = User::with_spec(json!({"post": post, "end": end("request")}))
        .with_catalog(&board(&server.url("json")));
    user.run_catalog(&[]).exits(1);
    assert_mentions(&user.on_latest_run("retry", &[]).exits(2).stderr, "--repeat-writes");
    assert_eq!(server.take_calls(), ["post fail"]);
    user.on_latest_run("retry", &["--repeat-writes"]).exits(1);
    assert_eq!(server.take_calls(), ["post fail"]);
}
