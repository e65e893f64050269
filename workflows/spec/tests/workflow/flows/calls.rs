//! `for_each`, and child workflows.

use super::*;

fn each(more: &str, items: Value) -> Host {
    let item = format!(
        "name: a, op: work, input: items, for_each: input, output: all, then: done, {more}"
    );
    start(&flow(&[&item], "params: {items: []}\nresult: all"), json!({"items": items}))
}

#[test]
fn items_go_one_at_a_time_unless_parallel_and_keep_their_order() {
    let mut host = each("as: it, params: {id: 'n${it.n}'}", json!([{"n": 1}, {"n": 2}]));
    assert_eq!(host.working(), ["a[0]/a:call"]);
    let sent = host.give("a[0]/a:call", json!("x"));
    assert_eq!(sent, json!({"globals": {"id": "n1", "it": {"n": 1}}, "input": {"n": 1}}));
    host.give("a[1]/a:call", json!(null));
    assert_eq!(host.end(), json!(["COMPLETED", ["x", null]]));

    let mut host = each("parallel: true, max_concurrency: 2", json!({"z": 1, "y": 2, "x": 3}));
    assert_eq!(host.working().len(), 2);
    for position in [1, 2, 0] {
        let sent = host.give(&format!("a[{position}]/a:call"), json!(position));
        assert_eq!(sent, json!({"globals": {}, "input": position + 1}));
    }
    assert_eq!(host.end()[1].to_string(), r#"{"z":0,"y":1,"x":2}"#);
    assert_eq!(each("", json!([])).end(), json!(["COMPLETED", []]));
}

#[test]
fn a_failed_item_stops_the_rest_or_is_skipped_or_collected() {
    let error = json!({"_error": true, "code": "HTTP_500", "message": "no luck"});
    for (mode, result) in [("skip", json!([2])), ("collect", json!([error, 2]))] {
        let mut host = each(&format!("on_iteration_fail: {mode}"), json!([1, 2]));
        host.throw("a[0]/a:call", "HTTP_500");
        host.give("a[1]/a:call", json!(2));
        assert_eq!(host.end(), json!(["COMPLETED", result]));
    }
    let mut host = each("parallel: true, max_concurrency: 2", json!([1, 2, 3]));
    host.throw("a[1]/a:call", "HTTP_500");
    assert_eq!((host.stops.len(), host.working()), (1, vec!["a[0]/a:call".into()]));
    host.throw("a[0]/a:call", "CANCELLED");
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "HTTP_500"]));
    assert_eq!(host.ending()["failure"]["message"], "item 1: no luck");
}

#[test]
fn for_each_takes_a_collection_of_at_most_a_thousand() {
    let mut host = each("parallel: true, max_concurrency: 32", json!(vec![0; 1000]));
    assert_eq!(host.working().len(), 32);
    while let Some(name) = host.working().pop() {
        host.finish(&name, output(json!({"result": 1})));
    }
    assert_eq!(host.end(), json!(["COMPLETED", vec![1; 1000]]));
    assert_eq!(each("", json!(vec![0; 1001])).failure(), json!(["a", "LIMIT_EXCEEDED", null]));
    assert_eq!(each("", json!("abc")).failure(), json!(["a", "RESOLUTION_ERROR", null]));
    let swollen = each("params: {copy: '${items}'}", json!(vec!["x".repeat(100); 1000]));
    assert_eq!(swollen.failure()[1], "LIMIT_EXCEEDED");
}

fn parent(item: &str, child: &str, trigger: Value) -> Host {
    let text = flow(
        &[&format!("name: a, op: call, output: x, then: done, {item}")],
        "params: {own: 1, list: [5, 6]}\nresult: x
steps: {call: {target: {kind: workflow, workflow: kid}, params: {given: '${own}'}}}",
    );
    start_with(&text, SERVICES, &["not: [a flow", &named("kid", child.into())], trigger)
}

#[test]
fn a_child_gets_its_steps_params_its_input_and_its_alias_and_nothing_else() {
    let schema = |exactly: Value| {
        flow(&[], &format!("input_schema: {}\nresult: request_id", json!({"enum": exactly})))
    };
    assert_eq!(
        parent("", &schema(json!([{"given": 1}])), json!({})).end(),
        json!(["COMPLETED", "r1-1"])
    );
    let host = parent("input: list", &schema(json!([{"given": 1, "input": [5, 6]}])), json!({}));
    assert_eq!(host.end()[0], "COMPLETED");
    let both = [5, 6].map(|n| json!({"given": 1, "input": n, "n": n}));
    let host = parent("for_each: list, as: n", &schema(json!(both)), json!({}));
    assert_eq!(host.end(), json!(["COMPLETED", ["r1-1", "r1-2"]]));

    let host = parent("", &schema(json!([{"given": 2}])), json!({}));
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "INPUT_CONTRACT_FAILED"]));
    let host = parent("", &flow(&[], "params: {own: '${own}'}"), json!({}));
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "MISSING_PARAMS"]));
}

#[test]
fn a_child_has_its_own_handlers_and_its_end_is_the_operations() {
    let child = flow(
        &[
            "name: b, op: work, input: given, on_failure: c, on_result: [{when: output, then: done}, {default: no}]",
            "name: c, op: work, then: done",
            "name: no, terminal: true, reason: declined",
        ],
        "params: {given: '${given}'}\nresult: given",
    );
    let mut host = parent("", &child, json!({"own": 9}));
    host.throw("a[0]/kid.b", "ONE");
    host.give("a[0]/kid.c", json!(1));
    assert_eq!(host.end(), json!(["COMPLETED", 9]));

    let mut host = parent("", &child, json!({}));
    host.give("a[0]/kid.b", json!(false));
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "CHILD_TERMINATED"]));

    let mut host = parent("", &child, json!({}));
    host.throw("a[0]/kid.b", "ONE");
    host.throw("a[0]/kid.c", "TWO");
    assert_eq!(host.failure(), json!(["a", "STEP_FAILED", "ONE"]));
    host.assert_failed("then HANDLER_FAILED at c");
}

#[test]
fn a_child_waits_for_signals_sent_to_the_run() {
    let child = flow(
        &["name: b, wait_for: {signal: go, timeout_sec: 9}, output: y, then: done"],
        "result: y",
    );
    let mut host = parent("for_each: list, parallel: true, max_concurrency: 2", &child, json!({}));
    ["first", "second"].iter().for_each(|text| host.signal("go", json!(text)).unwrap());
    assert_eq!(host.end()[1], json!(["first", "second"]));
}

#[test]
fn children_that_do_nothing_count_towards_the_limit() {
    let text = flow(
        &["name: a, op: s, for_each: l, on_iteration_fail: skip, then: done"],
        "params: {l: [1, 2, 3, 4]}\nsteps: {s: {workflow: kid}}",
    );
    let report = report_with(&text, SERVICES, &[&named("kid", flow(&[], "input_schema: false"))]);
    let ended = |max_transitions| {
        let start = Start { max_transitions, ..Start::new("r1", Data::empty()) };
        Host::of(report.spec().expect("a spec").clone(), start)
    };
    assert_eq!(ended(7).end()[0], "COMPLETED");
    assert_eq!(ended(4).failure()[1], "LIMIT_EXCEEDED");
}
