//! What the audit log holds of each request, and what the `sandstep` command makes of it.

use std::fs;

use sandstep_testkit::HOLD;
use sandstep_testkit::net::isolated;
use serde_json::json;

use super::fixture::{Api, CREDENTIALS, KEY, step};
use crate::cli::user::{Run, User};
use crate::site::assert_mentions;

const RULES: &str = "requests.'api.example.com' = ['POST /v1/**', 'GET /items/**']";

#[test]
fn each_request_is_recorded_without_its_query_its_key_or_a_secret() {
    isolated(|| {
        let api =
            Api::start(&format!("{CREDENTIALS}\n{RULES}\nsecrets.WORD = {{ file = 'word' }}"));
        api.write("word", "open!sesame/now");
        let script =
            r#"ask -d 12345 "$API/v1/send?private=yes"; status http://api.example.com/$WORD"#;
        let job = api.world.site.run(&step(script).with("secrets", vec!["WORD"])).ok();

        let mut entries = api.world.site.audit();
        entries.retain(|entry| entry["event"] != "host");
        let kinds: Vec<_> = entries.iter().map(|entry| &entry["event"]).collect();
        assert_eq!(kinds, ["policy", "started", "request", "request", "ended"]);
        assert_eq!(entries[1]["credentials"], json!(["API_KEY", "NAMED_KEY"]));
        let [sent, refused] = [&entries[2], &entries[3]];
        assert_eq!([&sent["jobId"], &sent["team"]], [&job["jobId"], &json!("web")]);
        assert_eq!(sent["credentials"], json!(["API_KEY"]));
        let expected = json!({
            "method": "POST", "host": "api.example.com", "port": 443, "path": "/v1/send",
            "status": 200, "bytesSent": 5, "bytesReceived": 8,
        });
        assert_eq!(sent["request"], expected);
        let expected = json!({
            "method": "GET", "host": "api.example.com", "port": 80, "path": "/***", "plainText": true,
            "status": 403, "bytesSent": 0, "bytesReceived": 0, "refused": "request_not_listed",
        });
        assert_eq!(refused["request"], expected);
        let everything = format!("{entries:?} {job} {}", api.world.site.runner.log());
        assert!(!everything.contains(KEY) && !everything.contains("sesame"), "{everything}");
    });
}

#[test]
fn request_that_is_open_when_the_step_ends_is_recorded() {
    isolated(|| {
        let api = Api::with_credentials();
        api.run("ask --no-buffer $API/events >/tmp/events & until test -s /tmp/events; do sleep 0.01; done");
        let request = &api.audited_requests()[0]["request"];
        assert_eq!([&request["status"], &request["bytesReceived"]], [200, 15]);
    });
}

#[test]
fn step_whose_request_cannot_be_recorded_is_stopped() {
    isolated(|| {
        let api = Api::with_credentials();
        let call = api.world.site.submit(&step(&format!("{HOLD}; ask $API/; sleep 100")));
        let held = api.world.site.runner.held();
        let log = api.world.site.runner.state_dir().join("audit/000000000001.jsonl");
        fs::remove_file(log).expect("remove the log");
        held.release();
        assert_mentions(&call.answer().error("STORAGE_FAILED"), "audit");
    });
}

#[test]
fn audit_finds_requests_and_suggest_proposes_rules_that_allow_them() {
    isolated(|| {
        let mut api = Api::start(&format!("{CREDENTIALS}\n{RULES}"));
        let script = "ask -d hi $API/v1/send; for n in $(seq 12); do ask $API/items/$n/name; done";
        api.run(&format!("{script}; status -X DELETE $API/items/1"));
        let user = User::new();
        let state = api.world.site.runner.state_dir().to_owned();
        let sandstep =
            |args: &[&str]| user.sandstep(args).arg("--state-dir").arg(&state).exits(0).stdout;

        let rows =
            sandstep(&["audit", "--event", "request", "--host", "api.example.com", "--reached"]);
        assert_eq!(rows.lines().count(), 14, "{rows}");
        assert_mentions(
            &rows,
            "POST https://api.example.com:443/v1/send 200, 2 bytes up and 8 down; with API_KEY",
        );
        let rows = sandstep(&["audit", "--event", "request", "--refused"]);
        assert_eq!(rows.lines().count(), 2, "{rows}");
        assert_mentions(
            &rows,
            "DELETE https://api.example.com:443/items/1 refused (request_not_listed)",
        );

        assert_mentions(
            &sandstep(&["policy", "suggest", "--include-refused"]),
            "\"DELETE /items/1\", # was refused",
        );
        let suggestion = sandstep(&["policy", "suggest"]);
        let rules = &suggestion[suggestion.find("requests.").expect("rules")..];
        let expected = "requests.\"api.example.com\" = [\n    \"GET /items/*/name\",\n    \"POST /v1/send\",\n]\n";
        assert_eq!(rules, expected);
        api.world.site.reload(RULES, rules);
        api.run(&format!("{script}; no ask $API/items/1"));
    });
}
