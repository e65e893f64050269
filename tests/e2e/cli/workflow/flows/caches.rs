//! Cached results.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sandstep_testkit::{ChatServer, Reply, wait_for};
use serde_json::json;

use super::{FLOW, calling, failure_of, web};
use crate::cli::user::{Run, User};
use crate::site::assert_mentions;

fn cached(server: &ChatServer, ttl: u32) -> User {
    let step = format!(
        "service: web, action: 'GET:/echo', cache: {{resource: memo, key: 'v/${{value}}', ttl_sec: {ttl}}}"
    );
    User::with_flow(
        &calling(&step, ""),
        &web(server, ""),
        "memo: {provider: local, config: {path: memo}}",
    )
}

#[test]
fn a_result_is_kept_for_its_key_and_its_connection_and_a_failure_is_not() {
    let server = ChatServer::start();
    let user = cached(&server, 600);
    server.set_replies([Reply::error(500, "")]);
    user.run_flow(&[]).exits(1);
    let result = |args: &[&str]| user.run_flow(args).exits(0).json()["result"].take();
    let on = |connection| result(&["--socket=unused.sock", "--connection", connection]);
    let all = || {
        [
            result(&[]),
            result(&[r#"--input={"value": 2}"#]),
            on("one"),
            on("other"),
            result(&["--allow-host=example.com"]),
        ]
    };
    assert_eq!(all(), all());
    assert_eq!(server.requests().len(), 6);
    let mode = |path| fs::metadata(user.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("memo"), mode("memo/.index.sqlite")], [0o700, 0o600]);
}

#[test]
fn an_entry_with_no_ttl_stays_but_not_for_another_schema_or_a_step_with_a_ttl() {
    let server = ChatServer::start();
    let user = cached(&server, 600);
    let with_ttl = fs::read_to_string(user.path(FLOW)).unwrap();
    let for_good = with_ttl.replace(", ttl_sec: 600", "");
    let with_schema = for_good.replace("cache:", "output_schema: true, cache:");
    for (flow, requests) in [(&for_good, 1), (&for_good, 1), (&with_schema, 2), (&with_ttl, 3)] {
        user.write(FLOW, flow);
        user.run_flow(&[]).exits(0);
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn an_entry_goes_when_its_time_is_up() {
    let server = ChatServer::start();
    let user = cached(&server, 1);
    let first = user.run_flow(&[]).exits(0).json()["result"].take();
    wait_for(|| {
        (user.run_flow(&[]).exits(0).json()["result"] != first)
            .then_some(())
            .ok_or("it is kept".into())
    });
    wait_for(|| match user.sandstep(&["expire", "."]).exits(0).stdout {
        printed if printed == "memo: 1 deleted\n" => Ok(()),
        printed => Err(printed),
    });
    user.command("grep").args(["-raq", "HTTP/1.1", "memo"]).exits(1);
}

#[test]
fn an_entry_that_is_malformed_or_no_longer_fits_fails_the_step() {
    let server = ChatServer::start();
    let user = cached(&server, 600);
    user.run_flow(&[]).exits(0);
    let refused = |cause| {
        let (codes, message) = failure_of(&mut user.run_flow(&[]));
        assert_eq!(codes, json!(["STEP_FAILED", "CACHE_INTEGRITY_ERROR"]));
        assert_mentions(&message, cause);
    };
    user.write(
        FLOW,
        fs::read_to_string(user.path(FLOW))
            .unwrap()
            .replace("cache:", "output_schema: false, cache:"),
    );
    refused("does not fit output_schema");
    let mut index = fs::read(user.path("memo/.index.sqlite")).unwrap();
    let entry = index.windows(10).position(|bytes| bytes == br#"{"request""#).unwrap();
    index[entry] = b'?';
    user.write("memo/.index.sqlite", index);
    refused("malformed");
    assert_eq!(server.requests().len(), 1);
}
