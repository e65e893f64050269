//! `sandstep serve` keeps parked runs going, and sends notices of their questions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use sandstep_testkit::{HOLD, Service, Signal, wait_for};
use serde_json::{Value, json};

use super::{SPEC, end, node};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions};
use crate::step::busybox;

/// Fails until the file `up` exists.
const NOTIFY: &str = "--notify-command=test -e up && cat >>notices";

/// Any answer, and the deadline, lead to `next`.
pub fn approval(timeout: &str, next: &str) -> Value {
    json!({
        "type": "humanApproval", "title": "Go?", "contextFrom": "request.payload.shown",
        "timeout": timeout, "onApprove": next, "onReject": next, "onTimeout": next,
    })
}

/// A step that needs a driver, and no runner.
pub fn work(next: &str) -> Value {
    json!({"type": "step", "step": "updateDomainState", "config": {"status": "done"}, "next": next})
}

impl User {
    /// One whose home is closed to writing by others, whatever the umask.
    pub(super) fn with_spec_to_serve(nodes: Value) -> Self {
        let user = Self::with_spec(nodes);
        user.set_mode("", 0o755);
        user
    }

    pub(super) fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).expect("set the mode");
    }

    pub(super) fn wait_for_success(&self) -> Value {
        wait_for(|| match self.latest_run() {
            run if run["status"] == "SUCCESS" => Ok(run),
            run => Err(run.to_string()),
        })
    }

    fn notices(&self) -> Vec<Value> {
        let lines = fs::read_to_string(self.path("notices")).unwrap_or_default();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

#[test]
fn run_goes_on_after_an_answer_a_signal_and_a_deadline() {
    let user = User::with_spec_to_serve(json!({
        "ask": approval("1h", "a"),
        "a": work("wait"),
        "wait": {"type": "signal", "name": "go", "timeout": "1h", "onReceive": "b", "onTimeout": "end"},
        "b": work("late"),
        "late": approval("300ms", "c"),
        "c": work("end"),
        "end": end("nodes.c.output.status"),
    }));
    let _server = Service::start(&mut user.sandstep(&["serve"]));
    assert_mentions(&user.sandstep(&["serve"]).exits(2).stderr, "another `sandstep serve`");
    user.sandstep(&["run", SPEC, "--detach"]).exits(0);

    let answered = user.on_latest_run("answer", &["--approve"]).exits(0);
    assert_eq!(answered.json()["status"], "RUNNING");
    assert_eq!(answered.stderr, "");
    user.wait_until_waiting();
    user.on_latest_run("signal", &["go"]).exits(0);
    assert_eq!(user.wait_for_success()["result"]["value"], "done");
    assert_eq!(user.attempts("late"), ["TIMED_OUT"]);
}

#[test]
fn ctrl_c_only_parks_a_served_run_and_resume_waits_for_the_servers_driver() {
    let user = User::with_spec_to_serve(json!({
        "ask": approval("1h", "held"),
        "held": node("containerStep", &format!("{HOLD}; echo 7"), json!({})),
        "end": end("nodes.held.output.result"),
    }));
    let site = Site::start();
    user.run_on(&site, &["--detach"]).exits(0);
    user.on_latest_run("answer", &["--approve"]).exits(0);
    let server = user.sandstep(&["serve"]).in_background();
    let held = site.runner.held();
    server.signal(Signal::SIGINT);
    server.exits(0);
    let run = user.latest_run();
    assert_eq!(json!([run["status"], run["driven"]]), json!(["RUNNING", false]));

    let server = user.sandstep(&["serve", "--once"]).in_background();
    wait_for(|| (user.latest_run()["driven"] == true).then_some(()).ok_or("it is parked".into()));
    let resumed = user.on_latest_run("resume", &[]).in_background();
    resumed.wait_for_stderr("`sandstep serve` is driving the run");
    held.release();
    assert_eq!(resumed.exits(0).json()["result"]["value"], 7);
    server.exits(0);
    assert_eq!(site.jobs().len(), 1);
}

#[test]
fn served_run_gets_its_private_runner() {
    let user = User::with_spec_to_serve(json!({
        "ask": approval("1h", "step"),
        "step": node("containerStep", "echo 7", json!({})),
        "end": end("nodes.step.output.result"),
    }));
    user.sandstep(&["run", SPEC, "--detach", "--allow-image", busybox()]).exits(0);
    user.on_latest_run("answer", &["--approve"]).exits(0);
    user.sandstep(&["serve", "--once"]).exits(0);
    assert_eq!(user.latest_run()["result"]["value"], 7);
    user.assert_no_temporary_files();
}

#[test]
fn notice_is_data_outlasts_a_failing_notifier_and_a_kill_and_is_not_repeated() {
    let mut ask = approval("1h", "again");
    ask["approverCount"] = json!({"literal": 2});
    let user = User::with_spec_to_serve(
        json!({"ask": ask, "again": approval("1h", "end"), "end": end("a")}),
    );
    let shown = "'; touch planted; $(touch planted) \"\n";
    let input = json!({"shown": shown}).to_string();
    user.sandstep(&["run", SPEC, "--detach", "--input", &input]).exits(0);
    let mut killed = user.sandstep(&["serve", "--once", "--notify-command=kill -9 $PPID"]);
    assert_eq!(killed.status().unwrap().code(), None);
    let failure = "the notice of step 1 failed: the command ended with exit status: 1";
    assert_mentions(&user.sandstep(&["serve", "--once", NOTIFY]).exits(1).stderr, failure);

    let server = user.sandstep(&["serve", NOTIFY]).in_background();
    server.wait_for_stderr("failed");
    user.write("up", "");
    server.wait_for_stderr("the notice of step 1 was delivered");
    server.signal(Signal::SIGTERM);
    server.exits(0);
    assert_eq!(user.notices()[0]["content"], shown);
    assert_eq!(user.notices()[0]["run"], user.latest_run_id());
    assert!(!user.path("planted").exists());

    for (name, expected) in [("ana", json!(["ask"])), ("bo", json!(["ask", "again"]))] {
        user.on_latest_run("answer", &["--approve", "--as", name]).exits(0);
        user.on_latest_run("resume", &["--detach"]).exits(0);
        user.sandstep(&["serve", "--once", NOTIFY]).exits(0);
        let nodes = Value::from_iter(user.notices().iter().map(|notice| notice["node"].clone()));
        assert_eq!(nodes, expected);
    }
}

#[test]
fn run_that_cannot_be_resumed_holds_up_no_other_and_is_left_for_later() {
    let nodes = json!({"ask": approval("1h", "a"), "a": work("end"), "end": end("a")});
    let user = User::with_spec_to_serve(nodes).with_catalog("");
    for mut run in [user.run_catalog(&[]), user.sandstep(&["run", SPEC])] {
        run.arg("--detach").exits(0);
        user.on_latest_run("answer", &["--approve"]).exits(0);
    }
    user.write(super::CATALOG, "version = 9");
    let serve =
        |user: &User, status| user.sandstep(&["serve", "--once", "--max-runs=1"]).exits(status);
    assert_mentions(&serve(&user, 1).stderr, "it has version 9");
    assert_eq!(user.latest_run()["status"], "SUCCESS");

    let user = user.with_catalog("");
    serve(&user, 0);
    assert_eq!(user.sandstep(&["runs", "--json"]).exits(0).json()["runs"][1]["status"], "SUCCESS");
}

#[test]
fn nothing_is_served_from_where_another_user_can_write() {
    let user = User::with_spec_to_serve(json!({"end": end("a")}));
    let serve = || user.sandstep(&["serve", "--once", "--run-dir=above/runs"]);
    serve().exits(0);
    for (name, open, closed) in [
        ("above", 0o775, 0o1777),
        ("above/runs", 0o1777, 0o755),
        ("above/runs/runs.sqlite", 0o660, 0o600),
    ] {
        user.set_mode(name, open);
        assert_mentions(&serve().exits(2).stderr, &format!("{name} or can write to it"));
        user.set_mode(name, closed);
        serve().exits(0);
    }
    let listen = ["serve", "--listen=above/inbox.sock", "--group=0"];
    assert_mentions(&user.sandstep(&listen).in_background().exits(2).stderr, "above or can write");
}

#[test]
fn bad_flags_of_a_notifier_are_refused_and_its_url_is_never_shown() {
    let user = User::with_spec_to_serve(json!({"end": end("a")}));
    for (flag, cause) in [
        ("--notify-url=hooks.example.com/hunter2", "a whole http:// or https:// URL"),
        ("--notify-command= ", "is empty"),
        ("--notify-timeout=61s", "from 1s to 60s"),
    ] {
        let refusal = user.sandstep(&["serve", "--once", flag]).exits(2).stderr;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    let mut help = user.sandstep(&["serve", "--help"]);
    let help = help.env("SANDSTEP_NOTIFY_URL", "https://example.com/hunter2").exits(0).stdout;
    assert!(help.contains("SANDSTEP_NOTIFY_URL") && !help.contains("hunter2"), "{help}");
}
