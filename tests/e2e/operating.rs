//! Reloading, logs, metrics and readiness.

use std::os::unix::net::UnixDatagram;

use sandstep_testkit::{HOLD, Signal, WAIT_TIMEOUT};
use serde_json::Value;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

#[test]
fn sighup_reloads_the_policy_and_a_bad_file_keeps_the_old_one() {
    let mut site = Setup::new().team("max_memory = \"1g\"").start();
    let large = Step::container("echo 1").with("memory", "2g");
    site.run(&large).error("LIMIT_NOT_ALLOWED");
    let running = site.submit(&Step::container(&format!("{HOLD}; echo 2")));
    let held = site.runner.held();

    site.reload("\"1g\"", "\"2g\"");
    assert_eq!(site.result(&large), 1);
    let hash = site.runner.get("/v1/policy").ok()["hash"].take();

    site.reload("\"2g\"", "\"lots\"");
    assert_eq!(site.result(&large), 1);
    assert_eq!(site.runner.get("/v1/policy").ok()["hash"], hash);
    assert_eq!(site.runner.get("/v1/health").ok()["policyStale"], true);
    assert_mentions(&site.runner.log(), "lots");
    assert!(site.audit().iter().any(|entry| entry["event"] == "policyRefused"));

    site.reload("\"lots\"", "\"1g\"");
    assert!(site.runner.get("/v1/health").ok()["policyStale"].is_null());
    held.release();
    assert_eq!(running.answer().ok()["result"], 2);
}

#[test]
fn metrics_count_what_happened() {
    let site = Site::start();
    site.passes(&Step::shell("true"));
    site.run(&Step::container("exit 1")).error("STEP_FAILED");
    site.run(&Step::container("true").with("cpus", 99)).error("INVALID_REQUEST");
    let metrics = site.runner.get("/metrics").text();
    for line in [
        "sandstep_jobs_total{kind=\"shell\",state=\"passed\"} 1\n",
        "sandstep_jobs_total{kind=\"containerStep\",state=\"failed\"} 1\n",
        "sandstep_errors_total{code=\"INVALID_REQUEST\"} 1\n",
        "sandstep_phase_seconds_count{phase=\"run\"} 2\n",
        "sandstep_running_jobs 0\n",
    ] {
        assert_mentions(&metrics, line);
    }
}

#[test]
fn log_can_be_json_and_systemd_hears_of_readiness() {
    let directory = tempfile::tempdir().unwrap();
    let systemd = UnixDatagram::bind(directory.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let heard = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut site = Setup::new().team("egress = []").start_with(|launch| {
        launch.env("NOTIFY_SOCKET", directory.path().join("notify")).arg("--log-format=json")
    });
    assert_eq!(heard(), "READY=1");
    let output = site.passes(&Step::shell("true"));
    site.runner.stop(Signal::SIGTERM);
    assert_eq!(heard(), "STOPPING=1");

    let log = site.runner.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|l| l["span"]["id"] == output["jobId"] && l["state"] == "passed"),
        "{log}"
    );
    assert!(lines.iter().any(|line| line["level"] == "WARN"), "{log}");
}
