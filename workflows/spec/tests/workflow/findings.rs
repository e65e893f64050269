//! Each finding, beside the nearest spec that has none.

use sandstep_workflow::Code::{self, *};
use sandstep_workflow::{Catalog, Report, StepEntry};
use serde_json::{Value, json};

use crate::host::*;

fn codes(report: &Report) -> Vec<(Code, String)> {
    report.findings().iter().map(|finding| (finding.code, finding.path.to_string())).collect()
}

/// `node` is the entry. It is clean, and with `fields` has this one finding.
#[track_caller]
fn check(node: &Value, fields: Value, others: &Value, code: Code, path: &str) {
    let spec =
        |node| report(with(with(json!({"a": node}), others.clone()), json!({"end": end(&[])})));
    assert_eq!(codes(&spec(node.clone())), []);
    let found = spec(with(node.clone(), fields));
    assert_eq!(codes(&found), [(code, path.to_owned())]);
    assert_eq!(found.runnable().is_none(), matches!(code, ExprSyntax | ReservedPathSegment));
}

#[track_caller]
fn check_node(node: &Value, fields: Value, code: Code, field: &str) {
    check(node, fields, &json!({}), code, &format!("nodes.a{field}"));
}

fn eval() -> Value {
    json!({"type": "eval", "target": {"literal": 1}, "scorers": [{"kind": "assert", "expr": "$.n > 1"}], "next": "end"})
}

fn set() -> Value {
    json!({"type": "set", "values": {"context.proto": {"from": "request.payload"}}, "next": "end"})
}

fn step(name: &str, config: Value) -> Value {
    json!({"type": "step", "step": name, "config": config, "next": "end"})
}

#[test]
fn a_syntax_error_is_found_wherever_an_expression_sits() {
    let bad = json!({"expr": "1 +"});
    let cond = json!({"type": "cond", "expr": "1", "onTrue": "end", "onFalse": "end"});
    let approval = json!({"type": "humanApproval", "title": "t", "timeout": "1h", "onApprove": "end", "onReject": "end", "onTimeout": "end"});
    check_node(&cond, bad.clone(), ExprSyntax, ".expr");
    check_node(&set(), json!({"values": {"x": bad}}), ExprSyntax, ".values.x.expr");
    check_node(
        &work(json!({})),
        json!({"inputs": {"branch": bad}}),
        ExprSyntax,
        ".inputs.branch.expr",
    );
    check_node(&approval, json!({"approverCount": bad}), ExprSyntax, ".approverCount.expr");
    check_node(&eval(), json!({"candidateRef": bad}), ExprSyntax, ".candidateRef.expr");
    check_node(
        &eval(),
        json!({"scorers": [{"kind": "assert", "expr": "$.n ==="}]}),
        ExprSyntax,
        ".scorers[0].expr",
    );
}

#[test]
fn write_paths_and_node_references_are_checked() {
    for key in ["__proto__", "prototype", "constructor"] {
        check_node(
            &set(),
            json!({"values": {format!("a.{key}"): {"literal": 1}}}),
            ReservedPathSegment,
            &format!(".values[\"a.{key}\"]"),
        );
    }
    check_node(
        &work(json!({})),
        json!({"storeAs": "constructor.x"}),
        ReservedPathSegment,
        ".storeAs",
    );
    check_node(
        &set(),
        json!({"values": {"x": {"from": "nodes.ned.output"}}}),
        UnknownNodeRef,
        ".values.x.from",
    );
}

#[test]
fn fields_with_no_effect_are_reported() {
    for field in ["retry", "startToCloseTimeout", "heartbeatTimeout", "spanName"] {
        check_node(&eval(), json!({field: "5m"}), IgnoredField, &format!(".{field}"));
    }
    check_node(&eval(), json!({"inputs": {"x": {"literal": 1}}}), IgnoredField, ".inputs");
    check_node(
        &eval(),
        json!({"scorers": [{"kind": "trajectory", "from": "x"}]}),
        IgnoredField,
        ".scorers[0].from",
    );
    let judge = json!({"kind": "judge", "rubricRef": "r", "baselineFrom": "x"});
    check_node(&eval(), json!({"scorers": [judge]}), IgnoredField, ".scorers[0].baselineFrom");
    check_node(
        &work(json!({})),
        json!({"inputs": {"x": {"literal": 1}}}),
        IgnoredField,
        ".inputs.x",
    );
}

#[test]
fn an_unknown_field_is_a_warning_that_suggests_the_nearest() {
    let labelled =
        work(json!({"status": "building", "use": "x", "config": {"any": 1}, "env": {"A": "b"}}));
    check_node(&labelled, json!({"storeAS": 1}), UnknownField, ".storeAS");
    check_node(
        &set(),
        json!({"values": {"x": {"from": "a", "defualt": 1}}}),
        UnknownField,
        ".values.x.defualt",
    );
    check_node(
        &eval(),
        json!({"scorers": [{"kind": "pii", "expr": "1"}]}),
        UnknownField,
        ".scorers[0].expr",
    );
    let found = report(json!({"a": work(json!({"onfial": "warn"})), "end": end(&[])}));
    assert!(found.findings()[0].message.ends_with("did you mean \"onFail\"?"));
}

#[test]
fn steps_are_checked_against_the_catalog() {
    let mark = step("updateDomainState", json!({"status": "x"}));
    check_node(&mark, json!({"step": "deploy"}), UnknownStep, ".step");
    check_node(&mark, json!({"config": {}}), MissingConfig, ".config");
    check_node(
        &mark,
        json!({"step": "runContainerStep", "inputs": {"image": {"literal": "x"}}}),
        StepHasTypedNode,
        ".step",
    );
    for (internal, expected) in
        [(false, vec![]), (true, vec![(InternalStep, "nodes.a.step".to_owned())])]
    {
        let catalog = Catalog {
            steps: [("deploy".into(), StepEntry { internal, ..StepEntry::default() })].into(),
            ..Catalog::default()
        };
        let text = document(json!({"a": step("deploy", json!({})), "end": end(&[])})).to_string();
        let found = Report::new(text.as_bytes(), &catalog);
        assert_eq!((codes(&found), found.runnable().is_none()), (expected, internal));
    }
}

#[test]
fn a_tool_must_be_reached_through_a_declared_outcome() {
    let tool = json!({"tool": {"type": "mcp", "connectionRef": "c", "tool": "t", "next": "end"}});
    let declare = with(
        step("publishOutcome", json!({"action": "read", "status": "x"})),
        json!({"next": "tool"}),
    );
    check(&declare, json!({"step": "updateDomainState"}), &tool, WriteWithoutPolicy, "nodes.tool");
}

#[test]
fn dead_ends_and_dead_nodes_are_reported() {
    let cond = json!({"type": "cond", "expr": "1", "onTrue": "b", "onFalse": "end"});
    check(&cond, json!({"onTrue": "end"}), &json!({"b": set()}), Unreachable, "nodes.b");
    for next in [json!("b"), json!(null)] {
        let found =
            report(json!({"a": cond, "b": with(set(), json!({"next": next})), "end": end(&[])}));
        assert_eq!(codes(&found), [(NodeCantTerminate, "nodes.b".into())]);
    }
    let endless = report(json!({"a": work(json!({"next": "a"}))}));
    assert_eq!((endless.findings()[0].code, endless.runnable().is_none()), (NoTerminal, true));
    let bounded = json!({"next": "a", "maxVisits": 2, "onExhausted": {"status": "SUCCESS"}});
    assert_eq!(codes(&report(json!({"a": work(bounded)}))), []);
}

#[test]
fn fan_outs_are_checked_for_leaks_and_shared_signals() {
    let fan = json!({"type": "fanOut", "over": {"literal": []}, "subgraph": "s", "join": "end", "concurrency": 1});
    let branch = |next: &str| json!({"s": {"type": "signal", "name": "n", "timeout": "1s", "onReceive": "out", "onTimeout": next}, "out": end(&[])});
    for concurrency in [json!(2), json!(null)] {
        check(
            &fan,
            json!({"concurrency": concurrency}),
            &branch("out"),
            SignalSharedAcrossBranches,
            "nodes.s",
        );
    }
    for next in ["end", "a"] {
        assert_eq!(
            codes(&report(with(json!({"a": fan, "end": end(&[])}), branch(next)))),
            [(FanoutLeak, "nodes.a".into())]
        );
    }
    let looping = with(json!({"a": with(fan, json!({"join": "a"}))}), branch("out"));
    assert_eq!(codes(&report(looping)), [(TerminalInSubgraphOnly, "entry".into())]);
}

#[test]
fn a_group_must_be_connected() {
    let others = json!({"b": work(json!({"next": "c"})), "c": work(json!({"group": "test"}))});
    check(
        &work(json!({"next": "b", "group": "build"})),
        json!({"group": "test"}),
        &others,
        GroupNotContiguous,
        "nodes.c",
    );
    let joined =
        json!({"a": work(json!({"group": "g"})), "end": with(end(&[]), json!({"group": "g"}))});
    assert_eq!(codes(&report(joined)), []);
}
