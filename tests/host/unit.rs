//! The package's systemd unit, on any backend.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use sandstep_testkit::net::{Dns, Web};
use sandstep_testkit::service::{UNIT, property, systemctl, try_systemctl};
use sandstep_testkit::{HOLD, Signal, stdout_of, wait_for};
use serde_json::Value;

use crate::site::{Setup, Site};
use crate::step::{Step, busybox};

#[test]
fn socket_directory_outlasts_a_restart() {
    let _site = Site::start();
    // A worker's mount holds on to the directory as this does.
    let mounted = fs::File::open("/run/sandstep").unwrap();
    for verb in ["restart", "stop", "start"] {
        systemctl(&[verb, UNIT]);
        assert_ne!(mounted.metadata().unwrap().nlink(), 0, "it was deleted by {verb}");
    }
    assert_eq!(fs::metadata("/run/sandstep").unwrap().ino(), mounted.metadata().unwrap().ino());
}

#[test]
fn reload_fails_on_a_bad_policy_and_the_runner_goes_on() {
    let site = Setup::new().team("max_memory = \"1g\"").start();
    let file = site.runner.policy_file();
    let original = fs::read_to_string(&file).unwrap();
    let large = Step::container("echo 1").with("memory", "2g");

    fs::write(&file, original.replace("1g", "lots")).unwrap();
    assert!(!try_systemctl(&["reload", UNIT]));
    site.run(&large).error("LIMIT_NOT_ALLOWED");

    fs::write(&file, original.replace("1g", "2g")).unwrap();
    systemctl(&["reload", UNIT]);
    assert_eq!(site.result(&large), 1);
    assert_eq!(property("MainPID"), site.runner.pid().to_string());
}

#[test]
fn killed_runner_is_started_again_and_leaves_nothing() {
    let mut site = Site::start();
    let _call = site.submit(&Step::container(HOLD));
    site.runner.held();
    site.runner.signal(Signal::SIGKILL);
    wait_for(|| match (property("NRestarts"), property("SubState")) {
        (restarts, state) if restarts == "1" && state == "running" => Ok(()),
        other => Err(format!("{other:?}")),
    });
    site.runner.assert_nothing_left();
    assert_eq!(site.result(&Step::container("echo 1")), 1);
}

#[test]
fn egress_is_served_and_filtered() {
    let dns = Dns::serve("127.0.0.1:53");
    let web = Web::http("127.0.0.1:8080");
    web.put("/", "welcome");
    for name in ["allowed.example.com", "unlisted.example.com"] {
        dns.set(name, &["127.0.0.1"]);
    }
    let rules = "egress = [\"allowed.example.com:8080\"]\nprivate_ranges = [\"127.0.0.1\"]";
    let step = Step::container(
        "wget -qO- http://allowed.example.com:8080/
         ! wget -qO- http://unlisted.example.com:8080/ 2>/dev/null",
    );
    let printed = Setup::new().team(rules).start().printed(&step.with("network", "egress"));
    assert_eq!(printed, "welcome");
    assert_eq!(dns.asked(), ["allowed.example.com"]);
}

#[test]
fn doctor_finds_the_standing_runner_sound() {
    let site = Setup::new().limits("pids = 64").start();
    let mut doctor = Command::new("sandstep");
    doctor.args(["doctor", "--json", "--connection", "site", "--image", busybox()]);
    doctor.arg("--socket").arg(site.runner.socket());
    doctor.arg("--state-dir").arg(site.runner.state_dir());
    let report: Value = serde_json::from_str(&stdout_of(&mut doctor)).unwrap();
    let promises = report["promises"].as_array().unwrap();
    let statuses: Vec<&Value> = promises.iter().map(|promise| &promise["status"]).collect();
    assert_eq!(statuses, ["held", "held", "held", "held", "notChecked", "held"], "{report}");
}
