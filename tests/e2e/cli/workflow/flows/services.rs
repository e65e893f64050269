//! Both transports, and an action's contracts.

use sandstep_testkit::{ChatServer, Reply, WAIT_TIMEOUT, with_growing_limit};
use serde_json::json;

use super::super::{in_sequence, node, nodes_of};
use super::{FLOW, calling, failure_of, web};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::busybox;

fn raw(body: &str) -> Reply {
    Reply::Raw(200, String::new(), body.into())
}

#[test]
fn http_sends_globals_and_input_and_retries_only_what_may_pass_under_one_key() {
    let server = ChatServer::start();
    let with_timeout = |seconds: u64| {
        let settings =
            format!("retries: 1, dispatch_timeout_sec: {seconds}, params: {{region: eu}}");
        let flow = calling("service: web, action: 'put:/echo/a?b=1'", "");
        User::with_flow(&flow, &web(&server, &settings), "")
    };
    let user = with_timeout(WAIT_TIMEOUT.as_secs());
    let listed = user.sandstep(&["validate", FLOW]).exits(0).stdout;
    assert_mentions(&listed, &format!("{}  service \"web\"", server.host()));

    for status in [408, 429, 503] {
        server.set_replies([Reply::error(status, "busy").header("Retry-After", "0")]);
        let heard =
            user.run_flow(&[r#"--input={"value": "é\n"}"#]).exits(0).json()["result"].take();
        assert_eq!(heard["request"], "PUT /v1/echo/a?b=1 HTTP/1.1");
        assert_eq!(heard["body"], json!({"globals": {"region": "eu"}, "input": "é\n"}));
        assert_eq!(
            Vec::from_iter(server.requests().into_iter().map(|(_, one)| one)),
            [heard.clone(), heard]
        );
    }
    for (replies, code) in [
        (vec![Reply::error(404, ChatServer::KEY)], "HTTP_404"),
        (vec![Reply::error(307, "").header("Location", "/v1/echo")], "HTTP_307"),
        (vec![Reply::HangUp, Reply::error(500, "")], "HTTP_500"),
        (vec![Reply::HangUp, Reply::Silence], "DISPATCH_TIMEOUT"),
        (vec![raw("<html>")], "MALFORMED_RESPONSE"),
        (vec![raw(r#"{"a": 1, "a": 2}"#)], "MALFORMED_RESPONSE"),
        (vec![raw("1e999")], "MALFORMED_RESPONSE"),
    ] {
        let (codes, message) = if code == "DISPATCH_TIMEOUT" {
            with_growing_limit(2, |seconds| {
                server.set_replies(replies.clone());
                let failure = failure_of(&mut with_timeout(seconds).run_flow(&[]));
                if server.requests().len() < replies.len() {
                    return Err("a request timed out before it reached the server".into());
                }
                Ok(failure)
            })
        } else {
            server.set_replies(replies.clone());
            failure_of(&mut user.run_flow(&[]))
        };
        assert_eq!((codes, server.requests().len()), (json!(["STEP_FAILED", code]), replies.len()));
        assert!(!message.contains(ChatServer::KEY), "{message}");
    }
    let twice = user.run_flow(&[r#"--input={"value": 1, "value": 2}"#]).exits(2);
    assert_mentions(&twice.stderr, "given twice");
}

#[test]
fn an_actions_input_and_output_must_fit() {
    let server = ChatServer::start();
    let step = "service: web, action: 'POST:/echo', input_schema: {type: integer}, output_schema: {type: string}";
    let user = User::with_flow(&calling(step, ""), &web(&server, "retries: 2"), "");
    server.set_replies([raw("\"fits\""), raw("7")]);
    assert_eq!(user.run_flow(&[]).exits(0).json()["result"], "fits");
    for (input, cause) in [("{}", "output_schema"), (r#"{"value": "1"}"#, "input_schema")] {
        let (codes, message) = failure_of(&mut user.run_flow(&["--input", input]));
        assert_eq!(codes, json!(["STEP_FAILED", "CONTRACT_VIOLATION"]));
        assert_mentions(&message, cause);
    }
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_containers_failures_have_codes() {
    let site = Site::start();
    for (image, command, code, attempts) in [
        (busybox(), "exit 3", "CONTAINER_FAILED", 2),
        (busybox(), "sleep 600", "DISPATCH_TIMEOUT", 2),
        (busybox(), "echo NaN", "MALFORMED_RESPONSE", 2),
        (busybox(), r#"echo '{"a":1,"a":2}'"#, "MALFORMED_RESPONSE", 1),
        ("other:1", "echo 1", "IMAGE_NOT_ALLOWED", 1),
    ] {
        let seconds = if code == "DISPATCH_TIMEOUT" { 1 } else { WAIT_TIMEOUT.as_secs() };
        let service = json!({"transport": "container", "retries": 1, "dispatch_timeout_sec": seconds,
                             "transport_config": {"image": image, "command": command}});
        let user = User::with_flow(
            &calling("service: box, action: a", ""),
            &format!("box: {service}"),
            "",
        );
        let (codes, _) =
            failure_of(&mut user.with_socket(&site, "run", &[FLOW, "--connection=site"]));
        assert_eq!((codes, user.attempts("call").len()), (json!(["STEP_FAILED", code]), attempts));
    }
}

#[test]
fn a_container_step_of_a_json_spec_has_the_same_contracts() {
    let site = Site::start();
    let step = |input, command| {
        node(
            "containerStep",
            command,
            json!({
                "inputs": {"n": {"literal": input}},
                "inputSchema": {"properties": {"n": {"type": "integer"}}}, "outputSchema": {"required": ["n"]},
            }),
        )
    };
    let user = User::with_spec(in_sequence(json!({
        "good": step(json!(1), "echo $CONTAINER_STEP_INPUT"),
        "input": step(json!("1"), "echo $CONTAINER_STEP_INPUT"),
        "output": step(json!(1), "echo {}"),
        "twice": step(json!(1), r#"echo '{"n":1,"n":2}'"#),
    })));
    let nodes = nodes_of(&mut user.run_on(&site, &[]));
    assert_eq!(nodes["good"]["output"]["result"], json!({"n": 1}));
    for (id, cause) in
        [("input", "inputSchema: at /n"), ("output", "outputSchema"), ("twice", "given twice")]
    {
        assert_mentions(text(&nodes[id]["error"]), cause);
    }
}

#[test]
fn validate_names_the_file_and_the_line_and_finds_services_beside_the_flow_first() {
    let step = "service: web, action: 'GET:/', cache: {resource: memo, key: k, ttl_sec: 1}";
    let good = [
        "web: {transport: http, transport_config: {base_url: 'https://example.com'}}",
        "memo: {provider: local, config: {path: memo}}",
    ];
    let user = User::with_flow(&calling(step, ""), good[0], good[1]);
    user.sandstep(&["validate", "main.yaml"]).current_dir(user.path("workflows")).exits(0);
    for (file, content, cause) in [
        (
            "services.yaml",
            "\nweb: {transport: http, transport_config: {url: x}}",
            "services.yaml:2:",
        ),
        (
            "services.yaml",
            "web: {transport: http, transport_config: {base_url: 'http://example.com', api_key_env: K}}",
            "unencrypted",
        ),
        (
            "resources.yaml",
            "\nmemo: {provider: s3}",
            "resources.yaml:2:1: error UNSUPPORTED: memo: there is no provider \"s3\"; use provider: local",
        ),
        (
            "resources.yaml",
            "other: {provider: local, config: {path: a}}",
            "no resource \"memo\"; it has \"other\"",
        ),
        ("workflows/services.yaml", "", "no service \"web\""),
    ] {
        user.write(file, content);
        assert_mentions(&user.sandstep(&["validate", FLOW]).exits(1).stdout, cause);
        assert_mentions(&user.run_flow(&[]).exits(2).stderr, cause);
        user.write("services.yaml", good[0]);
        user.write("resources.yaml", good[1]);
    }
    user.sandstep(&["validate", FLOW, "--services", "."]).exits(0);
}
