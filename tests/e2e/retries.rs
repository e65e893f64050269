//! Idempotency keys, and crashes: whatever happens, one key lands one commit.

use std::fs;

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{HOLD, Signal, docker, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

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

/// A hook that holds the first push until it is opened. It outlives the pusher.
struct Gate(TempDir);

impl Gate {
    fn at(site: &Site, hook: &str) -> Self {
        let gate = Self(TempDir::new().expect("make a directory"));
        let wait = "mkdir reached || exit 0; while [ -d $PWD/reached ]; do sleep 0.05; done";
        site.remote.set_hook(hook, &format!("exec 2>&-; cd {}; {wait}", gate.0.path().display()));
        gate
    }

    fn reached(&self) {
        wait_for(|| fs::metadata(self.0.path().join("reached")).map_err(|e| e.to_string()));
    }

    fn open(self, site: &Site, hook: &str) {
        site.remote.remove_hook(hook);
    }
}

fn in_phase(site: &Site, phase: &str) {
    wait_for(|| match site.jobs().into_iter().find(|job| job["kind"] == "shell") {
        Some(job) if job["phase"] == phase => Ok(()),
        job => Err(format!("not in {phase}: {job:?}")),
    });
}

/// Kills the runner, sees that nothing runs on, and gives the latest job as the next runner has it.
fn crash(site: &mut Site) -> Value {
    site.runner.stop(Signal::SIGKILL);
    let ours = format!("label=dev.sandstep.runner={}", site.runner.id());
    wait_for(|| match docker::run(&["ps", "--quiet", "--filter", &ours]) {
        running if running.is_empty() => Ok(()),
        running => Err(format!("still running: {running}")),
    });
    site.runner.restart();
    site.job(&site.jobs()[0]["id"])
}

#[track_caller]
fn assert_retry_lands_once(site: &Site, key: &str, step: &Step, expected: usize) {
    let output = site.keyed(key, step).answer().ok();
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
    let _call = site.keyed("queue", &step);
    in_phase(&site, "queue");
    assert_eq!(crash(&mut site)["error"]["code"], "INTERRUPTED");
    assert_retry_lands_once(&site, "queue", &step, 1);

    server.stall(true);
    let _call = site.keyed("prepare", &step);
    in_phase(&site, "prepare");
    assert_eq!(crash(&mut site)["error"]["retryable"], true);
    server.stall(false);
    assert_retry_lands_once(&site, "prepare", &step, 2);

    let slow = Step::shell("echo once >>log; sleep 2");
    let _call = site.keyed("run", &slow);
    in_phase(&site, "run");
    crash(&mut site);
    assert_retry_lands_once(&site, "run", &slow, 3);

    let headers = [("Idempotency-Key", "collect"), ("Accept", "application/x-ndjson")];
    let call = site.runner.request("POST", step.route, &headers, step.body.to_string().as_bytes());
    assert!(call.events().any(|event| event["phase"] == "collect"));
    crash(&mut site);
    assert_retry_lands_once(&site, "collect", &step, 4);

    // Before the server has moved the branch, and after that but before the runner has heard.
    for (hook, expected) in [("pre-receive", 5), ("post-receive", 6)] {
        let gate = Gate::at(&site, hook);
        let before = site.remote.tip(BRANCH).unwrap();
        let _call = site.keyed(hook, &step);
        gate.reached();
        let job = crash(&mut site);
        gate.open(&site, hook);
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
    let gate = Gate::at(&first, "pre-receive");
    let slow = first.keyed("key", &step);
    gate.reached();

    let landed = second.keyed("key", &step).answer().ok()["committedSha"].take();
    gate.open(&first, "pre-receive");
    assert_eq!(slow.answer().ok()["committedSha"], landed);
    assert_eq!(commits(&first), 1);
    assert_mentions(
        &first.remote.git(&["log", "-1", "--format=%(trailers)", BRANCH]),
        "Sandstep-Key",
    );

    let stranger = Setup::new().url(server.url()).start();
    stranger.keyed("key", &Step::shell("echo other >>log")).answer().error("IDEMPOTENCY_CONFLICT");
    assert_retry_lands_once(&first, "another key", &step, 2);
}

#[test]
fn repeat_joins_the_job_or_gets_its_outcome_and_another_body_is_409() {
    let (mut site, _server) = site();
    let step = Step::container(&format!("{HOLD}; echo $RANDOM$RANDOM"));
    let hung_up = site.keyed("key", &step);
    let held = site.runner.held();
    drop(hung_up);
    let joined = site.keyed("key", &step);
    let conflict = site.keyed("key", &step.clone().with("cpus", 2)).answer();
    assert_eq!(conflict.status, 409);
    conflict.error("IDEMPOTENCY_CONFLICT");
    held.release();
    let outcome = joined.answer().ok();

    crash(&mut site);
    assert_eq!(site.keyed("key", &step).answer().ok(), outcome);
    assert_eq!(site.jobs().len(), 1);
    site.keyed(&"k".repeat(256), &step).answer().error("INVALID_REQUEST");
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
