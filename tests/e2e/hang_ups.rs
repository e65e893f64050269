//! A caller who hangs up while its request is being admitted does not cut the admission short.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;

use sandstep_testkit::{stdout_of, wait_for};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

fn site() -> Site {
    let setup = Setup::new().team("secrets = { SLOW = { file = \"slow\" } }");
    setup.start_with(|launch| launch.file("slow", "slow-value"))
}

/// Sends a step that names these secrets, and hangs up while the runner reads the secret `SLOW`.
fn hang_up_during_admission(site: &Site, secrets: &[&str]) {
    // With a named pipe as the secret's file, the test decides when the reading ends.
    let secret_path = site.runner.policy_file().with_file_name("slow");
    fs::remove_file(&secret_path).expect("remove the secret's file");
    stdout_of(Command::new("mkfifo").arg(&secret_path));

    let step = Step::shell("sleep 600").with("secrets", json!(secrets));
    let body = step.body.to_string();
    let head = format!("POST {} HTTP/1.1\r\nContent-Length: {}", step.route, body.len());
    let mut connection = UnixStream::connect(site.runner.socket()).expect("connect to the socket");
    write!(connection, "{head}\r\nHost: localhost\r\n\r\n{body}").expect("send the request");
    // This returns once the runner has opened the pipe too.
    let mut secret_pipe = File::options().write(true).open(&secret_path).expect("open the pipe");

    // The runner closes its end of the connection once it has noticed the hang-up.
    connection.shutdown(Shutdown::Write).expect("hang up");
    let mut answer = String::new();
    connection.read_to_string(&mut answer).expect("wait for the close");
    assert_eq!(answer, "");
    secret_pipe.write_all(b"slow-value").expect("write the secret");
}

#[test]
fn refusal_is_recorded_although_its_caller_has_hung_up() {
    let site = site();
    hang_up_during_admission(&site, &["SLOW", "UNKNOWN"]);
    let refusal = wait_for(|| {
        let refusal = site.audit().into_iter().find(|entry| entry["event"] == "refused");
        refusal.ok_or("the audit log has no refusal".to_owned())
    });
    assert_eq!(refusal["code"], "SECRET_NOT_ALLOWED");
    assert_mentions(&site.runner.log(), "SECRET_NOT_ALLOWED");
}

#[test]
fn admission_runs_to_its_end_after_a_hang_up_and_the_job_is_cancelled() {
    let site = site();
    hang_up_during_admission(&site, &["SLOW"]);
    let job = wait_for(|| site.jobs().pop().ok_or("there is no job".to_owned()));
    site.wait_for_job_state(&job["id"], "cancelled");
}
