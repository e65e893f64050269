//! A push that the server applies after its runner has given up, while a retry is under way.

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{HOLD, Signal, wait_for};

use super::fixture::new_commits;
use crate::push_gate::PushGate;
use crate::site::{Setup, repository};
use crate::step::{BRANCH, Step};

/// Two tries of this never conflict, so only the key keeps the second from landing too.
const ADD_A_FILE: &str = "touch $(cat /proc/sys/kernel/random/uuid)";

#[test]
fn a_retry_on_another_runner_finds_the_commit_that_landed_while_it_ran() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let setup = Setup::on(remote).url(server.url());
    let mut lost = setup.launch().start();
    let site = setup.start();
    let step = Step::shell(&format!("{HOLD}; {ADD_A_FILE}"));
    let gate = PushGate::silent(&site.remote, "pre-receive");
    let body = step.body.to_string();
    let _first = lost.request("POST", step.route, &[("Idempotency-Key", "one")], body.as_bytes());
    lost.held().release();
    gate.wait_until_reached();
    lost.stop(Signal::SIGKILL);

    let retry = site.submit_with_key("two", &step.clone().with("commitKey", "one"));
    let held = site.runner.held();
    gate.open(&site.remote);
    let late = wait_for(|| site.remote.tip(BRANCH).ok_or("the first push has not landed".into()));
    held.release();
    assert_eq!(retry.answer().ok()["committedSha"], late);
    assert_eq!(new_commits(&site), 1);

    let unrelated = site.submit_with_key("three", &step);
    site.runner.held().release();
    unrelated.answer().ok();
    assert_eq!(new_commits(&site), 2);
}

#[test]
fn a_retry_that_adds_a_commit_key_finds_the_commit_of_the_try_that_had_none() {
    let setup = Setup::new();
    let other = setup.launch().start();
    let site = setup.start();
    let step = Step::shell(ADD_A_FILE);
    let body = step.body.to_string();
    let key = [("Idempotency-Key", "two")];
    let first = other.request("POST", step.route, &key, body.as_bytes()).answer().ok();

    let retry = site.submit_with_key("two", &step.with("commitKey", "one")).answer().ok();
    assert_eq!(retry["committedSha"], first["committedSha"]);
    assert_eq!(new_commits(&site), 1);
}
