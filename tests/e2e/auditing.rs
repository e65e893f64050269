//! What the runner writes to the audit log.

use std::fs;
use std::process::Command;

use sandstep_testkit::{Image, Registry, Signal, docker, stdout_of};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

#[test]
fn log_says_who_ran_what_under_which_policy_and_what_came_of_it() {
    let registry = Registry::public();
    let image =
        registry.publish(&Image::busybox().file("/audited", "").build("audited"), "tools", "1");
    let site = Setup::new().images(&[&image.by_tag]).team("protected_paths = [\"src\"]").start();
    let step = |command| Step::shell(command).image(&image.by_tag);
    let output = site.passes(&step("echo private output; touch new"));
    site.fails(&step("touch src/new"));
    site.fails(&Step::shell("true"));
    site.run(&step("true").with("network", "egress")).error("EGRESS_NOT_ALLOWED");

    site.run(&step("true").with("env", "A=hunter2")).error("INVALID_REQUEST");

    let mut log = site.audit();
    assert!(!log.pop().unwrap().to_string().contains("hunter2"));
    let kinds: Vec<&str> = log.iter().map(|entry| text(&entry["event"])).collect();
    assert_eq!(kinds, ["policy", "started", "ended", "started", "ended", "ended", "refused"]);
    let hash = stdout_of(Command::new("sha256sum").arg(site.runner.policy_file()));
    assert!(log.iter().all(|entry| entry["policy"] == hash[..64]), "{log:?}");
    for entry in &log[1..3] {
        assert_eq!(entry["jobId"], output["jobId"]);
        assert_eq!(entry["caller"]["pid"], std::process::id());
        assert_eq!(entry["caller"]["uid"], site.runner.uid());
        assert_eq!(entry["imageId"], docker::inspect("image", &image.by_tag).unwrap()["Id"]);
        assert_eq!(entry["imageDigests"], json!([image.by_digest]));
        assert_eq!(entry["command"], "echo private output; touch new");
    }
    assert_eq!(log[2]["commit"], site.remote.tip(BRANCH).unwrap());
    assert_mentions(text(&log[4]["reason"]), "protected");
    assert_mentions(text(&log[5]["reason"]), "not allowed");
    assert_eq!(log[6]["code"], "EGRESS_NOT_ALLOWED");
}

#[test]
fn step_that_cannot_be_recorded_does_not_run() {
    let site = Site::start();
    let log = site.runner.state_dir().join("audit");
    let aside = site.runner.state_dir().join("aside");
    fs::rename(&log, &aside).unwrap();
    let answer = site.run(&Step::shell("echo ran; touch new"));
    assert_mentions(&answer.error("STORAGE_FAILED"), "audit log");
    assert!(answer.json()["error"]["artifactId"].is_null());
    assert_eq!(site.remote.tip(BRANCH), None);

    fs::rename(aside, log).unwrap();
    site.passes(&Step::shell("echo ran; touch new"));
}

#[test]
fn head_is_logged_at_shutdown() {
    let mut site = Site::start();
    site.passes(&Step::shell("true"));
    site.runner.stop(Signal::SIGTERM);
    assert_mentions(&site.runner.log(), text(&site.audit().last().unwrap()["hash"]));
}
