//! What `on_complete` leaves on disk.

use std::fs;

use sandstep_testkit::{ChatServer, Reply, wait_for};
use serde_json::{Value, json};

use super::{FLOW, calling, failure_of, web};
use crate::cli::user::{Run, User};
use crate::site::assert_mentions;

const INPUT: &str = r#"--input={"value": "ana@example.com", "name": "one", "note": "plain"}"#;

fn resources(more: &str) -> String {
    format!(
        "audit: {{provider: local, config: {{path: audit, retention_policies: {{long: 30d, brief: 1}}, {more}}}}}"
    )
}

fn on_complete(policy: &str, capture: &str) -> String {
    format!(
        "on_complete: {{resource: audit, path: 'runs/${{name}}', retention_policy: {policy}, capture: {{{capture}}}}}"
    )
}

fn archiving(server: &ChatServer, policy: &str, capture: &str) -> User {
    let flow = calling("service: web, action: 'POST:/echo'", &on_complete(policy, capture));
    User::with_flow(&flow, &web(server, ""), &resources(""))
}

fn record(user: &User) -> Value {
    serde_json::from_slice(&fs::read(user.path("audit/runs/one")).expect("a record")).expect("JSON")
}

#[test]
fn metadata_holds_no_value_even_of_a_failure() {
    let server = ChatServer::start();
    let user = archiving(&server, "long", "");
    server.set_replies([Reply::error(400, "no ana@example.com here")]);
    let run = user.run_flow(&[INPUT]).exits(1).json();
    let mut record = record(&user);
    let [_, ended, expires] = ["started_at", "ended_at", "expires_at"]
        .map(|key| serde_json::from_value::<jiff::Timestamp>(record[key].take()).unwrap());
    assert_eq!(expires.duration_since(ended).as_hours(), 30 * 24);
    let expected = json!({
        "version": 1, "workflow": "main", "request_id": run["id"], "status": "failed", "reason": null,
        "error": {"step": "call", "code": "STEP_FAILED", "cause_code": "HTTP_400"},
        "started_at": null, "ended_at": null, "retention_policy": "long", "expires_at": null,
        "capture": "metadata-only", "steps": {"call": {"status": "failed"}},
    });
    assert_eq!(record, expected);
}

#[test]
fn redacted_blanks_its_pointers_within_its_bound() {
    let server = ChatServer::start();
    let captured = |bytes: u32| {
        let paths = "[/params/value, /steps/call/output/key]";
        let user = archiving(
            &server,
            "long",
            &format!("mode: redacted, paths: {paths}, max_payload_bytes: {bytes}"),
        );
        user.run_flow(&[INPUT]).exits(0);
        let record = record(&user);
        assert!(!record.to_string().contains("ana@"), "{record}");
        record
    };
    let record = captured(4096);
    assert_eq!(
        json!([record["params"]["value"], record["params"]["note"]]),
        json!(["[REDACTED]", "plain"])
    );
    assert_eq!(
        record["steps"]["call"]["output"]["body"],
        json!({"globals": {}, "input": "[REDACTED]"})
    );
    assert_eq!(record["steps"]["call"]["output"]["key"], "[REDACTED]");
    let record = captured(50);
    assert!(
        record["omitted_payload_bytes"].as_u64() > Some(50)
            && !record.to_string().contains("plain"),
        "{record}"
    );
}

#[test]
fn a_full_record_is_encrypted_for_the_age_command() {
    let server = ChatServer::start();
    let user = archiving(&server, "long", "mode: approved-full");
    assert_mentions(&user.run_flow(&[INPUT]).exits(2).stderr, "needs recipients");
    user.command("age-keygen").args(["-o", "key"]).exits(0);
    let public = user.command("age-keygen").args(["-y", "key"]).exits(0).stdout;
    user.write("resources.yaml", resources(&format!("recipients: [{}]", public.trim())));
    user.run_flow(&[INPUT]).exits(0);
    let cached = "service: web, action: 'GET:/echo', cache: {resource: audit, key: k, ttl_sec: 1}";
    user.write(FLOW, calling(cached, ""));
    assert_mentions(&user.run_flow(&[]).exits(2).stderr, "a cache is not encrypted");
    user.command("grep").args(["-raq", "ana@", "audit"]).exits(1);
    let record = user.command("age").args(["-d", "-i", "key", "audit/runs/one"]).exits(0).json();
    assert_eq!(record["result"]["body"]["input"], "ana@example.com");
}

#[test]
fn a_record_stays_in_its_archive_replaces_nothing_and_goes_when_its_time_is_up() {
    let server = ChatServer::start();
    let user = archiving(&server, "long", "");
    let named = |name: &str| user.run_flow(&["--input", &json!({"name": name}).to_string()]);
    named("one").exits(0);
    user.write("audit/runs/foreign", "mine");
    for (name, cause) in [
        ("one", "there already"),
        ("foreign", "there already"),
        ("../../out", "must be relative"),
        ("", "must be relative"),
    ] {
        let (codes, message) = failure_of(&mut named(name));
        assert_eq!(codes[0], "ARCHIVAL_FAILED");
        assert_mentions(&message, cause);
    }
    assert_eq!(fs::read_dir(user.path("audit/misfiled")).unwrap().count(), 4);
    user.write(FLOW, fs::read_to_string(user.path(FLOW)).unwrap().replace("long", "brief"));
    named("two").exits(0);
    wait_for(|| {
        let printed = user.sandstep(&["expire", "."]).exits(0).stdout;
        if user.path("audit/runs/two").exists() { Err(printed) } else { Ok(()) }
    });
    assert!(user.path("audit/runs/one").exists() && user.path("audit/runs/foreign").exists());

    // A run that archives deletes them too.
    named("three").exits(0);
    let mut number = 0;
    wait_for(|| {
        number += 1;
        named(&number.to_string()).exits(0);
        if user.path("audit/runs/three").exists() { Err("it is kept".into()) } else { Ok(()) }
    });
}

#[test]
fn a_parked_run_that_is_cancelled_is_archived() {
    let flow = "workflow: main\nsteps:\nflow: [{name: a, sleep_sec: 600, then: b}, {name: b, terminal: true}]\n";
    let user = User::with_flow(&(flow.to_owned() + &on_complete("long", "")), "", &resources(""));
    user.run_flow(&[INPUT, "--detach"]).exits(0);
    let run = user.on_latest_run("cancel", &[]).current_dir("/").exits(0).json();
    assert_eq!(run, json!({"id": run["id"], "status": "cancelled", "result": null}));
    assert_eq!(record(&user)["status"], "cancelled");
}

#[test]
fn a_path_into_each_element_or_into_what_was_sent_hides_its_copies() {
    let server = ChatServer::start();
    let paths = "[/steps/call/output/*/body/input/mail, /steps/call/globals/token]";
    let capture =
        on_complete("long", &format!("mode: redacted, paths: {paths}, max_payload_bytes: 9999"));
    let flow = calling("service: web, action: 'POST:/echo', params: {token: t0ken}", &capture);
    let flow = flow.replace("input: value,", "for_each: value, as: who,");
    let user = User::with_flow(&flow, &web(&server, ""), &resources(""));
    let value = json!([{"mail": "ana@example.com", "n": 1}, {"mail": "bo@example.com", "n": 2}]);
    user.run_flow(&["--input", &json!({"name": "one", "value": value}).to_string()]).exits(0);
    let record = record(&user);
    let who = json!({"mail": "[REDACTED]", "n": 2});
    assert_eq!(
        record["result"][1]["body"],
        json!({"globals": {"token": "[REDACTED]", "who": who}, "input": who})
    );
    let text = record.to_string();
    assert!(!text.contains("@example.com") && !text.contains("t0ken"), "{text}");
}
