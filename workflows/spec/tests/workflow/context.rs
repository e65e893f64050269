//! The context, bindings, writes, and the nodes that take no time.

use sandstep_workflow::{Data, Start, Status};
use serde_json::{Value, json};

use crate::host::*;

fn set(values: Value) -> Host {
    let nodes = json!({"set": {"type": "set", "values": values, "next": "end"}, "end": end(&["context.v", "nodes"])});
    Host::on(json!({"nil": null, "n": 2}), nodes)
}

#[test]
fn a_run_starts_with_four_roots() {
    let host = Host::on(
        json!([1]),
        json!({"end": end(&["request", "context", "nodes", "workflow", "fanOut"])}),
    );
    let workspace = json!({"connectionId": null, "provider": null});
    assert_eq!(
        host.result(),
        json!({"request": {"payload": [1]}, "context": {"workspace": workspace}, "nodes": {}, "workflow": {"id": "r1"}})
    );
}

#[test]
fn a_default_stands_in_for_missing_and_not_for_null() {
    let host = set(json!({
        "context.v.a": {"from": "request.payload.gone", "default": 1},
        "context.v.b": {"from": "request.payload.nil", "default": 1},
        "context.v.c": {"from": "request.payload.gone", "default": null},
        "context.v.d": {"from": "request.payload.gone"},
        "context.v.e": {"literal": {"from": "request"}},
        "context.v.f": {"literal": null},
    }));
    assert_eq!(
        host.result()["context.v"],
        json!({"a": 1, "b": null, "c": null, "e": {"from": "request"}, "f": null})
    );
}

#[test]
fn a_set_writes_in_order_and_has_no_output() {
    let host = set(
        json!({"context.z": {"expr": "request.payload.n * 2"}, "context.v": {"expr": "context.z + 1"}}),
    );
    assert_eq!(host.result(), json!({"context.v": 5, "nodes": {}}));
}

#[test]
fn a_write_splits_on_dots_only_and_replaces_what_is_in_its_way() {
    let host = set(json!({
        "context.v": {"literal": {"text": "t", "list": [1], "old": 1}},
        "context.v.list[0]": {"literal": 2},
        "context.v.text.inner": {"literal": 3},
        "context.v.old": {"from": "nothing"},
        "nodes.fake": {"literal": 4},
    }));
    let written = json!({"text": {"inner": 3}, "list": [1], "list[0]": 2});
    assert_eq!(host.result(), json!({"context.v": written, "nodes": {"fake": 4}}));
}

#[test]
fn a_copy_does_not_change_with_its_original() {
    let host = set(
        json!({"context.a.n": {"literal": 1}, "context.v": {"from": "context.a"}, "context.a.m": {"literal": 2}}),
    );
    assert_eq!(host.result()["context.v"], json!({"n": 1}));
}

#[test]
fn a_reserved_key_or_a_binding_that_raises_fails_the_run() {
    set(json!({"context.__proto__.x": {"literal": 1}}))
        .assert_failed("\"__proto__\" may not be written");
    set(json!({"context.v": {"expr": "context.gone + 1"}}))
        .assert_failed("node \"set\": context.v: type error");
    let result = json!({"r": {"expr": "-gone"}});
    Host::start(json!({"end": with(end(&[]), json!({"result": result}))}))
        .assert_failed("result.r: type error");
}

#[test]
fn a_cond_reads_its_value_as_true_or_false_and_fails_when_it_raises() {
    let run = |expr: &str| {
        let cond = json!({"type": "cond", "expr": expr, "onTrue": "yes", "onFalse": "no"});
        Host::on(
            json!({"list": []}),
            json!({"c": cond, "yes": end(&[]), "no": {"type": "terminate", "status": "SKIPPED"}}),
        )
    };
    assert_eq!(run("request.payload.list").machine.status(), Status::Success);
    assert_eq!(run("(context.tries ?? 0) > 0").machine.status(), Status::Skipped);
    run("context.tries > 0").assert_failed("> needs numbers, and got a missing value");
}

#[test]
fn a_terminate_alone_decides_the_status_and_a_missing_next_is_a_success() {
    for status in ["SUCCESS", "FAILED", "TIMED_OUT", "SKIPPED"] {
        let node = json!({"type": "terminate", "status": status, "result": {"status": {"literal": "other"}}});
        assert_eq!(
            Host::start(json!({"end": node})).ending(),
            json!({"status": status, "result": {"status": "other"}})
        );
    }
    assert_eq!(Host::start(json!({"only": {"type": "set", "values": {}}})).result(), json!({}));
}

#[test]
fn a_from_path_can_name_a_node_that_an_expression_cannot() {
    let mut host =
        Host::start(json!({"run-tests": work(json!({})), "end": end(&["nodes.run-tests.output"])}));
    host.finish("run-tests", output(json!(1)));
    assert_eq!(host.result(), json!({"nodes.run-tests.output": 1}));
}

#[test]
fn a_loop_cannot_grow_the_context_past_its_limits() {
    let grow = |values: Value| {
        Host::start(json!({"again": {"type": "set", "values": values, "next": "again"}}))
    };
    grow(json!({"context.a": {"from": "context"}, "context.b": {"from": "context"}}))
        .assert_failed("limit of 64 MiB");
    grow(json!({"context.a": {"from": "context"}})).assert_failed("deeper than the limit of 110");
    grow(json!({["k"; 999].join("."): {"literal": 1}}))
        .assert_failed("deeper than the limit of 110");
    grow(json!({"context.a": {"from": "request"}})).assert_failed("500 transitions");
}

#[test]
fn the_cap_counts_every_visit_and_allows_exactly_its_number() {
    let nodes = json!({"a": {"type": "set", "values": {}, "next": "end"}, "end": end(&[])});
    let run = |max_transitions| {
        Host::start_with(nodes.clone(), Start { max_transitions, ..Start::new("r", Data::Null) })
    };
    assert_eq!(run(2).result(), json!({}));
    run(1).assert_failed("limit of 1 transitions");
}

#[test]
fn the_visit_after_the_last_allowed_is_counted_and_diverted_or_fails() {
    let run = |fields: Value| {
        let again =
            with(json!({"type": "set", "values": {}, "next": "again", "maxVisits": 3}), fields);
        Host::start(json!({"again": again, "end": end(&["nodes.again.visits"])}))
    };
    assert_eq!(run(json!({"onExhausted": "end"})).result(), json!({"nodes.again.visits": 4}));
    let exit = json!({"onExhausted": {"status": "SKIPPED", "message": "enough"}});
    assert_eq!(run(exit).ending(), json!({"status": "SKIPPED", "result": {"message": "enough"}}));
    run(json!({})).assert_failed("the 3 visits that maxVisits allows");
}

#[test]
fn reset_visits_gives_an_inner_loop_its_visits_again() {
    let count = json!({"context.n": {"expr": "(context.n ?? 0) + 1"}});
    let host = Host::start(json!({
        "outer": {"type": "set", "values": {}, "next": "inner", "maxVisits": 2, "onExhausted": "end", "resetVisits": ["inner"]},
        "inner": {"type": "set", "values": count, "next": "inner", "maxVisits": 3, "onExhausted": "outer"},
        "end": end(&["context.n"]),
    }));
    assert_eq!(host.result(), json!({"context.n": 6}));
}
