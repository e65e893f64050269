//! What is refused before a flow runs.

use super::*;

#[test]
fn a_reference_must_be_there_on_every_path() {
    let first = |more: &str| format!("name: a, op: work, output: x, then: b, {more}");
    let uses = |input: &str| format!("name: b, op: work, then: done, input: {input}");
    for input in ["x", "a.x.0", "p", "request_id", "promised"] {
        let more = "params: {p: 1}\ninput_schema: {properties: {promised: true}}";
        assert_eq!(findings(&checked(&[&first(""), &uses(input)], more)), "");
    }
    for (before, input, cause) in [
        ("", "ghost", "neither in params nor an earlier output"),
        ("", "{k: reqest_id}", "did you mean \"request_id\"?"),
        ("", "a.y", "the output of the item \"a\" is a.x"),
        ("", "error.code", "only where every path has had a failure"),
        ("", "'x y'", "is not a reference"),
        ("condition: 'true'", "x", "not there on every path"),
        ("on_failure: b", "a.x", "not there on every path"),
        ("until: output, max_iterations: 2, on_exhausted: b", "x", "not there on every path"),
    ] {
        assert_refused(
            &checked(&[&first(before), &uses(input)], ""),
            &["main.yaml:4:", "UNKNOWN_REFERENCE", cause],
        );
    }
    assert_refused(
        &checked(&["name: a, op: work, input: x, output: x, then: done"], ""),
        &["every path"],
    );
    assert_refused(&checked(&[&first(""), &uses("x")], "on_error: b"), &["every path"]);
    assert_refused(
        &checked(&[&first("on_failure: done"), &uses("x")], "result: x"),
        &["result: x is not there"],
    );
    assert_refused(
        &checked(&["name: a, op: work, input: {k: k}, then: done"], "params: {p: 1}"),
        &["neither"],
    );
    assert_refused(
        &checked(&["name: a, op: work, input: {k: [p]}, then: done"], ""),
        &["expected a reference"],
    );
}

#[test]
fn every_item_is_reached_and_none_twice() {
    let go = |name, then| format!("name: {name}, op: work, then: {then}");
    assert_refused(
        &checked(&[&go("a", "b"), &(go("b", "a") + ", on_failure: done")], ""),
        &["CYCLE", "a → b → a"],
    );
    assert_refused(
        &checked(&[&go("a", "done"), &go("b", "done")], ""),
        &[":4:", "UNREACHABLE_STATE"],
    );
    assert_refused(&checked(&[&go("a", "dnoe")], ""), &["flow[0].then", "did you mean \"done\"?"]);
    assert_refused(&checked(&[&go("a", "done"), &go("a", "done")], ""), &["the same name"]);
    assert_refused(&checked(&["name: a, op: wrok, then: done"], ""), &["no step \"wrok\""]);
}

#[test]
fn illegal_combinations_are_named() {
    for (item, cause) in [
        ("op: work", "exactly one of then and on_result"),
        ("op: work, then: done, on_result: [{default: done}]", "exactly one of then and on_result"),
        ("op: work, sleep_sec: 1, then: done", "exactly one of op"),
        ("then: done", "exactly one of op"),
        ("terminal: true, then: done", "then needs"),
        ("op: work, on_result: []", "exactly one of then and on_result"),
        ("op: work, parallel: true, max_concurrency: 2, then: done", "parallel needs for_each"),
        ("op: work, condition: 'true', on_result: [{default: done}]", "condition needs then"),
        ("op: work, on_result: [{when: output, then: done}]", "only default"),
        ("op: work, on_result: [{default: done}, {default: done}]", "only default"),
        ("sleep_sec: 1, output: x, then: done", "output needs"),
        ("wait_for: {signal: s}, then: done", "timeout_sec or timeout_until"),
        ("op: work, for_each: p, parallel: true, then: done", "parallel needs max_concurrency"),
        ("op: work, for_each: p, max_concurrency: 2, then: done", "needs parallel: true"),
        ("op: work, until: output, then: done", "until needs max_iterations"),
        ("op: work, interval_sec: 1, then: done", "interval_sec needs until"),
        ("op: work, for_each: p, until: output, max_iterations: 1, then: done", "not both"),
        ("op: cached, for_each: p, then: done", "with a cache"),
        ("op: cached, until: output, max_iterations: 1, then: done", "with a cache"),
    ] {
        let steps = "steps: {work: {service: box, action: a}, cached: {service: box, action: a, cache: {resource: r, key: k, ttl_sec: 1}}}";
        assert_refused(
            &checked(&[&format!("name: a, {item}")], steps),
            &[":3:", "ILLEGAL_COMBINATION", cause],
        );
    }
    for (item, cause) in [
        ("name: a, op: work, for_each: p, as: input, then: done", "input is a reserved name"),
        ("name: a, op: work, output: error, then: done", "error is a reserved name"),
        ("name: request_id, op: work, then: done", "reserved name"),
        ("name: a.b, op: work, then: done", "cannot be a name"),
        (
            "name: a, op: work, for_each: p, parallel: true, max_concurrency: 33, then: done",
            "from 1 to 32",
        ),
        ("name: a, sleep_sec: -1, then: done", "not from 0 seconds"),
        ("name: a, op: work, then: [done, done]", "flow[0].then"),
    ] {
        assert_refused(&checked(&[item], ""), &[cause]);
    }
}

#[test]
fn a_step_has_one_target_that_exists() {
    let kid = named("kid", flow(&[], ""));
    let step = |step: &str, children: &[&str]| {
        report_with(
            &flow(&["name: a, op: s, then: done"], &format!("steps: {{s: {{{step}}}}}")),
            SERVICES,
            children,
        )
    };
    assert_eq!(findings(&step("workflow: kid", &[&kid])), "");
    for (written, cause) in [
        ("service: box", "one target"),
        ("service: box, action: a, workflow: kid", "one target"),
        ("target: {kind: service, service: box}", "missing field `action`"),
        ("target: {kind: workflow, workflow: kid, action: a}", "unknown field `action`"),
        ("service: bxo, action: a", "no service \"bxo\""),
        ("workflow: kdi", "no file beside the flow has workflow: kdi"),
        ("workflow: main", "it calls itself: main → main"),
        ("workflow: kid, cache: {resource: r, key: k, ttl_sec: 1}", "its own contracts and caches"),
        ("workflow: kid, output_schema: true", "its own contracts and caches"),
        ("service: web, action: fetch", "METHOD:/path"),
        ("service: web, action: 'GET:/a/%2E./b'", "METHOD:/path"),
        ("service: web, action: 'GET:@example.org/'", "METHOD:/path"),
    ] {
        assert_refused(&step(written, &[&kid]), &[cause]);
    }
    assert_refused(&step("workflow: kid", &[&kid, &kid]), &["both 0.yaml and 1.yaml"]);
    assert_refused(
        &step("workflow: kid", &[&(kid + "reslut: x")]),
        &["0.yaml:6:", "unknown field `reslut`"],
    );
}

#[test]
fn what_needs_python_or_another_transport_is_refused_with_what_to_use() {
    let text = flow(&["name: a, op: work, then: done"], "");
    let with = |service: &str| {
        report_with(
            &text,
            &format!("version: 1\nservices:\n  idle: {{transport: grpc}}\n  box: {{{service}}}"),
            &[],
        )
    };
    let good = "transport: container, transport_config: {image: a, input_file: true, timeoutMs: 9000, env: {A_B: c}}";
    let report = with(&format!("{good}, dispatch_timeout_sec: 5"));
    let fields = &report.runnable().unwrap().written("a").unwrap()["container"];
    assert_eq!(
        *fields,
        json!({"image": "a", "inputFile": true, "timeoutMs": 5000, "env": {"A_B": "c"}})
    );
    for (service, cause) in [
        ("transport: grpc", "no transport \"grpc\"; use transport: container"),
        (
            "transport: direct, transport_config: {class: app.Orders}",
            "\"app.Orders\" is a Python class",
        ),
        ("transport: container", "missing field `image`"),
        (
            "transport: container, transport_config: {image: a, comand: b}",
            "did you mean \"command\"?",
        ),
        ("transport: container, retry: 1", "unknown field `retry`"),
    ] {
        assert_refused(&with(service), &["services.yaml:4:", cause]);
    }
    for (version, cause) in
        [("2", "it has version 2, and this release reads version 1"), ("'1'", "with no quotes")]
    {
        let services = format!("version: {version}\nservices: {{}}");
        assert_refused(&report_with(&text, &services, &[]), &[cause]);
    }
}

#[test]
fn a_bundle_has_no_address() {
    let report =
        checked(&["name: a, op: s, then: done"], "steps: {s: {service: web, action: 'get:/x'}}");
    let bundle = String::from_utf8_lossy(report.bundle().unwrap());
    assert!(bundle.contains("\"web\"") && !bundle.contains("hidden"), "{bundle}");
    let later = bundle.replace("\"flowBundle\":2", "\"flowBundle\":3");
    assert!(Report::new(later.as_bytes(), &Catalog::default()).spec().is_none());
}

#[test]
fn what_could_only_fail_or_would_swell_is_refused() {
    let call = |name: &str, params: &str| {
        flow(
            &["name: a, op: s, output: x, then: done"],
            &format!("steps: {{s: {{workflow: {name}, params: {{{params}}}}}}}"),
        )
    };
    let kids: Vec<String> =
        (1..16).map(|n| named(&format!("k{n}"), call(&format!("k{}", n + 1), ""))).collect();
    let last = named("k16", flow(&[], ""));
    let kids: Vec<&str> = kids.iter().chain([&last]).map(String::as_str).collect();
    assert_eq!(start_with(&call("k2", ""), SERVICES, &kids, json!({})).end()[0], "COMPLETED");
    assert_refused(&report_with(&call("k1", ""), SERVICES, &kids), &["limit of 15"]);
    assert_refused(
        &report_with(&call("k16", "request_id: 1"), SERVICES, &kids),
        &["reserved name"],
    );
    assert_refused(&report_with(&call("k16", "p: '${a.y}'"), SERVICES, &kids), &["is a.x"]);

    let items: Vec<String> =
        (0..20).map(|n| format!("name: i{n}, op: s, then: i{}", n + 1)).collect();
    let steps = format!(
        "steps: {{s: {{service: box, action: a, params: {{p: {}}}}}}}",
        "x".repeat(300_000)
    );
    assert_refused(
        &checked(&Vec::from_iter(items.iter().map(String::as_str)), &steps),
        &["over 4 MiB"],
    );
}

#[test]
fn each_python_class_is_refused_with_the_command_that_exports_it() {
    let report = checked(
        &[
            "name: a, op: work, on_result: [{when: {evaluator: app.is_due}, then: done}, {default: done}]",
        ],
        "input_schema: app.contracts.Order\noutput_schema: \"a.b'; c\"
steps: {work: {service: box, action: do, output_schema: app.Receipt}}",
    );
    let command = "python3 -c 'import json; from app.contracts import Order; \
        print(json.dumps(Order.model_json_schema(), ensure_ascii=False))'";
    assert_refused(&report, &[":5:", "\"app.contracts.Order\" is a Pydantic path", command]);
    assert_refused(&report, &[":6:", "from MODULE import CLASS"]);
    assert_refused(&report, &["steps.work.output_schema", "from app import Receipt"]);
    assert_refused(&report, &["UNSUPPORTED", "\"app.is_due\" is a Python function"]);
    assert_eq!(report.findings().len(), 4);
}

#[test]
fn defaults_may_be_spelt_out() {
    let defaults = "terminal: false, parallel: false, params: {}, on_iteration_fail: stop, as: null, \
        max_concurrency: null, on_result: [], condition: null";
    let long_name = "n".repeat(128);
    let text = flow(
        &[
            &format!("name: a, op: work, then: b, {defaults}"),
            &format!("name: b, sleep_sec: 1, then: {long_name}, {defaults}"),
            &format!(
                "name: {long_name}, terminal: true, parallel: false, params: {{}}, then: null"
            ),
        ],
        "description: ''\non_error: done\nresult: null\nsteps: {work: {service: web, action: 'GET:/', \
         params: {}, required_resources: [], cache: {resource: r, key: k, ttl_sec: null}}}",
    );
    let services =
        "web: {transport: http, connect_timeout_sec: 5, response_timeout_sec: null, retries: 100}";
    let mut host = start_with(&text, services, &[], json!({}));
    host.give("a", json!(1));
    host.time_out();
    assert_eq!(host.end()[0], "COMPLETED");
}

#[test]
fn on_error_may_read_what_came_before_every_operation_that_can_lead_to_it() {
    let items = |first: &str| {
        let first = format!("name: a, {first}, output: x, then: b");
        checked(
            &[
                &first,
                "name: b, op: work, then: done",
                "name: undo, op: work, input: x, then: done",
            ],
            "on_error: undo",
        )
    };
    assert_refused(&items("op: work"), &["x is not there on every path"]);
    let mut host = start_despite_warnings(&items("op: work, on_failure: done"), json!({}));
    host.give("a", json!(7));
    host.throw("b", "ONE");
    assert_eq!(host.give("undo", json!(1))["input"], 7);
}
