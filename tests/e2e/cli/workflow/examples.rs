//! The examples that use the catalog, with its addresses turned to the tests' servers.

use sandstep_testkit::git::Remote;
use sandstep_testkit::{ChatServer, McpServer, Reply};
use serde_json::json;

use super::{CATALOG, example};
use crate::cli::user::{Run, User};
use crate::site::{Setup, assert_mentions, text};
use crate::step::busybox;

const EXAMPLE_CATALOG: &str = include_str!("../../../../examples/workflows/catalog.toml");

#[test]
fn a_release_note_is_written_again_when_it_leaks_and_posted_once_it_is_approved() {
    let remote = Remote::with_files(&[("CHANGELOG.md", "# 1.1\r\n- \"Undo\" works\n")]);
    let user = User::new();
    let site = Setup::on(remote).pin("sandstep/base", busybox()).start();
    let chat = ChatServer::start();
    let board = McpServer::start();
    let keyed = format!("{}\"\napi_key_env = \"CHAT_KEY", chat.base_url());
    let catalog = EXAMPLE_CATALOG.replace("http://localhost:8080/v1", &keyed);
    user.write(CATALOG, catalog.replace("http://localhost:8000/mcp", &board.url("events")));
    chat.set_replies(["By EMP-123456", "Undo works.", r#"{"score": 0.9}"#].map(Reply::text));

    let flags =
        [&example("release-note"), "--connection", "site", "--catalog", CATALOG, "--detach"];
    let run =
        user.with_socket(&site, "run", &flags).env("CHAT_KEY", ChatServer::KEY).exits(0).json();
    assert_eq!((text(&run["status"]), board.take_calls().len()), ("WAITING", 0));
    assert_mentions(text(&chat.requests()[0].1["messages"][1]["content"]), "Undo works");
    user.on_latest_run("answer", &["--approve"]).exits(0);
    let run = user.on_latest_run("resume", &[]).exits(0).json();
    assert_eq!(run["result"], json!({"post": {"posted": "Undo works."}, "score": 0.9}));
    assert_eq!(board.take_calls(), ["post Undo works."]);
}

#[test]
fn scripts_are_reviewed_only_if_they_parse() {
    let remote = Remote::with_files(&[("lax.sh", "true\n"), ("strict.sh", "set -e\n")]);
    let user = User::new();
    let site = Setup::on(remote).pin("sandstep/base", busybox()).start();
    user.write(CATALOG, EXAMPLE_CATALOG);
    let flags = [&example("script-review"), "--connection", "site", "--catalog", CATALOG];
    let run = user.with_socket(&site, "run", &flags).exits(0).json();
    assert_eq!(run["result"]["review"], "These go on after an error: ./lax.sh ");
    site.remote.commit("main", &[("broken.sh", "if\n")]);
    assert_mentions(
        &user.with_socket(&site, "run", &flags).exits(1).stdout,
        "gate:scriptsParse failed",
    );
}

#[test]
fn a_version_is_bumped_and_a_major_one_becomes_a_candidate() {
    let user = User::new();
    let site = Setup::new().pin("alpine:latest", busybox()).start();
    let spec = example("bump-version");
    let run = |input: serde_json::Value| {
        let input = input.to_string();
        user.with_socket(
            &site,
            "run",
            &[&spec, "--connection=site", "--branch=b", "--input", &input],
        )
    };
    let patch = run(json!({"version": "1.4.9"})).exits(0);
    assert_mentions(&patch.stderr, r#"; result {"version":"1.4.10""#);
    assert_eq!(patch.json()["result"], json!({"tag": "v1.4.10", "channel": "stable"}));
    let major = run(json!({"version": "1.4.9", "part": "major"})).exits(0).json();
    assert_eq!(major["result"], json!({"tag": "v2.0.0-rc.1", "channel": "preview"}));

    let odd = run(json!({"version": "1.4.9'; exit 0; '"})).exits(1).json();
    assert_mentions(text(&odd["error"]), "the version must look like 1.4.2");
    assert_eq!(site.remote.read("b", "VERSION"), "2.0.0\n");
}

#[test]
fn the_stubbed_test_of_the_bump_passes_and_notices_a_wrong_branch() {
    let user = User::new();
    let spec = example("bump-version");
    let stubs = spec.replace(".json", ".test.yaml");
    let passed = user.sandstep(&["run", &spec, "--stub", &stubs]).exits(0).json();
    assert_eq!(passed["test"], json!({"passed": true, "failures": []}));

    let text = std::fs::read_to_string(&spec).unwrap();
    user.write("broken.json", text.replace(r#""expr": "nodes.bump"#, r#""expr": "!nodes.bump"#));
    let failed = user.sandstep(&["run", "broken.json", "--stub", &stubs]).exits(1).json();
    assert_mentions(&failed["test"]["failures"].to_string(), "release");
}
