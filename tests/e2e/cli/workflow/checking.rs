//! What is known before a run, and what the binary is made of.

use std::fs;

use serde_json::json;

use super::{SPEC, end, example, node};
use crate::cli::user::{Run, SANDSTEP, User};
use crate::site::assert_mentions;

#[test]
fn sandstep_holds_neither_libgit2_nor_bollard() {
    let holds = |program: &str, marker: &str| {
        // The symbols of a debug build name a library even if only its copy of a generic is used.
        let search = "strings --data \"$0\" | grep -qF \"$1\"";
        let status =
            std::process::Command::new("sh").args(["-c", search, program, marker]).status();
        status.expect("run grep").code()
    };
    for marker in ["libgit2", "git-upload-pack", "bollard", "/containers/create"] {
        assert_eq!(holds(env!("CARGO_BIN_EXE_sandstep-runner"), marker), Some(0), "{marker}");
        assert_eq!(holds(SANDSTEP, marker), Some(1), "{marker}");
    }
}

#[test]
fn the_runner_holds_no_client_for_models_or_tools() {
    for marker in ["tools/call", "reqwest", "finish_reason"] {
        let holds = |program: &str| {
            let mut grep = std::process::Command::new("grep");
            grep.args(["-aqF", marker, program]).status().expect("run grep").code()
        };
        let programs = [SANDSTEP, env!("CARGO_BIN_EXE_sandstep-runner")];
        assert_eq!(programs.map(holds), [Some(0), Some(1)], "{marker}");
    }
}

#[test]
fn every_example_is_clean_and_can_be_drawn() {
    let user = User::new();
    let catalog = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/workflows/catalog.toml");
    for name in ["bump-version", "invoice", "release-note", "script-review", "tidy-and-publish"] {
        user.sandstep(&["validate", "--strict", &example(name), "--catalog", catalog]).exits(0);
        assert!(
            user.sandstep(&["graph", &example(name)]).exits(0).stdout.starts_with("flowchart TD\n")
        );
    }
}

#[test]
fn a_warning_lets_a_spec_run_and_an_error_does_not() {
    let spec = |expr: &str| {
        User::with_spec(
            json!({"a": {"type": "cond", "expr": expr, "onTrue": "end", "onFalse": "end", "titel": "x"}, "end": end("a")}),
        )
    };
    let warned = spec("1 == 1");
    assert_mentions(
        &warned.sandstep(&["validate", SPEC]).exits(0).stdout,
        "spec.json:11:16: warning UNKNOWN_FIELD",
    );
    warned.sandstep(&["validate", SPEC, "--strict"]).exits(1);
    assert_mentions(&warned.sandstep(&["run", SPEC]).exits(0).stderr, "did you mean \"title\"?");

    let broken = spec("1 === 1");
    let report = broken.sandstep(&["validate", SPEC, "--json"]).exits(1).json();
    let first = &report["findings"][0];
    assert_eq!(
        json!([report["passed"], first["code"], first["path"], first["line"]]),
        json!([false, "EXPR_SYNTAX", "nodes.a.expr", 8])
    );
    assert_mentions(&broken.sandstep(&["run", SPEC]).exits(2).stderr, "error EXPR_SYNTAX");
    assert_eq!(broken.sandstep(&["runs", "--json"]).exits(0).json(), json!({"runs": []}));
    assert_mentions(
        &broken.sandstep(&["validate", "absent.json"]).exits(2).stderr,
        "cannot read absent.json",
    );
}

#[test]
fn a_policy_says_what_it_would_refuse_also_from_files_that_windows_saved() {
    let wants = json!({"image": "tools:1", "network": "egress", "secrets": ["KEY"], "memory": "8g", "cache": "deps"});
    let user = User::with_spec(json!({"a": node("shell", "true", wants), "end": end("a")}));
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    user.write(SPEC, windows(&fs::read_to_string(user.path(SPEC)).unwrap()));
    user.write("policy.toml", windows(
        "version = 1\n[teams.few]\n[teams.all]\nimages = ['tools:1']\negress = ['example.com']\n\
         max_memory = '8g'\ncaches = true\nsecrets = { KEY = { file = 'key' } }\n\
         [connections.few]\nteam = 'few'\nurl = '/dev/null'\n[connections.all]\nteam = 'all'\nurl = '/dev/null'\n",
    ));
    let on =
        |name| user.sandstep(&["validate", SPEC, "--policy", "policy.toml", "--connection", name]);
    assert_eq!(on("all").exits(0).stdout, "No errors and no warnings.\n");
    let refused = on("few").exits(1).stdout;
    for code in ["IMAGE", "EGRESS", "SECRET", "LIMIT", "CACHE"] {
        assert_mentions(&refused, &format!("error {code}_NOT_ALLOWED: nodes.a."));
    }

    let step = json!({"type": "step", "step": "runContainerStep", "config": {"image": "tools:1"}, "next": "end"});
    user.write(SPEC, json!({"schemaVersion": 1, "name": "s", "entry": "a", "nodes": {"a": step, "end": end("a")}}).to_string());
    on("all").exits(0);
    assert_mentions(&on("few").exits(1).stdout, "IMAGE_NOT_ALLOWED: nodes.a.config.image");
}

#[test]
fn a_catalog_says_which_steps_exist_and_one_with_no_image_throws() {
    let user = User::with_spec(
        json!({"a": {"type": "step", "step": "ship", "next": "end"}, "end": end("a")}),
    );
    let with = |entry: &str, status| {
        user.write("catalog.toml", format!("\u{feff}version = 1\r\n{entry}\r\n"));
        let printed = user.sandstep(&["validate", SPEC, "--catalog", "catalog.toml"]).exits(status);
        printed.stdout + &printed.stderr
    };
    assert_mentions(&with("[steps.ship]", 0), "No errors");
    assert_mentions(&with("", 0), "UNKNOWN_STEP");
    assert_mentions(&with("steps.ship.required_config = ['to']", 0), "MISSING_CONFIG");
    assert_mentions(&with("steps.ship.internal = true", 1), "INTERNAL_STEP");
    assert_mentions(&with("steps.ship.hidden = true", 2), "line 2");
    with("[steps.ship]", 0);
    let run = user.sandstep(&["run", SPEC, "--catalog", "catalog.toml"]).exits(1).json();
    assert_eq!(run["error"], "node \"a\": the catalog gives the step \"ship\" no image to run");
}

#[test]
fn flags_reach_the_request_and_set_the_runs_limits() {
    let user = User::with_spec(
        json!({"a": {"type": "set", "values": {}, "next": "end"}, "end": end("request")}),
    );
    let run = |args: &[&str]| user.sandstep(&[&["run", SPEC], args].concat());
    let request = json!({"payload": [0.1], "description": "d", "externalTicketId": "T-1", "branch": "auto/T-1"});
    assert_eq!(
        run(&["--input", "[0.1]", "--ticket", "T-1", "--description", "d"]).exits(0).json()["result"]
            ["value"],
        request
    );
    assert_mentions(&run(&["--max-transitions", "1"]).exits(1).stdout, "limit of 1 transitions");
    assert_mentions(&run(&["--input", "1e999"]).exits(2).stderr, "number out of range");
}

#[test]
fn a_run_that_cannot_begin_is_not_recorded() {
    let user = User::with_spec(json!({"a": node("shell", "true", json!({})), "end": end("a")}));
    assert_mentions(&user.sandstep(&["run", SPEC]).exits(2).stderr, "name a repository");
    assert_mentions(
        &user.sandstep(&["run", SPEC, "--repo", ".", "--ticket", "a b"]).exits(2).stderr,
        "give --branch",
    );
    let absent =
        user.sandstep(&["run", SPEC, "--socket", "absent.sock", "--connection", "site"]).exits(1);
    assert_mentions(&absent.stderr, "cannot reach a runner");
    assert_eq!(user.sandstep(&["runs", "--json"]).exits(0).json(), json!({"runs": []}));
    assert_mentions(
        &user.sandstep(&["runs", "--run-dir", "absent"]).exits(2).stderr,
        "--run-dir absent",
    );
    assert_mentions(&user.sandstep(&["resume", "abc"]).exits(2).stderr, "there is no run \"abc\"");
}

#[test]
fn a_key_that_the_json_library_would_obey_is_refused() {
    let with_key = |key: &str| {
        let set = json!({"type": "set", "values": {"context.a": {"literal": {key: "[]"}}}, "next": "end"});
        User::with_spec(json!({"a": set, "end": end("context.a")}))
    };
    with_key("$other").sandstep(&["validate", SPEC]).exits(0);
    let user = with_key("$serde_json::private::RawValue");
    let printed = user.sandstep(&["validate", SPEC]).output().unwrap();
    assert!(!printed.status.success());
    assert_mentions(&String::from_utf8_lossy(&printed.stdout), "reserved");
}
