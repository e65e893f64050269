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
fn a_name_that_several_items_give_is_the_latest() {
    let items = [
        "name: a, op: work, output: x, then: b",
        "name: b, op: work, input: x, output: x, then: c",
        "name: c, op: work, input: [x, a.x], then: done",
    ];
    let mut host = start(&flow(&items, ""), json!({}));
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
