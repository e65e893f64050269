//! Steps, references, parameters, branches and the result.

use super::*;

#[test]
fn steps_run_in_order_and_result_publishes_one_reference() {
    let text = "
workflow: find_book
result: find.book.title
steps:
  fetch:
    target: {kind: service, service: box, action: fetch}
flow:
  - {name: find, op: fetch, input: {isbn: isbn}, output: book, then: lend}
  - {name: lend, op: fetch, input: [book.authors.1, find.book.title, request_id], then: done}
  - {name: done, terminal: true}
";
    let mut host = start(text, json!({"isbn": 7}));
    let sent = host.give("find", json!({"title": "Tides", "authors": ["a", "b"], "passed": false}));
    assert_eq!(sent, json!({"globals": {}, "input": {"isbn": 7}}));
    assert_eq!(host.give("lend", json!(1))["input"], json!(["b", "Tides", "r1"]));
    assert_eq!(host.end(), json!(["COMPLETED", "Tides"]));
    let names: Vec<String> = host.steps.values().map(|step| step.visit.name()).collect();
    assert_eq!(names, ["find", "lend", "done"]);
    assert_eq!(start(text, json!({})).failure(), json!([null, "MISSING_PARAMS", null]));
}

#[test]
fn the_trigger_overlays_params_and_the_last_of_the_globals_wins() {
    let services = "box: {transport: container, transport_config: {image: a}, params: {a: 1, b: 1, c: '${unused}'}}";
    let text = flow(
        &[
            "name: a, op: work, params: {c: 3, all: '${list}', text: '${list}/${url}-$${x}'}, then: done",
        ],
        "params: {url: '${host}/${page}', host: '${site.host}', site: {host: h}, list: '${list}'}
steps: {work: {service: box, action: do, params: {b: 2, c: 2, deep: [{id: '${request_id}'}]}}}",
    );
    let globals =
        |trigger| start_with(&text, services, &[], trigger).give("a", json!(1))["globals"].take();
    assert_eq!(
        globals(json!({"list": [1], "page": "${host}"})),
        json!({"a": 1, "b": 2, "c": 3, "deep": [{"id": "r1"}], "all": [1], "text": "[1]/h/${host}-${x}"})
    );
    assert_eq!(globals(json!({"list": 1, "url": "mine"}))["text"], "1/mine-${x}");
    let host = start_with(&text, services, &[], json!({}));
    assert_eq!(host.ending()["error"], "MISSING_PARAMS: the trigger lacks list, page");
}

#[test]
fn a_trigger_is_an_object_with_no_reserved_name() {
    let text = flow(&[], "");
    assert_eq!(start(&text, json!({"input": 1})).end(), json!(["COMPLETED", null]));
    for trigger in [json!([]), json!(null), json!({"request_id": "r2"}), json!({"error": 1})] {
        assert_eq!(start(&text, trigger).failure()[1], "INVALID_TRIGGER");
    }
}

#[test]
fn on_result_is_tried_in_order_and_ends_with_its_default() {
    let text = flow(
        &[
            "name: a, op: work, output: n, on_result: [{when: output > 5, then: big}, \
             {when: input > 1 and n == a.n, then: some}, {default: done}]",
            "name: big, terminal: true, reason: big",
            "name: some, terminal: true, reason: some",
        ],
        "result: n",
    );
    for (n, end, reason) in [
        (9, json!(["TERMINATED", null]), json!("big")),
        (2, json!(["TERMINATED", null]), json!("some")),
        (0, json!(["COMPLETED", 0]), json!(null)),
    ] {
        let mut host = start(&text, json!({}));
        host.give("a", json!(n));
        assert_eq!((host.end(), host.ending()["reason"].take()), (end, reason));
    }
}

#[test]
fn a_condition_skips_to_then_and_guards_the_input() {
    let text = flow(
        &[
            "name: a, op: work, input: order.coupon, condition: 'exists(order.coupon) and input != 0', output: x, then: b",
            "name: b, op: work, input: x, condition: exists(x), then: done",
        ],
        "params: {order: '${order}'}",
    );
    for order in [json!({}), json!({"coupon": 0})] {
        assert_eq!(start(&text, json!({"order": order})).end()[0], "COMPLETED");
    }
    let mut host = start(&text, json!({"order": {"coupon": 5}}));
    assert_eq!(host.give("a", json!("off"))["input"], 5);
    assert_eq!(host.give("b", json!(1))["input"], "off");
}

#[test]
fn beside_on_result_then_is_where_a_skip_goes() {
    let text = flow(
        &[
            "name: a, op: work, condition: go, then: skipped, output: x, \
             on_result: [{when: output, then: b}, {default: done}]",
            "name: b, op: work, input: x, then: done",
            "name: skipped, terminal: true, reason: skipped",
        ],
        "params: {go: true}",
    );
    assert_eq!(start(&text, json!({"go": false})).ending()["reason"], "skipped");
    let mut host = start(&text, json!({}));
    host.give("a", json!(0));
    assert_eq!(host.end()[0], "COMPLETED");
    let mut host = start(&text, json!({}));
    host.give("a", json!(5));
    assert_eq!(host.give("b", json!(1))["input"], 5);
}

#[test]
fn an_item_with_no_output_keeps_its_result_under_its_own_name() {
    let items = [
        "name: a, op: work, until: a.n, max_iterations: 1, on_result: [{when: a.n == 1, then: w}, {default: w}]",
        "name: w, wait_for: {signal: go, timeout_sec: 9}, then: b",
        "name: b, op: work, output: x, then: c",
        "name: c, op: work, input: [a.n, w, b], then: done",
    ];
    let mut host = start(&flow(&items, "result: c"), json!({}));
    host.give("a", json!({"n": 1}));
    host.signal("go", json!(2)).unwrap();
    host.give("b", json!(3));
    assert_eq!(host.give("c", json!(4))["input"], json!([1, 2, {"x": 3}]));
    assert_eq!(host.end(), json!(["COMPLETED", 4]));

    let skippable = "name: a, op: work, condition: 'true', then: done";
    assert_refused(&checked(&[skippable], "result: a"), &["a is not there on every path"]);
    assert_refused(&checked(&["name: a, sleep_sec: 1, then: done"], "result: a"), &["no result"]);
}

#[test]
fn a_parameter_or_the_trigger_comes_before_an_items_own_name() {
    let items = [
        "name: a, op: work, then: b",
        "name: b, op: work, then: c",
        "name: c, op: work, input: a, params: {b: '${b}'}, then: done",
    ];
    let mut host = start(&flow(&items, "params: {a: declared}"), json!({"b": "given"}));
    host.give("a", json!(1));
    host.give("b", json!(2));
    assert_eq!(host.give("c", json!(3)), json!({"globals": {"b": "given"}, "input": "declared"}));
}

#[test]
fn a_name_that_several_items_give_is_the_latest() {
    let items = [
        "name: a, op: work, output: x, then: b",
        "name: b, op: work, input: x, output: x, then: c",
        "name: c, op: work, input: [x, a.x], then: done",
    ];
    let mut host = start_despite_warnings(&checked(&items, ""), json!({}));
    host.give("a", json!(1));
    assert_eq!(host.give("b", json!(2))["input"], 1);
    assert_eq!(host.give("c", json!(3))["input"], json!([2, 1]));
}

#[test]
fn a_flow_is_drawn_as_it_was_written() {
    let child = named("kid", flow(&[], ""));
    let text = flow(
        &[
            "name: a, op: call, on_failure: done, on_result: [{when: 'output == \"<b>\"', then: done}, {default: done}]",
        ],
        "steps: {call: {workflow: kid}}",
    );
    let chart = mermaid(report_with(&text, SERVICES, &[&child]).spec().unwrap());
    expect_test::expect![[r#"
        flowchart TD
          start(("start"))
          n0[["a<br/>kid"]]
          n1(["done<br/>end"])
          subgraph g1["kid"]
            n2(["done<br/>end"])
          end
          start --> n0
          n0 -->|"output #61;#61; #34;#60;b#62;#34;"| n1
          n0 -->|"default"| n1
          n0 -.->|"on#95;failure"| n1
          n0 ==> n2
    "#]]
    .assert_eq(&chart);
}
