//! Traces, retries and stubs of flows.

use super::*;
use crate::traces::{marks, trace_of};

const ARCHIVE: &str =
    "on_complete: {resource: r, path: 'a/${request_id}.json', retention_policy: p}";

fn spec_of(flow: &str, children: &[&str]) -> std::sync::Arc<Spec> {
    let read = report_with(flow, SERVICES, children);
    read.runnable().unwrap_or_else(|| panic!("{}", findings(&read))).clone()
}

fn archive_path(host: &mut Host, node: &str) -> Value {
    host.give(node, json!(null))["path"].take()
}

#[test]
fn a_retry_goes_on_inside_a_child_and_each_end_has_a_record_of_its_own() {
    let items =
        ["name: a, op: work, output: x, then: b", "name: b, op: work, input: x, then: done"];
    let child = named("kid", flow(&items, &format!("{ARCHIVE}\nresult: x")));
    let more = format!("{ARCHIVE}\nresult: y\nsteps: {{call: {{workflow: kid}}}}");
    let parent = flow(&["name: c, op: call, output: y, then: done"], &more);
    let mut host = start_with(&parent, SERVICES, &[&child], json!({}));
    host.give("c[0]/kid.a", json!(7));
    host.throw("c[0]/kid.b", "HTTP_500");
    assert_eq!(archive_path(&mut host, "c[0]/kid.:on_complete"), "a/r1-1.json");
    assert_eq!(archive_path(&mut host, ":on_complete"), "a/r1.json");

    assert_eq!(host.retry(), ["c[0]/kid.b"]);
    assert_eq!(host.give("c[0]/kid.b", json!(8))["input"], 7);
    assert_eq!(archive_path(&mut host, "c[0]/kid.:on_complete"), "a/r1-1.retry-1.json");
    assert_eq!(archive_path(&mut host, ":on_complete"), "a/r1.retry-1.json");
    assert_eq!(host.end(), json!(["COMPLETED", 7]));
}

#[test]
fn a_retry_after_a_failed_archive_only_writes_the_record() {
    let item = "name: a, op: work, then: done, on_failure: done";
    let mut host = start(&flow(&[item], ARCHIVE), json!({}));
    host.throw("a", "HTTP_500");
    host.throw(":on_complete", "RESOURCE_FAILED");
    assert_eq!(host.retry(), [":on_complete"]);
    assert_eq!(archive_path(&mut host, ":on_complete"), "a/r1.json");
    assert_eq!(host.end()[0], "RECOVERED");
}

#[test]
fn a_loop_that_ran_out_gets_all_its_tries_again() {
    let item = "name: a, op: work, until: output, max_iterations: 2, then: done";
    let mut host = start(&flow(&[item], ""), json!({}));
    for _ in 0..2 {
        host.give("a", json!(false));
    }
    assert_eq!(host.retry(), ["a"]);
    host.give("a", json!(false));
    host.give("a", json!(true));
    assert_eq!(host.end()[0], "COMPLETED");
}

#[test]
fn stubs_go_by_item_meet_contracts_and_skip_sleeps() {
    let items = [
        "name: a, op: work, for_each: list, output: x, then: nap",
        "name: nap, sleep_sec: 86400, then: done",
    ];
    let steps = "steps: {work: {service: web, action: 'GET:/', output_schema: {type: number}}}";
    let more = format!("{ARCHIVE}\nparams: {{list: [1, 2]}}\nresult: x\n{steps}");
    let spec = spec_of(&flow(&items, &more), &[]);
    let run = |text: &str| {
        let stubs = Stubs::read(&file("stubs.yaml", &format!("version: 1\n{text}")), &spec);
        let stubs = Some(stubs.expect("stubs"));
        Host::of(spec.clone(), Start { stubs, ..Start::new("r1", Data::empty()) })
    };
    let host = run("nodes: {a: [{result: 3}, {output: 4}]}\n\
                    expect: {result: [3, 4], path: [a, 'a[0]/a', 'a[1]/a', nap, done]}");
    assert_eq!((host.test_failures(), host.tasks), (vec![], vec![]));
    assert_eq!(run("nodes: {a: {result: text}}").failure()[2], "CONTRACT_VIOLATION");
    assert_eq!(run("nodes: {a: {error: gone, code: HTTP_404}}").failure()[2], "HTTP_404");
    assert_eq!(run("").failure()[2], "NO_STUB");
    let no_archive = run("nodes: {a: {result: 1}, ':on_complete': []}");
    assert!(no_archive.test_failures()[0].contains("its list has 0"));
}

#[test]
fn conditions_are_traced_as_written_and_items_are_marked() {
    let items = [
        "name: a, op: work, condition: 'n > 5', then: b",
        "name: b, op: work, input: n, on_result: [{when: 'output.ok', then: done}, {default: done}]",
    ];
    let spec = spec_of(&flow(&items, "params: {n: 1}"), &[]);
    let trace = trace_of(&spec, json!({}), "{b: {result: {ok: false}}}");
    let seen =
        trace.conditions.iter().map(|it| json!([it.expression, it.value, it.operands.values]));
    assert_eq!(
        seen.collect::<Value>(),
        json!([["n > 5", false, {"n": 1}], ["output.ok", false, {"output.ok": false}]])
    );
    assert_eq!(json!(trace.inputs[&1].values), json!({"globals": {}, "input": 1}));
    assert_eq!(
        marks(&trace)[1..],
        ["n0 --> n1", r#"n1 -->|"default"| n2"#, "class n0 skipped", "class n1,n2 passed"]
    );
}

#[test]
fn an_items_edge_to_itself_is_marked_only_if_it_failed() {
    for repeat in ["", "for_each: list,"] {
        let item = format!("name: a, op: work, {repeat} on_failure: a, then: done");
        let spec = spec_of(&flow(&[&item], "params: {list: [1]}"), &[]);
        for (stubs, has_failed) in [("{a: {}}", false), ("{a: [{error: down}, {}]}", true)] {
            let marked = marks(&trace_of(&spec, json!({}), stubs));
            let is_marked = marked.iter().any(|line| line.contains("failure"));
            assert_eq!(is_marked, has_failed, "{item}: {marked:?}");
        }
    }
}
