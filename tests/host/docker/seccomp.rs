//! An engine that has been told to use no seccomp profile.

use std::fs;

use sandstep_testkit::docker;
use sandstep_testkit::service::{systemctl, write_as_root};
use serde_json::Value;

use crate::site::{Site, assert_mentions};
use crate::step::{Step, busybox};

const SETTINGS: &str = "/etc/docker/daemon.json";

/// Puts the engine's earlier settings back when it is dropped.
struct Unconfined(String);

impl Unconfined {
    fn start() -> Self {
        let earlier = fs::read_to_string(SETTINGS).expect("read Docker's settings");
        let mut settings: Value = serde_json::from_str(&earlier).expect("they are JSON");
        settings["seccomp-profile"] = "unconfined".into();
        restart_docker_with(&settings.to_string());
        Self(earlier)
    }
}

impl Drop for Unconfined {
    fn drop(&mut self) {
        restart_docker_with(&self.0);
    }
}

fn restart_docker_with(settings: &str) {
    write_as_root(SETTINGS, settings);
    // Docker's unit allows only a few starts a minute.
    systemctl(&["reset-failed", "docker"]);
    systemctl(&["restart", "docker"]);
}

#[test]
fn step_has_our_profile_on_an_engine_that_has_none() {
    let _engine = Unconfined::start();
    // With no flag, this makes the call and asks for no namespace.
    let probe = "unshare true 2>&1 && echo allowed; :";
    let plain = docker::run(&["run", "--rm", "--network=none", busybox(), "sh", "-c", probe]);
    assert_eq!(plain, "allowed");
    assert_mentions(&Site::start().printed(&Step::container(probe)), "not permitted");
}
