//! Each command that a run prints is pasted into a shell in another directory, and works there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::{CATALOG, SPEC, end};
use crate::cli::user::{Run, SANDSTEP, User};
use crate::site::assert_mentions;

/// The rest of the first line that has `lead`.
#[track_caller]
fn after<'a>(printed: &'a str, lead: &str) -> &'a str {
    let rest = printed.lines().find_map(|line| Some(line.split_once(lead)?.1));
    rest.unwrap_or_else(|| panic!("{lead:?} is not in: {printed}"))
}

/// The line that follows the first one that has `heading`.
#[track_caller]
fn below<'a>(printed: &'a str, heading: &str) -> &'a str {
    let next = printed.lines().skip_while(|line| !line.contains(heading)).nth(1);
    next.unwrap_or_else(|| panic!("{heading:?} is not in: {printed}"))
}

fn review(next: &str) -> Value {
    json!({
        "type": "humanReview", "title": "Read", "contentFrom": "request", "timeout": "1h",
        "onSubmit": next, "onTimeout": "end",
    })
}

#[test]
fn commands_for_each_kind_of_question_run_as_printed() {
    let options = json!([
        {"label": "Dashed", "value": "-it's $odd", "next": "form"},
        {"label": "Plain", "value": "plain", "next": "end"},
    ]);
    let fields = json!([
        {"key": "-a b", "label": "A", "type": "text", "required": true},
        {"key": "c", "label": "C", "type": "text", "required": true},
    ]);
    let user = User::with_spec(json!({
        "pick": {"type": "humanDecision", "title": "Which?", "options": options, "timeout": "1h", "onTimeout": "end"},
        "form": {"type": "humanInput", "title": "Details", "fields": fields, "timeout": "1h", "onSubmit": "read", "onTimeout": "end"},
        "read": review("ok"),
        "ok": {"type": "humanApproval", "title": "Go?", "timeout": "1h", "onApprove": "end", "onReject": "end", "onTimeout": "end"},
        "end": end("nodes.form.output.value"),
    }));
    let parked = user.sandstep(&["run", SPEC, "--detach", "--run-dir", "my runs"]).exits(0).stderr;
    for heading in ["to choose Dashed", "to answer", "once you have read it", "to approve"] {
        let inbox = user.paste(after(&parked, "to see it: ")).exits(0).stdout;
        user.paste(below(&inbox, heading)).exits(0);
    }
    let ended = user.paste(after(&parked, "to go on: ")).exits(0).json();
    assert_eq!(ended["result"]["value"], json!({"-a b": "VALUE", "c": "VALUE"}));
}

#[test]
fn command_to_go_on_finds_the_run_however_its_directory_was_chosen() {
    let user = User::with_spec(json!({"read": review("end"), "end": end("a")}));
    let elsewhere = user.path("state home");
    for (variable, value) in [
        ("SANDSTEP_RUN_DIR", OsStr::new("-it's \"here\"")),
        ("SANDSTEP_RUN_DIR", OsStr::from_bytes(b"caf\xe9 \x1b[2J")),
        ("XDG_STATE_HOME", elsewhere.as_os_str()),
    ] {
        let parked = user.sandstep(&["run", SPEC, "--detach"]).env(variable, value).exits(0);
        let again = format!("{} --detach", after(&parked.stderr, "to go on: "));
        assert_eq!(user.paste(&again).exits(0).json()["id"], parked.json()["id"]);
    }
    let folder = Path::new(SANDSTEP).parent().unwrap();
    let installed = user.sandstep(&["run", SPEC, "--detach"]).env("PATH", folder).exits(0);
    assert_eq!(
        after(&installed.stderr, "to go on: "),
        format!("sandstep resume {}", user.latest_run_id())
    );
}

#[test]
fn command_to_go_on_keeps_the_catalog_that_a_resume_was_given() {
    let user = User::with_spec(json!({"read": review("end"), "end": end("a")})).with_catalog("");
    user.run_catalog(&["--detach"]).exits(0);
    std::fs::rename(user.path(CATALOG), user.path("moved catalog.toml")).unwrap();
    assert_mentions(&user.on_latest_run("resume", &["--detach"]).exits(2).stderr, "No such file");

    let parked =
        user.on_latest_run("resume", &["--detach", "--catalog", "moved catalog.toml"]).exits(0);
    user.paste(&format!("{} --detach", after(&parked.stderr, "to go on: "))).exits(0);
}
