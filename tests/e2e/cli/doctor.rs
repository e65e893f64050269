//! `sandstep doctor`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use sandstep_testkit::{Backend, Image, docker};
use serde_json::Value;

use super::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::busybox;

fn statuses(report: &Value) -> Vec<&str> {
    let promises = report["promises"].as_array().expect("a list of promises");
    promises.iter().map(|promise| text(&promise["status"])).collect()
}

fn standing(user: &User, site: &Site, image: &str) -> Command {
    user.with_socket(site, "doctor", &["--connection", "site", "--image", image])
}

#[test]
fn every_promise_holds_here_and_the_doctor_leaves_nothing() {
    let user = User::new();
    let mut doctor = user.sandstep(&["doctor", "--json", "--state-dir", "state"]);
    if Backend::under_test() == Backend::Native {
        doctor.env("DOCKER_HOST", "unix:///nowhere/docker.sock");
    }
    let report = doctor.exits(0).json();
    assert_eq!(report["backend"], Backend::under_test().name());
    assert_eq!(statuses(&report), ["held"; 6], "{report}");
    user.assert_no_temporary_files();

    let log = user.sandstep(&["audit", "--state-dir", "state", "--json", "--reached"]).exits(0);
    assert_eq!(docker::inspect("image", text(&log.json()["image"])), None);
    let stored = user.sandstep(&["image", "list"]).exits(0).stdout;
    assert!(!stored.contains(text(&log.json()["image"])), "{stored}");
}

#[test]
fn standing_runner_is_examined_as_far_as_it_can_be() {
    let user = User::new();
    let site = Site::start();
    let report = standing(&user, &site, busybox()).arg("--json").exits(0).json();
    assert_eq!(statuses(&report), ["held", "held", "held", "held", "notChecked", "notChecked"]);

    let with_state = |state| {
        standing(&user, &site, busybox()).args(["--json", "--state-dir"]).arg(state).exits(0).json()
    };
    assert_eq!(statuses(&with_state(site.runner.state_dir()))[5], "held");
    // Files that were never there do not show that any were removed.
    assert_eq!(statuses(&with_state(&user.path("tmp")))[5], "notChecked");
    site.runner.assert_nothing_left();
}

#[test]
fn broken_promise_fails_with_a_remedy() {
    // This image's sh tells of a sandbox with no seccomp, as a weak host's would.
    let sh = "#!/bin/busybox ash\n/bin/busybox ash \"$@\"; status=$?\n\
              echo 'Seccomp: 0' >&2; exit $status\n";
    let image = Image::busybox().script("/weak/sh", sh).env("PATH", "/weak:/bin").build("weak-sh");
    let user = User::new();
    let site = Setup::new().limits("pids = 4096").start();
    let table = standing(&user, &site, &image).exits(1).stdout;
    assert_mentions(&table, "1  FAILED");
    assert_mentions(&table, "FAILED: Seccomp: 0");
    assert_mentions(&table, "Remedy: run the runner as");
    assert_mentions(&table, "2  held");
    assert_mentions(&table, "3  not checked");
}

#[test]
fn nothing_is_held_when_no_probe_could_run() {
    let user = User::new();
    let site = Site::start();
    let mut no_engine = user.sandstep(&["doctor", "--backend=docker"]);
    no_engine.env("DOCKER_HOST", format!("unix://{}", user.path("no-docker.sock").display()));

    // A docker command that always fails, ahead of the real one.
    fs::create_dir(user.path("bin")).unwrap();
    symlink("/bin/false", user.path("bin/docker")).unwrap();
    let mut no_import = user.sandstep(&["doctor", "--backend=docker"]);
    no_import.env("PATH", format!("{}:/usr/bin:/bin", user.path("bin").display()));

    for (mut command, problem) in [
        (no_engine, "start it, and run as root or as a member of the docker group"),
        (no_import, "docker import failed"),
        (standing(&user, &site, "sandstep/other"), "is not allowed"),
    ] {
        let report = command.arg("--json").exits(1).json();
        assert_eq!(statuses(&report), ["notChecked"; 6]);
        assert_mentions(text(&report["problem"]), problem);
    }
    user.assert_no_temporary_files();
}
