//! Idempotency keys, and crashes: whatever happens, one key lands one commit.

use std::fs;

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{Call, HOLD, Signal, wait_for};
use serde_json::{Value, json};

use crate::push_gate::PushGate;
use crate::site::{Setup, Site, assert_mentions, repository};
use crate::step::{BRANCH, Step};

fn site() -> (Site, GitDaemon) {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    (Setup::on(remote).url(server.url()).limits("running_jobs = 1").start(), server)
}

fn commits(site: &Site) -> usize {
    site.remote.git(&["rev-list", "--all", "^main"]).lines().count()
}

fn wait_for_phase(site: &Site, phase: &str) {
    wait_for(|| match site.jobs().into_iter().find(|job| job["kind"] == "shell") {
        Some(job) if job["phase"] == phase => Ok(()),
        job => Err(format!("not in {phase}: {job:?}")),
    });
}

/// Kills the runner, sees that nothing runs on, and gives the latest job as the next runner has it.
fn crash(site: &mut Site) -> Value {
    site.runner.stop(Signal::SIGKILL);
    wait_for(|| match site.runner.on_backend().running() {
        running if running.is_empty() => Ok(()),
        running => Err(format!("still running: {running:?}")),
    });
    site.runner.restart();
    site.job(&site.jobs()[0]["id"])
}

#[track_caller]
fn assert_retry_lands_once(site: &Site, key: &str, step: &Step, expected: usize) {
    assert_lands_once(site, key, site.submit_with_key(key, step), expected);
}

#[track_caller]
fn assert_lands_once(site: &Site, key: &str, retry: Call, expected: usize) {
    let output = retry.answer().ok();
    assert_eq!(output["passed"], true, "{key}: {output}");
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).expect("a branch"), "{key}");
    assert_eq!(output["filesChanged"], json!(["log"]), "{key}");
    assert_eq!(commits(site), expected, "{key}");
    assert_eq!(site.remote.read(BRANCH, "log").lines().count(), expected, "{key}");
    site.runner.assert_nothing_left();
}

#[test]
fn kill_at_each_phase_ends_in_one_commit_per_key_and_nothing_left() {
    let (mut site, server) = site();
    let step = Step::shell("echo once >>log");

    let _ahead = site.submit(&Step::container(HOLD));
    site.runner.held();
    let _call = site.submit_with_key("queue", &step);
    wait_for_phase(&site, "queue");
    assert_eq!(crash(&mut site)["error"]["code"], "INTERRUPTED");
    assert_retry_lands_once(&site, "queue", &step, 1);

    server.stall(true);
    let _call = site.submit_with_key("prepare", &step);
    wait_for_phase(&site, "prepare");
    assert_eq!(crash(&mut site)["error"]["retryable"], true);
    server.stall(false);
    assert_retry_lands_once(&site, "prepare", &step, 2);

    let holding = Step::shell(&format!("echo once >>log; {HOLD}"));
    let _call = site.submit_with_key("run", &holding);
    site.runner.held();
    wait_for_phase(&site, "run");
    crash(&mut site);
    let retry = site.submit_with_key("run", &holding);
    site.runner.held().release();
    assert_lands_once(&site, "run", retry, 3);

    let headers = [("Idempotency-Key", "collect"), ("Accept", "application/x-ndjson")];
    let call = site.runner.request("POST", step.route, &headers, step.body.to_string().as_bytes());
    assert!(call.events().any(|event| event["phase"] == "collect"));
    crash(&mut site);
    assert_retry_lands_once(&site, "collect", &step, 4);

    // Before the server has moved the branch, and after that but before the runner has heard.
    for (hook, expected) in [("pre-receive", 5), ("post-receive", 6)] {
        let gate = PushGate::silent(&site.remote, hook);
        let before = site.remote.tip(BRANCH).unwrap();
        let _call = site.submit_with_key(hook, &step);
        gate.wait_until_reached();
        let job = crash(&mut site);
        gate.open(&site.remote);
        let patched = fs::read_to_string(site.patched_clone(&job, &before).path().join("log"));
        assert_eq!(patched.unwrap().lines().count(), expected);
        assert_retry_lands_once(&site, hook, &step, expected);
    }

    crash(&mut site);
    assert_retry_lands_once(&site, "post-receive", &step, 6);
    let ended = site.audit().iter().filter(|entry| entry["event"] == "ended").count();
    assert!(ended >= site.jobs().len(), "a job is missing from the audit log");
}

#[test]
fn retry_on_another_runner_while_the_first_still_pushes_lands_once() {
    let (first, server) = site();
    let second = Setup::new().url(server.url()).start();
    let step = Step::shell("echo once >>log");
    let gate = PushGate::silent(&first.remote, "pre-receive");
    let slow = first.submit_with_key("key", &step);
    gate.wait_until_reached();

    let landed = second.submit_with_key("key", &step).answer().ok()["committedSha"].take();
    gate.open(&first.remote);
    assert_eq!(slow.answer().ok()["committedSha"], landed);
    assert_eq!(commits(&first), 1);
    assert_mentions(
        &first.remote.git(&["log", "-1", "--format=%(trailers)", BRANCH]),
        "Sandstep-Key",
    );

    let stranger = Setup::new().url(server.url()).start();
    stranger
        .submit_with_key("key", &Step::shell("echo other >>log"))
        .answer()
        .error("IDEMPOTENCY_CONFLICT");
    assert_retry_lands_once(&first, "another key", &step, 2);
}

#[test]
fn repeat_joins_the_job_or_gets_its_outcome_and_another_body_is_409() {
    let (mut site, _server) = site();
    let step = Step::container(&format!("{HOLD}; echo $RANDOM$RANDOM"));
    let hung_up = site.submit_with_key("key", &step);
    let held = site.runner.held();
    drop(hung_up);
    let joined = site.submit_with_key("key", &step);
    let conflict = site.submit_with_key("key", &step.clone().with("cpus", 2)).answer();
    assert_eq!(conflict.status, 409);
    conflict.error("IDEMPOTENCY_CONFLICT");
    held.release();
    let outcome = joined.answer().ok();

    crash(&mut site);
    assert_eq!(site.submit_with_key("key", &step).answer().ok(), outcome);
    assert_eq!(site.jobs().len(), 1);
    site.submit_with_key(&"k".repeat(256), &step).answer().error("INVALID_REQUEST");
}

#[test]
fn requests_that_arrive_together_start_one_job_for_each_key() {
    let (mut site, _server) = site();
    let step = Step::container("echo 1");
    let keys = ["first", "second"];
    // The requests pile up in the socket while the runner is suspended, and it finds them all at once.
    site.runner.signal(Signal::SIGSTOP);
    let calls: Vec<Call> = (0..16).map(|n| site.submit_with_key(keys[n % 2], &step)).collect();
    site.runner.signal(Signal::SIGCONT);
    let job_ids: Vec<Value> =
        calls.into_iter().map(|call| call.answer().ok()["jobId"].clone()).collect();

    assert_ne!(job_ids[0], job_ids[1]);
    for (n, job_id) in job_ids.iter().enumerate() {
        assert_eq!(*job_id, job_ids[n % 2]);
    }
    assert_eq!(site.jobs().len(), 2);
}

#[test]
fn sigterm_lets_the_running_job_land_and_turns_the_rest_away() {
    let (mut site, _server) = site();
    let running = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    let held = site.runner.held();
    let waiting = site.stream(&Step::container("true"));
    site.runner.signal(Signal::SIGTERM);
    assert_eq!(waiting.last().unwrap()["error"]["code"], "SHUTTING_DOWN");
    site.run(&Step::container("true")).error("SHUTTING_DOWN");
    site.runner.get("/v1/health").error("SHUTTING_DOWN");

    held.release();
    assert_eq!(running.answer().ok()["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert!(site.runner.wait().success());
}
