//! How a step ended, told apart from the ways that look alike.

use sandstep_testkit::HOLD;
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

/// Fills a buffer of 100 MiB.
const USE_MEMORY: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1";

#[test]
fn oom_kill_is_reported_with_the_limit() {
    let site = Site::start();
    let output = site.fails(&Step::shell(USE_MEMORY).with("memory", "32m"));
    assert_eq!(output["oomKilled"], true, "{output}");
    assert_eq!(output["exitCode"], 137);
    assert_ne!(output["timedOut"], true);
    assert_mentions(text(&output["summary"]), "32m");

    let refusal = site.run(&Step::container(USE_MEMORY).with("memory", "32m"));
    assert_mentions(&refusal.error("OUT_OF_MEMORY"), "32m");

    site.passes(&Step::shell(USE_MEMORY).with("memory", "256m"));
}

#[test]
fn exit_137_is_not_taken_for_an_oom_kill() {
    let site = Site::start();
    let output = site.fails(&Step::shell("exit 137"));
    assert_eq!(output["exitCode"], 137);
    assert_ne!(output["oomKilled"], true);
    assert!(output["signal"].is_null(), "{output}");
    site.run(&Step::container("exit 137")).error("STEP_FAILED");
}

#[test]
fn kill_is_reported_as_a_signal() {
    let output = Site::start().fails(&Step::shell("kill -KILL $$"));
    assert_eq!((&output["exitCode"], &output["signal"]), (&json!(137), &json!("SIGKILL")));
    assert_ne!(output["oomKilled"], true);
}

#[test]
fn timeout_is_exit_124_and_keeps_the_output_but_pushes_nothing() {
    let site = Site::start();
    let stubborn = "trap '' TERM INT; touch half-done; echo got this far; sleep 600";
    let output = site.times_out_after_printing("got this far", &Step::shell(stubborn));
    assert_eq!(output["exitCode"], 124);
    assert_eq!(output["timedOut"], true);
    assert_ne!(output["oomKilled"], true);
    assert_mentions(text(&output["summary"]), "got this far");
    assert_eq!(site.remote.tip(BRANCH), None);
    site.runner.assert_nothing_left();
}

#[test]
fn container_step_that_times_out_says_so() {
    let answer = Site::start().run(&Step::container("echo 1; sleep 600").with("timeoutMs", 1000));
    answer.error("STEP_TIMED_OUT");
    assert_eq!(answer.json()["error"]["exitCode"], 124);
}

#[test]
fn exit_124_is_not_taken_for_a_timeout() {
    let output = Site::start().fails(&Step::shell("exit 124"));
    assert_eq!(output["exitCode"], 124);
    assert_ne!(output["timedOut"], true);
}

#[test]
fn last_output_is_never_lost() {
    let site = Site::start();
    let output = site.fails(&Step::shell("seq 200000 >&2; printf 'last words' >&2; exit 3"));
    assert!(text(&output["summary"]).ends_with("200000\nlast words"), "{output}");
    assert_mentions(&site.artifact(&output["artifactId"]).text(), "200000\nlast words");
}

#[test]
fn orphans_are_reaped_and_do_not_fill_the_pid_limit() {
    let site = Setup::new().limits("pids = 64").start();
    // Each orphan must be gone from /proc, as no zombie is, before the next is made.
    let orphans = "for i in $(seq 200); do
        pid=$(true & echo $!); while [ -e /proc/$pid ]; do usleep 200; done; done; echo $i";
    assert_eq!(site.printed(&Step::container(orphans)), "200");
}

#[test]
fn background_process_does_not_hold_the_step_open() {
    let site = Site::start();
    let step = Step::container("sleep 600 & setsid sleep 600 & echo 1");
    assert_eq!(site.result(&step), 1);
    site.runner.assert_nothing_left();
}

#[test]
fn fork_bomb_stops_at_the_pid_limit_and_is_cleared() {
    let site = Setup::new().limits("pids = 32").start();
    // It has a fixed depth, so that it would spare the host even if the limit were missing.
    let bomb = "f() { if [ $1 -gt 0 ]; then f $(($1 - 1)) & f $(($1 - 1)) & fi; exec sleep 600; }
        f 8";
    let output = site.times_out_after_printing("can't fork", &Step::shell(bomb));
    assert_mentions(text(&output["summary"]), "can't fork");
    site.runner.assert_nothing_left();
    site.passes(&Step::shell("true"));
}

#[test]
fn signals_from_the_step_do_not_end_init() {
    let step = Step::container("for s in HUP INT TERM STOP KILL; do kill -$s 1; done; echo 1");
    assert_eq!(Site::start().result(&step), 1);
}

#[test]
fn lost_container_fails_the_step_and_commits_nothing() {
    let site = Site::start();
    let call = site.submit(&Step::shell(&format!("touch half-done; {HOLD}")));
    site.runner.held().container.kill();

    let output = call.answer().ok();
    assert_eq!(output["passed"], false, "{output}");
    assert_ne!(output["oomKilled"], true);
    assert_eq!(site.remote.tip(BRANCH), None);
    site.runner.assert_nothing_left();
}

#[test]
fn usage_comes_from_the_cgroup() {
    let site = Site::start();
    let usage = |command: &str| site.passes(&Step::shell(command))["usage"].take();
    // The kernel stops the loop once it has had a second of processor time.
    // It samples that time at each tick, which on a busy machine gives more than the cgroup counts.
    let busy = usage(&format!("{USE_MEMORY}; (ulimit -t 1; while :; do :; done); true"));
    let idle = usage("true");

    assert!(busy["peakMemoryBytes"].as_u64().unwrap() >= 100 << 20, "{busy}");
    assert!(idle["peakMemoryBytes"].as_u64().unwrap() < 100 << 20, "{idle}");
    assert!(busy["cpuTimeMs"].as_f64().unwrap() >= 500.0, "{busy}");
    assert!(idle["cpuTimeMs"].as_f64().unwrap() < 500.0, "{idle}");
    assert!(busy["phases"]["runMs"].as_f64().unwrap() >= 500.0, "{busy}");
}
