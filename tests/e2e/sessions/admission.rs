//! Who may have a session, how many, and what they cost the steps.

use serde_json::json;

use super::fixture::{Session, try_open};
use crate::site::{Setup, Site, assert_mentions};
use crate::step::{BRANCH, Step, busybox};

#[test]
fn a_session_is_admitted_as_a_step_is() {
    let team = "max_memory = '64m'\nsession_idle_timeout = '1m'\nsession_lifetime = '1h'";
    let site = Setup::new().team(team).start();
    for (fields, code) in [
        (json!({"image": "example.com/other"}), "IMAGE_NOT_ALLOWED"),
        (json!({"connection": "other"}), "UNKNOWN_CONNECTION"),
        (json!({"memory": "1g"}), "LIMIT_NOT_ALLOWED"),
        (json!({"secrets": ["TOKEN"]}), "SECRET_NOT_ALLOWED"),
        (json!({"network": "egress"}), "EGRESS_NOT_ALLOWED"),
        (json!({"idleTimeoutMs": 60_001}), "LIMIT_NOT_ALLOWED"),
        (json!({"lifetimeMs": 3_600_001}), "LIMIT_NOT_ALLOWED"),
        (json!({"command": "true"}), "INVALID_REQUEST"),
        (json!({"image": null}), "INVALID_REQUEST"),
    ] {
        try_open(&site, fields).error(code);
    }
    assert_eq!(site.runner.get("/v1/sessions").ok()["sessions"], json!([]));
    assert_eq!(Session::open(&site).opened["idleTimeoutMs"], 60_000);
}

#[test]
fn idle_sessions_take_no_slot_and_a_team_has_a_cap_on_them() {
    let mut site = Setup::new().team("max_sessions = 2").limits("running_jobs = 1").start();
    let first = Session::open(&site);
    let second = Session::open(&site);
    site.passes(&Step::shell("true"));
    assert_mentions(&try_open(&site, json!({})).error("QUEUE_FULL"), "max_sessions");
    assert_eq!(
        site.runner.get("/v1/sessions").ok()["sessions"],
        json!([second.opened, first.opened])
    );
    assert_mentions(&site.runner.get("/metrics").text(), "sandstep_sessions 2");

    first.close(&site);
    Session::open(&site);
    site.reload("max_sessions = 2", "max_sessions = 0");
    try_open(&site, json!({})).error("SESSION_NOT_ALLOWED");
}

#[test]
fn a_repeated_key_gets_the_same_session_or_the_same_commit() {
    let site = Site::start();
    let post = |route: &str, key, body: &str| {
        site.runner.request("POST", route, &[("Idempotency-Key", key)], body.as_bytes()).answer()
    };
    let body = json!({"connection": "site", "image": busybox(), "branch": "work"}).to_string();
    let opened = post("/v1/sessions", "open", &body).ok();
    assert_eq!(post("/v1/sessions", "open", &body).ok(), opened);

    let session = Session { id: opened["sessionId"].clone(), opened };
    session.run(&site, "touch one");
    let commit = post(&session.route("/commit"), "commit", "").ok();
    session.run(&site, "touch two");
    assert_eq!(post(&session.route("/commit"), "commit", "").ok(), commit);
    session.close(&site);
    post("/v1/sessions", "open", &body).error("SESSION_CLOSED");
}

#[test]
fn a_session_ends_once_its_connection_leads_elsewhere_and_its_work_is_kept() {
    let mut site = Site::start();
    let session = Session::open(&site);
    session.run(&site, "touch work");
    let url = site.remote.url();
    site.reload(&url, "/dev/null");
    assert!(session.submit(&site, json!({"command": "true"})).answer().status >= 400);
    assert!(site.runner.post(&session.route("/commit"), &json!({})).status >= 400);
    site.wait_for_job_state(&session.id, "cancelled");
    site.reload("/dev/null", &url);
    Session::from_job(&site, &session.id).lands(&site);
    assert!(site.remote.files(BRANCH).contains(&"work".to_owned()));
}
