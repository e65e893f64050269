//! `retry` of a flow that calls a service and keeps an archive.

use std::fs;

use sandstep_testkit::{ChatServer, Reply};
use serde_json::Value;

use super::{calling, web};
use crate::cli::user::{Run, User};

#[test]
fn request_is_repeated_under_its_first_key_and_both_ends_are_archived() {
    let server = ChatServer::start();
    let archive = "on_complete: {resource: audit, path: run.json, retention_policy: long}";
    let user = User::with_flow(
        &calling("service: web, action: 'POST:/echo'", archive),
        &web(&server, ""),
        "audit: {provider: local, config: {path: audit, retention_policies: {long: 30d}}}",
    );
    server.set_replies([Reply::HangUp]);
    user.run_flow(&[]).exits(1);
    user.on_latest_run("retry", &[]).env("CHAT_KEY", ChatServer::KEY).exits(0);

    let requests = Vec::from_iter(server.requests().into_iter().map(|(_, request)| request));
    assert!(matches!(&requests[..], [first, second] if first == second), "{requests:?}");
    for (name, status) in [("audit/run.json", "failed"), ("audit/run.retry-1.json", "completed")] {
        let record: Value = serde_json::from_slice(&fs::read(user.path(name)).unwrap()).unwrap();
        assert_eq!(record["status"], status);
    }
}
