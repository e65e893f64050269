//! `on_failure`, `on_error`, retries, and the codes.

use super::*;

const UNDO: &str = "name: undo, op: work, input: error, then: done";
const LAST: &str = "name: last, op: work, input: error, then: done";

/// The step and the codes of a run's failure, and then of each secondary one.
fn failures(host: &Host) -> Vec<String> {
    let first =
        host.machine.ending().and_then(|ending| ending.failure.as_deref()).expect("a failure");
    let spelt = |one: &Failure| {
        let [step, cause] = [&one.step, &one.cause_code].map(|text| text.as_deref().unwrap_or("-"));
        format!("{step} {} {cause}", one.code)
    };
    std::iter::once(first).chain(&first.secondary).map(spelt).collect()
}

#[test]
fn the_error_of_a_run_is_the_failure_whose_handling_failed() {
    let text = flow(
        &[
            "name: a, op: work, on_failure: b, then: b",
            "name: b, op: work, then: c",
            "name: c, op: work, on_failure: undo, then: done",
            &format!("{UNDO}, on_failure: last"),
            LAST,
        ],
        "",
    );
    let mut host = start(&text, json!({}));
    host.throw("a", "ONE");
    host.throw("b", "TWO");
    assert_eq!(failures(&host), ["a STEP_FAILED ONE", "b HANDLER_FAILED TWO"]);

    let mut host = start(&text, json!({}));
    host.throw("a", "RECOVERED");
    host.give("b", json!(1));
    for (item, code) in [("c", "ONE"), ("undo", "TWO"), ("last", "THREE")] {
        host.throw(item, code);
    }
    let expected = ["c STEP_FAILED ONE", "undo HANDLER_FAILED TWO", "last HANDLER_FAILED THREE"];
    assert_eq!(failures(&host), expected);
}

#[test]
fn on_failure_may_lead_back_and_is_then_taken_once() {
    let items =
        ["name: a, op: work, then: b", "name: b, op: work, input: a, on_failure: a, then: done"];
    let second_try = |text: &str| {
        let mut host = start(text, json!({}));
        host.give("a", json!("stale"));
        host.throw("b", "ONE");
        host.give("a", json!("fresh"));
        host
    };
    let mut host = second_try(&flow(&items, ""));
    assert_eq!(host.give("b", json!(1))["input"], "fresh");
    assert_eq!(host.end()[0], "RECOVERED");

    let mut host = second_try(&flow(&items, ""));
    host.throw("b", "TWO");
    assert_eq!(failures(&host), ["b STEP_FAILED ONE", "b HANDLER_FAILED TWO"]);

    let mut host = second_try(&flow(&[items[0], items[1], LAST], "on_error: last"));
    host.throw("b", "TWO");
    assert_eq!(host.give("last", json!(1))["input"]["cause_code"], "TWO");

    let mut host = start(&flow(&["name: a, op: work, on_failure: a, then: done"], ""), json!({}));
    host.throw("a", "ONE");
    host.throw("a", "TWO");
    assert_eq!(failures(&host), ["a STEP_FAILED ONE", "a HANDLER_FAILED TWO"]);
}

#[test]
fn on_failure_takes_an_operations_failure_and_the_run_has_recovered() {
    let text = flow(&["name: a, op: work, on_failure: undo, then: done", UNDO], "");
    let mut host = start(&text, json!({}));
    host.throw("a", "HTTP_503");
    let error =
        json!({"step": "a", "code": "STEP_FAILED", "cause_code": "HTTP_503", "message": "no luck"});
    assert_eq!(host.give("undo", json!(1))["input"], error);
    assert_eq!(host.end()[0], "RECOVERED");

    let mut host = start(&text, json!({}));
    host.throw("a", "HTTP_503");
    host.throw("undo", "HTTP_404");
    assert_eq!(failures(&host), ["a STEP_FAILED HTTP_503", "undo HANDLER_FAILED HTTP_404"]);
    host.assert_failed("STEP_FAILED at a: no luck; then HANDLER_FAILED at undo: no luck");

    let mut host = start(&flow(&["name: a, op: work, then: done"], ""), json!({}));
    host.throw("a", "HTTP_503");
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "HTTP_503"]));
}

#[test]
fn on_error_takes_what_is_otherwise_unhandled_once() {
    let text = flow(
        &[
            "name: a, op: work, input: p.x, on_failure: {then: undo}, then: done",
            UNDO,
            "name: last, op: work, input: error, then: a",
        ],
        "on_error: {then: last}\nparams: {p: {x: 1}}",
    );
    let mut host = start(&text, json!({}));
    host.throw("a", "ONE");
    host.throw("undo", "TWO");
    assert_eq!(host.give("last", json!(1))["input"]["cause_code"], "TWO");
    host.give("a", json!(1));
    assert_eq!(host.end()[0], "RECOVERED");

    // A resolution error goes past on_failure.
    let mut host = start(&text, json!({"p": {}}));
    let error = host.give("last", json!(1))["input"].take();
    assert_eq!(
        json!([error["code"], error["message"]]),
        json!(["RESOLUTION_ERROR", "p.x has no value"])
    );
    assert_eq!(host.failure(), json!(["a", "HANDLER_FAILED", "RESOLUTION_ERROR"]));
}

#[test]
fn the_transport_says_what_is_retried() {
    let services = "box: {transport: container, transport_config: {image: a}, retries: 1}";
    let text = flow(&["name: a, op: work, then: done"], "");
    let mut host = start_with(&text, services, &[], json!({}));
    host.throw("a", "CONTAINER_FAILED");
    host.throw("a", "DISPATCH_TIMEOUT");
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "DISPATCH_TIMEOUT"]));

    let mut host = start_with(&text, services, &[], json!({}));
    host.finish("a", Outcome::Thrown(Thrown::permanent("refused")));
    assert_eq!(host.failure()[1], "STEP_FAILED");
}

#[test]
fn a_result_with_no_value_fails_past_every_handler() {
    let mut host = start(
        &flow(
            &[
                "name: a, op: work, output: x, then: done",
                &LAST.replace("done", "stop"),
                "name: stop, terminal: true, reason: r",
            ],
            "result: x.y\non_error: last",
        ),
        json!({}),
    );
    host.give("a", json!({}));
    assert_eq!(host.failure(), json!([null, "RESULT_FAILED", null]));
}

#[test]
fn a_condition_that_raises_is_a_step_that_failed() {
    let mut host = start(
        &flow(
            &["name: a, op: work, on_result: [{when: output.x, then: done}, {default: done}]"],
            "",
        ),
        json!({}),
    );
    host.give("a", json!({}));
    assert_eq!(host.failure(), json!(["a", "RESOLUTION_ERROR", null]));
    assert_eq!(host.statuses("a:on_result.0"), [Status::Failed]);
}

#[test]
fn a_run_has_a_limit_of_invocations() {
    let text = flow(&["name: a, op: work, until: output, max_iterations: 9, then: done"], "");
    let spec = report_with(&text, SERVICES, &[]).spec().unwrap().clone();
    let mut host = Host::of(spec, Start { max_transitions: 5, ..Start::new("r1", Data::empty()) });
    host.give("a", json!(false));
    host.give("a", json!(false));
    assert_eq!(host.failure()[1], "LIMIT_EXCEEDED");
}
