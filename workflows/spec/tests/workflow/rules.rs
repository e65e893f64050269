//! A run keeps the rules that it began with, so that a stored one replays as it ran.

use sandstep_workflow::{Data, Machine, Reply, Start};
use serde_json::{Value, json};

use crate::host::*;

/// A start as release 0.1.0 stored it.
const RELEASED_START: &str =
    r#"{"id":"r1","request":{},"workspace":{},"maxTransitions":500,"fanoutConcurrency":4}"#;

/// The result of a run that meets each rule that has changed, after its state was stored and restored.
fn result_of(start: Start) -> Value {
    let nodes = json!({
        "ask": {
            "type": "humanApproval", "title": "t", "timeout": "1h", "maxVisits": 1,
            "onApprove": "end", "onReject": "ask", "onTimeout": "end", "onExhausted": "each",
        },
        "each": {
            "type": "fanOut", "over": ["a"], "subgraph": "twice", "join": "end",
            "onBranchFail": "continue",
        },
        "twice": {"type": "cond", "expr": "subtask + subtask", "onTrue": "one", "onFalse": "one"},
        "one": end(&[]),
        "end": end(&["nodes.ask.visits", "nodes.ask.output.comment", "nodes.each.output.failed"]),
    });
    let mut host = Host::start_with(nodes, start);
    let state = serde_json::from_value(json!(host.machine.state())).expect("a state");
    host.machine = Machine::restore(host.machine.spec().clone(), state);
    host.answer("ask", "ana", Reply::Reject, Some("too soon")).expect("an answer");
    host.result()
}

#[test]
fn a_run_of_the_first_release_keeps_its_rules_and_a_new_one_has_the_latest() {
    assert_eq!(
        result_of(serde_json::from_str(RELEASED_START).unwrap()),
        json!({"nodes.ask.visits": 1, "nodes.each.output.failed": 1})
    );
    let stored = json!(Start::new("r1", Data::empty()));
    assert_eq!(
        result_of(serde_json::from_value(stored).unwrap()),
        json!({"nodes.ask.visits": 2, "nodes.ask.output.comment": "too soon", "nodes.each.output.failed": 0})
    );
}

/// That release may have recorded such an answer from a newer runner, and then its own retry.
#[test]
fn a_run_of_the_first_release_still_retries_what_the_policy_refused() {
    let released = serde_json::from_str(RELEASED_START).unwrap();
    for (start, attempts) in [(released, 2), (Start::new("r1", Data::empty()), 1)] {
        let nodes = json!({"a": work(json!({"onFail": {"retry": 1}})), "end": end(&[])});
        let mut host = Host::start_with(nodes, start);
        while !host.tasks.is_empty() {
            host.finish("a", output(json!({"passed": false, "refusedByPolicy": true})));
        }
        assert_eq!(host.statuses("a").len(), attempts);
    }
}

#[test]
fn rules_of_a_later_release_are_refused() {
    let later = with(serde_json::from_str(RELEASED_START).unwrap(), json!({"rules": "v99"}));
    assert!(serde_json::from_value::<Start>(later).unwrap_err().to_string().contains("v99"));
}
