//! What a trace says of a run, and the path that it marks on a graph.

use std::sync::Arc;

use sandstep_workflow::flow::File;
use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::{end, report, work};

/// The trace of a run with these stubs, which is retried as long as it can be.
pub fn trace_of(spec: &Arc<Spec>, input: Value, stubs: &str) -> Trace {
    let file =
        File { name: "stubs.yaml".into(), bytes: format!("version: 1\nnodes: {stubs}").into() };
    let stubs = Some(Stubs::read(&file, spec).expect("stubs"));
    let start = Start { stubs, ..Start::new("r1", input.into()) };
    let tracer = Tracer::default();
    let started = Machine::start_traced(spec.clone(), start, 0, Some(tracer.clone()));
    let (mut machine, _) = started.expect("a small input");
    _ = machine.apply(Event::Retry, 0);
    tracer.take()
}

fn trace(nodes: Value, input: Value, stubs: &str) -> Trace {
    trace_of(report(nodes).spec().expect("a spec"), input, stubs)
}

/// The edges that are marked, and then the lines that give nodes their classes.
pub fn marks(trace: &Trace) -> Vec<String> {
    let spec = trace.spec.as_ref().expect("a spec");
    let chart = mermaid_with_path(spec, trace);
    assert!(chart.starts_with(&mermaid(spec)), "{chart}");
    let lines = || chart.lines().map(str::trim);
    let links = Vec::from_iter(lines().filter(|line| line.contains("->") || line.contains("=>")));
    let numbers = lines().find_map(|line| line.strip_prefix("linkStyle ")?.split(' ').next());
    let numbers = numbers.expect("marked links").split(',');
    let taken = numbers.map(|number| links[number.parse::<usize>().expect("a number")]);
    taken.chain(lines().filter(|line| line.starts_with("class "))).map(String::from).collect()
}

#[test]
fn inputs_are_kept_as_they_were_resolved_and_a_condition_with_its_operands() {
    let inputs = json!({"n": {"from": "context.n"}, "typo": {"from": "context.m"}});
    let expr = "nodes.a.output.result > 5 || context.force";
    let nodes = json!({
        "set": {"type": "set", "values": {"context.n": {"expr": "request.payload + 1"}}, "next": "a"},
        "a": work(json!({"inputs": inputs, "env": {"N": {"from": "context.n"}}, "next": "test"})),
        "test": {"type": "cond", "expr": expr, "onTrue": "end", "onFalse": "end"},
        "end": end(&["context.n"]),
    });
    let trace = trace(nodes, json!(1), "{a: {result: 3}}");
    assert_eq!(json!(trace.request), json!({"payload": 1}));
    assert_eq!(
        json!(trace.inputs),
        json!({
            "1": {"values": {"context.n": 2}},
            "2": {"values": {"n": 2, "env.N": "2"}, "missing": ["typo"]},
            "4": {"values": {"context.n": 2}},
        })
    );
    assert_eq!(
        json!(trace.conditions),
        json!([{
            "afterStep": 3, "branch": "", "node": "test", "expression": expr, "value": false,
            "operands": {"values": {"nodes.a.output.result": 3}, "missing": ["context.force"]},
        }])
    );
}

#[test]
fn large_values_are_left_out_past_the_limit_and_small_ones_never() {
    let inputs = json!({"large": {"from": "request.payload"}, "small": {"from": "subtaskIndex"}});
    let nodes = json!({
        "each": {"type": "fanOut", "over": {"literal": vec![0; 70]}, "subgraph": "a", "join": "end"},
        "a": work(json!({"inputs": inputs, "next": null})),
        "end": end(&[]),
    });
    let trace = trace(nodes, json!("x".repeat(1 << 20)), "{a: {}}");
    let of_work = || trace.inputs.values().filter(|inputs| inputs.values.contains_key("small"));
    let kept = of_work().filter(|inputs| inputs.values.contains_key("large")).count();
    let omitted = of_work().filter(|inputs| inputs.omitted == ["large"]).count();
    assert_eq!((kept, omitted), (63, 7));
}

#[test]
fn of_two_edges_to_one_node_only_the_one_that_was_taken_is_marked() {
    let nodes = json!({
        "ask": {
            "type": "humanApproval", "title": "Go?", "timeout": "1h",
            "onApprove": "a", "onReject": "end", "onTimeout": "end",
        },
        "a": work(json!({"onFailure": {"status": "FAILED"}})),
        "end": end(&[]),
    });
    let marks = |stubs| marks(&trace(nodes.clone(), json!({}), stubs))[1..].to_vec();
    assert_eq!(
        marks("{ask: {answer: reject}}"),
        [r#"n0 -->|"onReject"| n2"#, "class n0,n2 passed"]
    );
    assert_eq!(
        marks("{ask: {timeout: true}}"),
        [r#"n0 -.->|"onTimeout"| n2"#, "class n2 passed", "class n0 failed"]
    );
    assert_eq!(
        marks("{ask: {answer: approve}, a: [{exitCode: 1}, {}]}"),
        [
            r#"n0 -->|"onApprove"| n1"#,
            "n1 --> n2",
            r#"n1 -.->|"onFailure"| n1onFailure(["FAILED"])"#,
            "class n0,n1,n2 passed",
        ]
    );
}
