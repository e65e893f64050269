//! The examples, on real containers.

use std::fs;

use sandstep_testkit::git::Remote;
use serde_json::{Value, json};

use crate::cli::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::busybox;

fn copied() -> (User, Site) {
    let user = User::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flows");
    user.command("cp").args(["-r", folder, "."]).exits(0);
    (user, Setup::on(Remote::with_files(&[("a", "")])).pin("sandstep/base", busybox()).start())
}

#[test]
fn the_flow_that_opens_the_manual_page_runs_as_written() {
    let (user, site) = copied();
    fs::create_dir(user.path("workflows")).unwrap();
    for block in include_str!("../../../../../docs/flows.md").split("```") {
        if let Some((name, file)) = block.strip_prefix("yaml\n# ").and_then(|b| b.split_once('\n'))
        {
            user.write(name, file);
        }
    }
    let args = ["workflows/shout.yaml", "--connection=site", "--input", r#"{"text": "hello"}"#];
    assert_eq!(user.with_socket(&site, "run", &args).exits(0).json()["result"], "HELLO");
}

#[test]
fn versions_are_parsed_side_by_side_and_a_failure_is_collected() {
    let (user, site) = copied();
    let flow = "flows/workflows/parse_versions.yaml";
    assert_mentions(
        &user.sandstep(&["graph", flow]).exits(0).stdout,
        "versions parse, for each input",
    );
    let input = r#"{"versions": ["1.2.3", "$(id)", "10.0.0"]}"#;
    let run = user
        .with_socket(&site, "run", &[flow, "--connection=site", "--input", input])
        .exits(0)
        .json();
    assert_eq!(run["status"], "completed");
    let [first, error, last] = [0, 1, 2].map(|position| &run["result"][position]);
    assert_eq!(json!([first, last["major"]]), json!([{"major": 1, "minor": 2, "patch": 3}, 10]));
    assert_eq!(json!([error["_error"], error["code"]]), json!([true, "CONTAINER_FAILED"]));
    assert_mentions(text(&error["message"]), "not MAJOR.MINOR.PATCH");
}

#[test]
fn a_release_is_published_or_withdrawn_or_undone_by_the_definition_that_it_began_with() {
    let (user, site) = copied();
    let flow = "flows/workflows/release.yaml";
    user.sandstep(&["validate", flow, "--strict"]).exits(0);
    let run = |deadline: &str, channel: &str| {
        let input =
            json!({"version": "1.2.3", "deadline": deadline, "channel": channel}).to_string();
        user.with_socket(&site, "run", &[flow, "--connection=site", "--detach", "--input", &input])
    };
    let approved = |channel| {
        assert_eq!(run("2999-01-01T00:00:00Z", channel).exits(0).json()["status"], "waiting");
        assert_mentions(
            &user.on_latest_run("signal", &["decison"]).exits(2).stderr,
            "INVALID_SIGNAL",
        );
        user.on_latest_run("signal", &["decision", r#"--input={"approved": true}"#]).exits(0);
    };
    let recorded = |run: &Value| -> Value {
        let record =
            fs::read(user.path(&format!("flows/records/release/{}.json", text(&run["id"]))));
        serde_json::from_slice(&record.expect("a record")).expect("JSON")
    };

    let late = run("2001-01-01T02:00:00+02:00", "stable").exits(1).json();
    let reason = "it was not approved in time";
    assert_eq!(
        late,
        json!({"id": late["id"], "status": "terminated", "result": null, "reason": reason})
    );
    assert_eq!(user.attempts("withdraw"), ["SUCCESS"]);
    assert_eq!(recorded(&late)["steps"]["approval"]["status"], "timed_out");

    approved("frozen");
    let undone = user.on_latest_run("resume", &[]).exits(0).json();
    assert_eq!(
        json!([undone["status"], undone["result"]["action"]]),
        json!(["recovered", "unstage"])
    );
    assert_eq!(undone["result"]["input"]["because"], "CONTAINER_FAILED");

    approved("stable");
    fs::remove_dir_all(user.path("flows/workflows")).unwrap();
    let published = user.on_latest_run("resume", &[]).current_dir("/").exits(0).json();
    let sent = json!({"action": "publish", "globals": {"channel": "stable"}, "input": {"major": 1, "minor": 2, "patch": 3}});
    assert_eq!(published, json!({"id": published["id"], "status": "completed", "result": sent}));
    assert_eq!(recorded(&published)["status"], "completed");
    assert_eq!(
        user.sandstep(&["runs", "--status=recovered", "--json"]).exits(0).json()["runs"][0]["id"],
        undone["id"]
    );
}
