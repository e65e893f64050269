//! A job with `confirmPush` pushes only while somebody wants it.

use sandstep_testkit::{Events, HOLD};
use serde_json::{Value, json};

use super::fixture::{lands, new_commits, stored};
use crate::push_gate::PushGate;
use crate::site::{Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

fn guarded(command: &str) -> Step {
    Step::shell(command).with("confirmPush", true)
}

#[track_caller]
fn next_of_type(events: &mut Events, kind: &str) -> Value {
    events.find(|event| event["type"] == kind).unwrap_or_else(|| panic!("no {kind} event came"))
}

fn confirm(site: &Site, job: &Value, attempt: u64) {
    site.runner.post(&format!("/v1/jobs/{}/confirm?attempt={attempt}", text(job)), &json!({})).ok();
}

#[test]
fn each_attempt_at_a_push_waits_to_be_confirmed() {
    let site = Site::start();
    let mut events = site.stream(&guarded("touch new"));
    let job = next_of_type(&mut events, "job")["jobId"].take();
    assert_eq!(next_of_type(&mut events, "confirmPush")["attempt"], 1);
    assert_eq!(site.remote.tip(BRANCH), None);
    site.remote.commit(BRANCH, &[("theirs", "")]);
    confirm(&site, &job, 1);

    assert_eq!(next_of_type(&mut events, "confirmPush")["attempt"], 2);
    confirm(&site, &job, 2);
    let output = next_of_type(&mut events, "result")["result"].take();
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(output["rebased"], true);
}

#[test]
fn consent_in_advance_does_not_count_and_a_cancel_keeps_the_patch() {
    let site = Site::start();
    let mut events = site.stream(&guarded(&format!("touch new; {HOLD}")));
    let job = next_of_type(&mut events, "job")["jobId"].take();
    confirm(&site, &job, 1);
    site.runner.held().release();
    next_of_type(&mut events, "confirmPush");
    confirm(&site, &job, 2);

    let output = site.runner.delete(&format!("/v1/jobs/{}", text(&job))).ok()["result"].take();
    assert_mentions(text(&output["summary"]), "nothing was pushed, since the job was cancelled");
    assert_eq!(output.get("retryable"), None);
    assert_eq!(new_commits(&site), 0);
    lands(&site, &output);
}

#[test]
fn a_job_that_waits_behind_another_push_asks_only_when_its_turn_comes() {
    let site = Site::start();
    let patch = stored(&site, "touch second");
    let gate = PushGate::silent(&site.remote, "pre-receive");
    let first = site.submit(&Step::shell("touch first"));
    gate.wait_until_reached();
    let request = json!({"patchSha256": patch["patchSha256"], "confirmPush": true});
    let mut events =
        site.runner.stream(&format!("/v1/jobs/{}/push", text(&patch["jobId"])), &request);
    let job = next_of_type(&mut events, "job")["jobId"].take();
    events.find(|event| event["phase"] == "push").unwrap();
    confirm(&site, &job, 1);
    drop(events);
    gate.open(&site.remote);

    assert_eq!(first.answer().ok()["passed"], true);
    let output = site.wait_for_job_state(&job, "failed")["result"].take();
    assert_mentions(text(&output["summary"]), "no caller followed the job");
    assert_eq!(output["retryable"], true);
    assert_eq!(new_commits(&site), 1);
}

#[test]
fn a_repeat_that_adds_the_guards_is_the_same_request() {
    let site = Site::start();
    let first = site.submit_with_key("key", &Step::shell("touch new")).answer().ok();
    let repeat = guarded("touch new").with("commitKey", "other");
    assert_eq!(site.submit_with_key("key", &repeat).answer().ok()["jobId"], first["jobId"]);
    site.submit_with_key("key", &guarded("touch other")).answer().error("IDEMPOTENCY_CONFLICT");
    site.run(&Step::shell("true").with("commitKey", "a\nb")).error("INVALID_REQUEST");
}
