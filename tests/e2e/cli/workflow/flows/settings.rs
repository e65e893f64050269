//! The settings of a service or a step that flows bring from the other engine.

use std::net::TcpListener;

use sandstep_testkit::{ChatServer, Reply};
use serde_json::json;

use super::{FLOW, calling, failure_of, web};
use crate::cli::user::{Run, User};
use crate::site::assert_mentions;

const STEP: &str = "service: web, action: 'POST:/echo'";

fn configured(server: &ChatServer, setting: &str) -> User {
    let services = web(server, "connect_timeout_sec: 300");
    let services = services.replace("base_url", &format!("{setting}, base_url"));
    User::with_flow(&calling(STEP, ""), &services, "")
}

fn redirect(to: &str) -> Reply {
    Reply::error(307, "").header("Location", to)
}

#[test]
fn only_a_few_redirects_within_the_origin_are_followed() {
    let server = ChatServer::start();
    let user = configured(&server, "redirects: same_origin");
    server.set_replies(vec![redirect("/v1/echo/moved"); 5]);
    let heard = user.run_flow(&[]).exits(0).json()["result"].take();
    assert_eq!(heard["request"], "POST /v1/echo/moved HTTP/1.1");
    assert_eq!(heard["body"]["input"], 1);

    let elsewhere = ChatServer::start();
    for (user, replies) in [
        (&user, vec![redirect("/v1/echo"); 6]),
        (&user, vec![redirect(&format!("{}/echo", elsewhere.base_url()))]),
        (&user, vec![redirect(&format!("http://ana@{}/v1/echo", server.host()))]),
        (&configured(&server, "redirects: deny"), vec![redirect("/v1/echo")]),
    ] {
        server.set_replies(replies.clone());
        assert_eq!(failure_of(&mut user.run_flow(&[])).0[1], "HTTP_307");
        assert_eq!((server.requests().len(), elsewhere.requests().len()), (replies.len(), 0));
    }
}

#[test]
fn an_answer_may_have_max_response_bytes_and_no_more() {
    let server = ChatServer::start();
    let user = configured(&server, "max_response_bytes: 4");
    server.set_replies(["1234", "12345"].map(|body| Reply::Raw(200, String::new(), body.into())));
    assert_eq!(user.run_flow(&[]).exits(0).json()["result"], 1234);
    let (codes, message) = failure_of(&mut user.run_flow(&[]));
    assert_eq!(codes[1], "MALFORMED_RESPONSE");
    assert_mentions(&message, "max_response_bytes of 4");
}

#[test]
fn a_connection_that_stalls_ends_at_connect_timeout_sec() {
    // Nothing accepts, so the TLS handshake gets no answer. The default limit is over 25 seconds.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let base_url = format!("https://{}", silent.local_addr().unwrap());
    let service = json!({"transport": "http", "transport_config": {"base_url": base_url},
                         "connect_timeout_sec": 1, "dispatch_timeout_sec": 25});
    let user = User::with_flow(&calling(STEP, ""), &format!("web: {service}"), "");
    assert_eq!(failure_of(&mut user.run_flow(&[])).0[1], "CONNECTION_FAILED");
}

#[test]
fn what_the_runner_cannot_obey_is_named() {
    let validating = |redirects: &str| {
        let config =
            json!({"base_url": "https://example.com", "credential": "KEY", "redirects": redirects});
        let service =
            json!({"transport": "http", "transport_config": config, "connect_timeout_sec": 5});
        User::with_flow(&calling(STEP, ""), &format!("web: {service}"), "")
    };
    let refused = validating("same_origin").sandstep(&["validate", FLOW]).exits(1);
    assert_mentions(&refused.stdout, "a credential needs redirects: deny");
    let warned = validating("deny").sandstep(&["validate", FLOW]).exits(0);
    assert_mentions(&warned.stdout, "warning IGNORED_FIELD: web.connect_timeout_sec");
}

#[test]
fn a_required_resource_must_be_declared_and_its_note_does_not_fail_a_strict_check() {
    let server = ChatServer::start();
    let flow = calling(&format!("{STEP}, required_resources: [prices]"), "");
    let user = User::with_flow(&flow, &web(&server, ""), "");
    assert_mentions(&user.run_flow(&[]).exits(2).stderr, "no resource \"prices\"");

    user.write("resources.yaml", "prices: {provider: static}");
    let printed = user.sandstep(&["validate", FLOW, "--strict"]).exits(0).stdout;
    assert_mentions(&printed, "note ENGINE_DIFFERENCE: steps.one.required_resources");
    let report = user.sandstep(&["validate", FLOW, "--json"]).exits(0).json();
    assert_eq!(json!([report["findings"], report["notes"][0]["severity"]]), json!([[], "note"]));
    assert!(!user.run_flow(&[]).exits(0).stderr.contains("ENGINE_DIFFERENCE"));
}
