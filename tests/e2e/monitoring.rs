//! Health and metrics over TCP, and the figures of each team.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use sandstep_testkit::{HOLD, Signal, WAIT_TIMEOUT, python_with, wait_for};
use tempfile::NamedTempFile;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

/// Whether `content` is valid as `otlp` or as `openmetrics`, by the parser of that format's makers.
pub fn is_valid(format: &str, content: &str) -> bool {
    let file = NamedTempFile::new().expect("make a file");
    fs::write(&file, content).expect("write the file");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/testkit/monitoring/check.py");
    let mut check = Command::new(python_with("monitoring"));
    let output = check.args([script, format]).arg(file.path()).output().expect("run the check");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success()
}

/// Starts a runner, and returns it with the address of its port.
fn start(setup: Setup) -> (Site, String) {
    let site = setup.start_with(|launch| launch.arg("--metrics-listen=127.0.0.1:0"));
    let log = site.runner.log();
    let (_, rest) = log.split_once("serving health and metrics on ").expect("the address");
    let address = rest.lines().next().expect("the address").to_owned();
    (site, address)
}

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).expect("connect");
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).expect("set the timeout");
    stream
}

/// The whole answer, which is empty if the runner closed the connection.
fn ask(address: &str, method_and_path: &str) -> String {
    let mut stream = connect(address);
    let _ = stream.write_all(format!("{method_and_path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes());
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    answer
}

#[test]
fn port_serves_health_and_metrics_and_nothing_else() {
    let (site, address) = start(Setup::new());
    assert!(ask(&address, "GET /health").ends_with("\r\n\r\nok\n"));
    assert_mentions(&ask(&address, "GET /metrics"), "sandstep_running_jobs 0\n");

    let api = site.runner.get("/v1/openapi.json").ok();
    let routes = api["paths"].as_object().unwrap().keys().filter(|path| *path != "/metrics");
    for route in routes {
        for method in ["GET", "POST", "DELETE"] {
            let request = format!("{method} {}", route.replace(['{', '}'], ""));
            assert_mentions(&ask(&address, &request), "HTTP/1.1 404");
        }
    }
    assert_mentions(&ask(&address, "POST /metrics"), "HTTP/1.1 405");
    let long_request = format!("GET /health?{}", "a".repeat(20_000));
    assert!(!ask(&address, &long_request).contains("200 OK"));
}

#[test]
fn health_on_the_port_fails_without_a_cause_and_while_the_runner_stops() {
    let (mut site, address) = start(Setup::new());
    let health = || ask(&address, "GET /health");
    let audit = site.runner.state_dir().join("audit");
    let aside = audit.with_file_name("aside");
    fs::rename(&audit, &aside).unwrap();
    let answer = health();
    assert!(answer.starts_with("HTTP/1.1 503") && answer.ends_with("\r\n\r\nunavailable\n"));
    fs::rename(aside, audit).unwrap();
    assert_mentions(&health(), "200 OK");

    let call = site.submit(&Step::container(&format!("{HOLD}; echo 1")));
    let held = site.runner.held();
    site.runner.signal(Signal::SIGTERM);
    wait_for(|| health().starts_with("HTTP/1.1 503").then_some(()).ok_or("it is healthy".into()));
    assert_mentions(&ask(&address, "GET /metrics"), "sandstep_running_jobs 1\n");
    held.release();
    call.answer().ok();
    assert!(site.runner.wait().success());
}

#[test]
fn client_that_stalls_is_cut_off_and_leaves_room_for_others() {
    let (_site, address) = start(Setup::new());
    let mut stalled = Vec::new();
    // On a slow machine, the first connections may have run out of time before the last is made.
    wait_for(|| {
        stalled.extend((0..8).map(|_| connect(&address)));
        ask(&address, "GET /health").is_empty().then_some(()).ok_or("it answers".into())
    });
    stalled.extend((0..70).map(|_| connect(&address)));

    let mut other_client = Command::new("curl");
    other_client.args(["--silent", "--noproxy", "*", "--interface", "127.0.0.2"]);
    assert_eq!(other_client.arg(format!("{address}/health")).output().unwrap().stdout, b"ok\n");

    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0);
    wait_for(|| ask(&address, "GET /health").ends_with("ok\n").then_some(()).ok_or("full".into()));
}

#[test]
fn port_has_the_figures_of_every_team_and_the_socket_only_the_callers() {
    let others = "[teams.shop]\ncaller_uids = [61002]";
    let (site, address) = start(Setup::new().limits("running_jobs = 1").tables(others));
    site.passes(&Step::shell("true"));
    site.run(&Step::container("true").with("network", "egress")).error("EGRESS_NOT_ALLOWED");
    let _running = site.submit(&Step::container(HOLD));
    site.runner.held();
    let _waiting = site.submit(&Step::container("true"));

    let on_socket = wait_for(|| match site.runner.get("/metrics").text() {
        text if text.contains("sandstep_team_waiting_jobs{team=\"web\"} 1\n") => Ok(text),
        text => Err(text),
    });
    let answer = ask(&address, "GET /metrics");
    let (_head, on_port) = answer.split_once("\r\n\r\n").unwrap();
    for line in [
        "sandstep_jobs_total{kind=\"shell\",state=\"passed\"} 1\n",
        "sandstep_team_jobs_total{team=\"web\",state=\"passed\"} 1\n",
        "sandstep_team_errors_total{team=\"web\",code=\"EGRESS_NOT_ALLOWED\"} 1\n",
        "sandstep_team_queue_seconds_count{team=\"web\"} 1\n",
        "sandstep_team_running_jobs{team=\"web\"} 1\n",
    ] {
        assert_mentions(&on_socket, line);
        assert_mentions(on_port, line);
    }
    assert_mentions(on_port, "sandstep_team_running_jobs{team=\"shop\"} 0\n");
    assert!(!on_socket.contains("shop"), "{on_socket}");
    assert!(is_valid("openmetrics", on_port));
    assert!(!is_valid("openmetrics", &on_port.replace("# EOF\n", "")));
}

#[test]
fn runner_does_not_start_if_its_port_is_taken() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let launch = Setup::new().launch().arg(format!("--metrics-listen={address}"));
    let stderr = launch.try_start().err().unwrap().stderr;
    assert_mentions(&stderr, &format!("cannot serve the metrics on {address}"));
}
