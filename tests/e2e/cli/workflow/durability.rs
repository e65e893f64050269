//! A run outlives its process, and its runner's.

use sandstep_testkit::{HOLD, Signal, wait_until_past};
use serde_json::{Value, json};

use super::{SPEC, end, node};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, repository};
use crate::step::busybox;

fn two_commits(between: &str) -> Value {
    json!({
        "first": node("shell", "echo 1 >> log.txt", json!({"next": "second"})),
        "second": node("shell", &format!("{between}; echo 2 >> log.txt"), json!({})),
        "end": end("nodes.first.output.filesChanged"),
    })
}

#[test]
fn after_a_kill_resume_joins_the_running_job_and_repeats_nothing() {
    let user = User::with_spec(two_commits(HOLD));
    let site = Site::start();
    let running = user.run_on(&site, &["--branch", "work"]).in_background();
    let held = site.runner.held();
    assert_eq!(user.latest_run()["driven"], true);
    assert_mentions(
        &user.on_latest_run("resume", &[]).exits(1).stderr,
        "another process is driving",
    );
    drop(running);
    assert_eq!(
        json!([user.latest_run()["status"], user.latest_run()["driven"]]),
        json!(["RUNNING", false])
    );

    user.write(SPEC, "the run keeps its own copy");
    let resumed = user.on_latest_run("resume", &[]).current_dir("/").in_background();
    resumed.wait_for_stderr("sandstep: run ");
    held.release();
    assert_eq!(resumed.exits(0).json()["result"]["value"], json!(["log.txt"]));
    assert_eq!((site.jobs().len(), site.remote.read("work", "log.txt").trim()), (2, "1\n2"));
}

#[test]
fn a_private_runner_keeps_its_state_with_the_run_and_comes_back_with_it() {
    let pause = "test -e released || { echo paused; sleep 600; }";
    let user = User::with_spec(two_commits(pause));
    let remote = repository();
    let flags =
        ["run", SPEC, "--repo", &remote.url(), "--allow-image", busybox(), "--branch", "work"];
    drop(user.sandstep(&flags).in_background_until_line("second | paused"));
    remote.commit("work", &[("released", "")]);
    user.on_latest_run("resume", &[]).exits(0);
    assert_eq!(remote.read("work", "log.txt").trim(), "1\n2");
    assert_eq!([user.attempts("first"), user.attempts("second")], [["SUCCESS"], ["SUCCESS"]]);

    let state = format!(".local/state/sandstep/runs/{}/runner", user.latest_run_id());
    let jobs = user.sandstep(&["jobs", "--json", "--state-dir", &state]).exits(0).json();
    assert_eq!(jobs["jobs"].as_array().map(Vec::len), Some(3), "{jobs}");
    user.on_latest_run("runs", &["--delete"]).exits(0);
    assert!(!user.path(&state).exists());
}

#[test]
fn a_runner_that_comes_back_is_waited_for_and_one_that_does_not_fails_no_step() {
    let user = User::with_spec(two_commits(HOLD));
    let mut site = Site::start();
    let impatient =
        user.run_on(&site, &["--branch", "work", "--runner-wait", "0s"]).in_background();
    site.runner.held();
    site.runner.stop(Signal::SIGKILL);
    let printed = impatient.exits(1);
    assert_eq!(printed.json()["status"], "RUNNING");
    assert_mentions(&printed.stderr, "step second has no outcome");

    site.runner.restart();
    let patient = user.on_latest_run("resume", &[]).in_background();
    site.runner.held();
    site.runner.stop(Signal::SIGKILL);
    patient.wait_for_stderr("will be sent again");
    site.runner.restart();
    site.runner.held().release();
    patient.exits(0);
    assert_eq!(
        (user.attempts("second"), site.remote.read("work", "log.txt").trim()),
        (vec!["SUCCESS".into()], "1\n2")
    );
}

#[test]
fn a_timer_keeps_its_deadline_across_a_kill_and_fires_with_or_without_a_process() {
    let waiting = |timeout: &str| {
        let wait = json!({"type": "signal", "name": "go", "timeout": timeout, "onReceive": "end", "onTimeout": "late"});
        User::with_spec(
            json!({"wait": wait, "end": end("a"), "late": {"type": "terminate", "status": "TIMED_OUT"}}),
        )
    };
    let deadline = |user: &User| user.latest_run()["steps"][0]["deadlineMs"].as_i64().unwrap();

    let user = waiting("1h");
    let running = user.sandstep(&["run", SPEC]).in_background();
    user.wait_until_waiting();
    let before = deadline(&user);
    drop(running);
    user.on_latest_run("resume", &["--detach"]).exits(0);
    assert_eq!(user.on_latest_run("signal", &["go"]).exits(0).json()["status"], "SUCCESS");
    assert_eq!(deadline(&user), before);

    let user = waiting("300ms");
    assert_eq!(user.sandstep(&["run", SPEC]).exits(1).json()["status"], "TIMED_OUT");
    user.sandstep(&["run", SPEC, "--detach"]).output().unwrap();
    wait_until_past(deadline(&user));
    assert_mentions(
        &user.on_latest_run("signal", &["go"]).exits(1).stderr,
        "has ended, as TIMED_OUT",
    );
}
