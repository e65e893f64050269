//! What the runner writes to the audit log.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use sandstep_testkit::{Image, Registry, Signal, WAIT_TIMEOUT, docker, stdout_of};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

const MANUAL: &str = include_str!("../../docs/audit.md");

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

#[test]
fn entries_say_what_a_step_was_given_and_which_paths_it_changed() {
    let team = "egress = ['example.com']\nsecrets = { TOKEN = { file = 'token' } }";
    let site = Setup::new().team(team).start_with(|launch| launch.file("token", "hunter2-secret"));
    let step = Step::shell("mkdir $LONG; touch $LONG/$TOKEN; for n in $(seq 250); do : >z$n; done")
        .with("network", "egress")
        .with("push", false)
        .with("secrets", json!(["TOKEN"]))
        .with("env", json!({"LONG": "d".repeat(253), "OTHER": "private value"}))
        .with("labels", json!({"run": "7 hunter2-secret"}));
    site.run(&step).ok();

    let log = site.audit();
    for entry in &log[1..] {
        assert_eq!(entry["network"], "egress");
        assert_eq!(entry["push"], false);
        assert_eq!(entry["variables"], json!(["LONG", "OTHER"]));
        assert_eq!(entry["labels"], json!({"run": "7 ***"}));
        assert!(!entry.to_string().contains("hunter"), "{entry}");
        assert!(!entry.to_string().contains("private value"), "{entry}");
    }
    let paths = log[2]["filesChanged"].as_array().unwrap();
    assert_eq!(log[2]["filesChangedCount"], 251);
    assert_eq!(paths.len(), 200);
    assert_eq!(paths[0], format!("{}/**…", "d".repeat(253)));

    site.fails(&Step::shell("touch half-done; exit 1"));
    assert_eq!(site.audit()[4]["filesChanged"], json!(["half-done"]));
}

#[test]
fn entries_reach_the_journal_and_syslog_as_they_are_written() {
    let directory = tempfile::tempdir().unwrap();
    let listen = |name: &str| {
        let socket = UnixDatagram::bind(directory.path().join(name)).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket
    };
    let next = |socket: &UnixDatagram| {
        let mut buffer = vec![0; 128 << 10];
        let length = socket.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..length].to_vec()).unwrap()
    };
    let journal = listen("journal");
    let site = Setup::new().start_with(|launch| {
        let launch = launch.arg("--audit-journal").arg(directory.path().join("journal"));
        launch.arg("--audit-syslog").arg(directory.path().join("syslog"))
    });

    // Nothing listens on the socket for syslog yet.
    site.result(&Step::container(&format!("echo 1 # {}", "a ] ".repeat(2500))));
    let metrics = site.runner.get("/metrics").text();
    assert_mentions(&metrics, "sandstep_audit_forward_waiting{receiver=\"syslog\"} 3\n");
    assert_mentions(&metrics, "sandstep_audit_forward_missed_total{receiver=\"syslog\"} 0\n");
    let log = fs::read_to_string(site.runner.state_dir().join("audit/000000000001.jsonl")).unwrap();
    for line in log.lines() {
        assert_mentions(&next(&journal), &format!("\nMESSAGE={line}\n"));
    }

    // The job's two entries come in two parts each. The manual's command joins them.
    let syslog = listen("syslog");
    let message = |_| next(&syslog).split_once("]: ").unwrap().1.to_owned() + "\n";
    fs::write(directory.path().join("messages"), String::from_iter((0..5).map(message))).unwrap();
    let join = MANUAL.lines().find(|line| line.starts_with("awk ")).unwrap();
    stdout_of(Command::new("sh").args(["-c", join]).current_dir(&directory));
    assert_eq!(fs::read_to_string(directory.path().join("copy.jsonl")).unwrap(), log);
}
