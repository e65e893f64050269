//! Requests that cannot be served get a stable code and the cause, and do no harm.

use sandstep_testkit::Call;
use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions};
use crate::step::{CONTAINER_STEP, SHELL, Step};

#[track_caller]
fn assert_invalid(site: &Site, step: &Step, cause: &str) {
    let answer = site.run(step);
    assert_mentions(&answer.error("INVALID_REQUEST"), cause);
    assert_eq!((answer.status, &answer.json()["error"]["retryable"]), (400, &json!(false)));
}

#[track_caller]
fn assert_unharmed(site: &Site) {
    site.passes(&Step::shell("true"));
    site.runner.assert_nothing_left();
}

#[test]
fn malformed_json_is_refused() {
    let site = Site::start();
    let trailing = format!("{} and more", Step::shell("true").body);
    for body in [&b""[..], b"{\"connection\": ", b"not json", b"\xff\xfe", trailing.as_bytes()] {
        site.runner.post_raw(SHELL, body).error("MALFORMED_JSON");
    }
    let nested = format!("{{\"inputs\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(site.runner.post_raw(CONTAINER_STEP, nested.as_bytes()).status, 400);
    assert_unharmed(&site);
}

#[test]
fn unknown_or_missing_field_is_named() {
    let site = Site::start();
    assert_invalid(&site, &Step::shell("true").with("timeout", 5), "timeout");
    assert_invalid(&site, &Step::shell("true").with("url", site.remote.url()), "url");
    assert_invalid(&site, &Step::container("true").with("push", true), "push");
    for field in ["connection", "image", "branch", "command"] {
        let mut step = Step::shell("true");
        step.body.as_object_mut().unwrap().remove(field);
        assert_invalid(&site, &step, field);
    }
    assert_unharmed(&site);
}

#[test]
fn value_out_of_range_names_its_field() {
    let site = Site::start();
    let cases: [(&str, Value); 15] = [
        ("memory", json!("lots")),
        ("memory", json!("0")),
        ("memory", json!("-1g")),
        ("cpus", json!(0.09)),
        ("cpus", json!(8.1)),
        ("cpus", json!("two")),
        ("timeoutMs", json!(999)),
        ("timeoutMs", json!(3_600_001)),
        ("network", json!("host")),
        ("command", json!("")),
        ("command", json!(":".repeat(131_072))),
        ("command", json!("echo \0")),
        ("image", json!("127.0.0.1:1/../containers/json")),
        ("env", json!({"A=B": "c"})),
        ("env", json!({"A": "\0"})),
    ];
    for (field, value) in cases {
        assert_invalid(&site, &Step::shell("true").with(field, value), field);
    }
    let longest = format!(": {}", "é".repeat(7998));
    site.passes(&Step::shell(&longest).with("cpus", 0.1).with("timeoutMs", 3_600_000));
    site.runner.assert_nothing_left();
}

#[test]
fn bad_container_settings_name_their_field() {
    let site = Site::start();
    let step = Step::container("true");
    assert_invalid(&site, &step.clone().with("transport", "pigeon"), "transport");
    assert_invalid(&site, &step.clone().with("transport", "sidecar"), "sidecar");
    assert_invalid(&site, &step.clone().with("inputs", json!([1])), "inputs");
    for (field, settings) in [
        ("port", json!({"port": 0})),
        ("port", json!({"port": 65536})),
        ("readyTimeoutMs", json!({"port": 80, "readyTimeoutMs": 999})),
        ("readyTimeoutMs", json!({"port": 80, "readyTimeoutMs": 300_001})),
        ("requestPath", json!({"port": 80, "requestPath": "/a HTTP/1.1\r\nb"})),
    ] {
        assert_invalid(&site, &step.clone().sidecar(settings), field);
    }
    assert_unharmed(&site);
}

#[test]
fn branch_that_git_would_misread_is_refused() {
    let site = Site::start();
    for name in ["--upload-pack=x", "a..b", "", "a b", "a:main", "x.lock", "HEAD", "../main"] {
        assert_invalid(&site, &Step::shell("touch new").with("branch", name), "branch");
        assert_invalid(&site, &Step::container("true").with("checkout", name), "branch");
    }
    site.passes(&Step::shell("touch new").with("branch", "auto/é-1.2"));
    assert_eq!(site.remote.git(&["branch", "--format=%(refname:short)"]), "auto/é-1.2\nmain");
}

#[test]
fn oversized_body_is_refused() {
    let site = Site::start();
    let padded_to = |size: usize| {
        let mut body = Step::shell("true").body.to_string().into_bytes();
        body.resize(size, b' ');
        site.runner.post_raw(SHELL, &body)
    };
    let refusal = padded_to((8 << 20) + 1);
    refusal.error("BODY_TOO_LARGE");
    assert_eq!(refusal.status, 413);
    assert_eq!(padded_to(8 << 20).ok()["passed"], true);
}

#[test]
fn what_the_policy_does_not_grant_is_refused_by_name() {
    let site = Setup::new().team("max_memory = \"1g\"").start();
    let with = |field, value: Value| site.run(&Step::shell("true").with(field, value));
    assert_mentions(&with("connection", json!("shop")).error("UNKNOWN_CONNECTION"), "shop");
    assert_mentions(&with("memory", json!("2g")).error("LIMIT_NOT_ALLOWED"), "max_memory");
    assert_mentions(&with("network", json!("egress")).error("EGRESS_NOT_ALLOWED"), "egress");
    assert_mentions(&with("secrets", json!(["DEPLOY"])).error("SECRET_NOT_ALLOWED"), "DEPLOY");
    site.passes(&Step::shell("true").with("memory", "1g").with("network", "none"));
}

#[test]
fn unknown_route_job_or_artifact_is_an_error_in_the_usual_form() {
    let site = Site::start();
    for path in ["/v2/shell", "/v1/jobs/none", "/v1/artifacts/none", "/v1/artifacts/..%2Frunner-id"]
    {
        site.runner.get(path).error("NOT_FOUND");
    }
    site.runner.delete("/v1/jobs/none").error("NOT_FOUND");
    site.runner.get(SHELL).error("METHOD_NOT_ALLOWED");
    site.runner.get("/v1/jobs?limit=many").error("INVALID_REQUEST");
    site.runner.get("/v1/jobs?limit=1").ok();
}

#[test]
fn body_that_is_announced_as_too_large_is_refused_before_it_is_sent() {
    let site = Site::start();
    for more in ["", "Expect: 100-continue\r\n"] {
        let head =
            format!("POST {SHELL} HTTP/1.1\r\nHost: x\r\nContent-Length: 8388609\r\n{more}\r\n");
        let answer = Call::send_raw(&site.runner.socket(), head.as_bytes()).answer();
        assert_eq!(answer.status, 413, "{more}");
        assert_mentions(&answer.error("BODY_TOO_LARGE"), "limits.request_bytes");
    }
    assert_eq!(site.audit().last().unwrap()["code"], "BODY_TOO_LARGE");

    // With no length announced, it is refused once it has outgrown the limit.
    let chunked = |body: &str| {
        let request = format!(
            "POST {SHELL} HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n\
             {:x}\r\n{body}\r\n0\r\n\r\n",
            body.len()
        );
        Call::send_raw(&site.runner.socket(), request.as_bytes()).answer()
    };
    chunked(&" ".repeat(9 << 20)).error("BODY_TOO_LARGE");
    assert_eq!(chunked(&Step::shell("true").body.to_string()).ok()["passed"], true);
}

#[test]
fn refusal_quotes_a_callers_text_briefly_and_harmlessly() {
    let site = Site::start();
    let hostile = format!("\u{1b}[2J{}", "é".repeat(5000));
    let in_url = format!("%1b[2J{}", "%C3%A9".repeat(2000));
    for answer in [
        site.run(&Step::shell("true").with(&hostile, 1)),
        site.run(&Step::shell("true").with("network", &*hostile)),
        site.runner.get(&format!("/v1/jobs?state={in_url}")),
        site.runner.get(&format!("/v1/jobs?{in_url}=1")),
        site.runner.get(&format!("/v1/jobs/{in_url}")),
        site.runner.get(&format!("/v1/artifacts/{in_url}")),
    ] {
        let error = answer.json()["error"].take();
        let message = error["message"].as_str().unwrap();
        assert!(!message.contains('\u{1b}') && message.chars().count() < 700, "{message:?}");
        assert_mentions(message, "[2Jéé");
    }
}
