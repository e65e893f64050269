//! Retrying a run that has failed.

use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::{Host, end, gate_failure, output, thrown, with, work};

fn done() -> Outcome {
    output(json!({"passed": true}))
}

fn fan_out(items: usize, fields: Value) -> Value {
    let over = Vec::from_iter(0..items);
    let node = json!({"type": "fanOut", "over": {"literal": over}, "subgraph": "a", "join": "end"});
    with(node, fields)
}

fn approval(next: &str, otherwise: &str) -> Value {
    json!({
        "type": "humanApproval", "title": "Go?", "timeout": "1h", "approverCount": {"literal": 2},
        "onApprove": next, "onReject": otherwise, "onTimeout": otherwise,
    })
}

fn failed() -> Value {
    json!({"type": "terminate", "status": "FAILED"})
}

impl Host {
    /// Retries the run from a stored state, and gives the names of the steps that it does again.
    #[track_caller]
    pub fn retry(&mut self) -> Vec<String> {
        let state = serde_json::from_value(json!(self.machine.state())).expect("a state");
        self.machine = Machine::restore(self.machine.spec().clone(), state);
        let reruns = self.machine.reruns().expect("there is something to retry");
        self.send(Event::Retry).expect("the retry is taken");
        reruns.into_iter().map(|rerun| rerun.name).collect()
    }

    #[track_caller]
    pub fn refusal_of_retry(&mut self) -> NoRetry {
        let before = self.machine.state().clone();
        let Err(Refusal::Retry(why)) = self.send(Event::Retry) else { panic!("it was retried") };
        assert_eq!(self.machine.state(), &before);
        why
    }
}

#[test]
fn the_failed_node_runs_again_with_its_inputs_a_new_key_and_the_first_commit_key() {
    let b = json!({"inputs": {"n": {"from": "nodes.a.output.n"}}, "onFail": {"retry": 1}, "maxVisits": 1});
    let mut host = Host::start(json!({
        "a": work(json!({"next": "b"})), "b": work(b), "end": end(&["nodes.a.output", "nodes.b"]),
    }));
    assert_eq!(host.refusal_of_retry(), NoRetry::Unfinished(Status::Running));
    host.finish("a", output(json!({"n": 7})));
    host.finish("b", thrown());
    host.finish("b", gate_failure());
    host.assert_failed("two tests failed");

    assert_eq!(host.retry(), ["b"]);
    let attempts = [host.finish("b", thrown()), host.finish("b", done())];
    for (attempt, key) in attempts.iter().zip(["r1/4", "r1/5"]) {
        assert_eq!((&*attempt.key, &*attempt.key_of_visit()), (key, "r1/2"));
        assert_eq!(json!(attempt.inputs), json!({"n": 7}));
    }
    let b = json!({"visits": 1, "output": {"passed": true}});
    assert_eq!(host.result(), json!({"nodes.a.output": {"n": 7}, "nodes.b": b}));
    assert_eq!(host.refusal_of_retry(), NoRetry::Succeeded(Status::Success));
}

#[test]
fn a_failure_that_only_led_to_an_end_is_retried_and_one_that_was_handled_is_not() {
    let failing = |on_failure: Value| {
        let mut host = Host::start(json!({
            "a": work(json!({"onFailure": on_failure})),
            "note": {"type": "set", "values": {"context.failed": {"literal": true}}, "next": "bad"},
            "undo": work(json!({"next": "bad"})), "bad": failed(), "end": end(&["context.failed"]),
        }));
        host.finish("a", thrown());
        host
    };
    for on_failure in [json!("note"), json!({"status": "FAILED"})] {
        let mut host = failing(on_failure);
        assert_eq!(host.retry(), ["a"]);
        assert_eq!(host.finish("a", done()).key_of_visit(), "r1/1");
        assert_eq!(host.result(), json!({}));
    }

    let mut host = failing(json!("undo"));
    host.finish("undo", done());
    assert_eq!(host.refusal_of_retry(), NoRetry::Chosen(Status::Failed));

    let mut host = failing(json!("undo"));
    host.finish("undo", thrown());
    assert_eq!(host.retry(), ["undo"]);
}

#[test]
fn a_cancel_a_fault_and_the_limit_on_transitions_leave_nothing_to_retry() {
    let mut host = Host::start(json!({"a": work(json!({})), "end": end(&[])}));
    host.send(Event::Cancel).unwrap();
    host.finish("a", thrown());
    assert_eq!(host.refusal_of_retry(), NoRetry::Cancelled);

    let test = json!({"type": "cond", "expr": "1 / 0", "onTrue": "end", "onFalse": "end"});
    let a = work(json!({"next": "test", "onFail": {"retry": 1}}));
    let mut host = Host::start(json!({"a": a, "test": test, "end": end(&[])}));
    host.finish("a", thrown());
    host.finish("a", done());
    assert!(matches!(host.refusal_of_retry(), NoRetry::WouldRecur(why) if why.contains("zero")));

    let start = Start { max_transitions: 1, ..Start::new("r1", Data::Null) };
    let nodes = json!({"a": work(json!({"onFail": "warn"})), "end": end(&[])});
    let mut host = Host::start_with(nodes, start);
    host.finish("a", thrown());
    assert_eq!(host.refusal_of_retry(), NoRetry::OutOfTransitions(1));
}

#[test]
fn a_fan_out_repeats_only_what_failed_or_was_stopped_and_not_what_ended_too_late() {
    let mut host = Host::start(json!({
        "each": fan_out(6, json!({"pluck": "result"})), "a": work(json!({"next": "one"})),
        "one": end(&["nodes.a.output"]), "end": end(&["nodes.each.output"]),
    }));
    host.finish("each[0]/a", output(json!(0)));
    host.finish("each[1]/a", thrown());
    host.finish("each[2]/a", output(json!(2)));
    host.finish("each[3]/a", gate_failure());
    host.finish("each[4]/a", thrown());
    host.assert_failed("branch 1 failed");

    assert_eq!(host.retry(), ["each[1]/a", "each[3]/a", "each[4]/a"]);
    assert_eq!(host.working(), ["each[1]/a", "each[3]/a", "each[4]/a", "each[5]/a"]);
    for position in [1, 3, 4, 5] {
        host.finish(&format!("each[{position}]/a"), output(json!(position)));
    }
    let joined = &host.result()["nodes.each.output"];
    assert_eq!(json!([joined["succeeded"], joined["failed"], joined["skipped"]]), json!([6, 0, 0]));
    let plucked: Value = (0..6).map(|n| json!({"nodes.a.output": n})).collect();
    assert_eq!(joined["plucked"], plucked);
    assert_eq!(host.statuses("each"), [Status::Failed, Status::Success]);
}

#[test]
fn failed_branches_that_were_only_counted_start_again_no_faster_than_at_first() {
    let settings = json!({"onBranchFail": "continue", "concurrency": 1, "join": "test"});
    let mut host = Host::start(json!({
        "each": fan_out(3, settings), "a": work(json!({"next": null})),
        "test": {"type": "cond", "expr": "nodes.each.output.failed", "onTrue": "bad", "onFalse": "end"},
        "bad": failed(), "end": end(&["nodes.each.output.succeeded"]),
    }));
    host.finish("each[0]/a", thrown());
    host.finish("each[1]/a", done());
    host.finish("each[2]/a", thrown());
    host.retry();
    assert_eq!(host.working(), ["each[0]/a"]);
    host.finish("each[0]/a", thrown());
    host.finish("each[2]/a", done());
    assert_eq!(host.retry(), ["each[0]/a"]);
    host.finish("each[0]/a", done());
    assert_eq!(host.result(), json!({"nodes.each.output.succeeded": 3}));
}

#[test]
fn approvals_outlast_a_siblings_failure_and_a_rejection_is_never_retried() {
    let begin = || {
        let mut host = Host::start(json!({
            "each": fan_out(2, json!({})), "a": approval("b", "bad"),
            "b": work(json!({"next": null})), "bad": failed(), "end": end(&[]),
        }));
        for (step, by) in [("each[0]/a", "ana"), ("each[0]/a", "bo"), ("each[1]/a", "ana")] {
            host.answer(step, by, Reply::Approve, None).unwrap();
        }
        host
    };
    let mut host = begin();
    host.finish("each[0]/b", thrown());
    host.now = 5_000_000;
    assert_eq!(host.retry(), ["each[0]/b", "each[1]/a"]);
    assert_eq!(host.wait("each[1]/a").deadline_ms, Some(8_600_000));
    host.answer("each[1]/a", "ana", Reply::Approve, None).unwrap_err();
    host.answer("each[1]/a", "bo", Reply::Approve, None).unwrap();
    assert_eq!(host.working(), ["each[0]/b", "each[1]/b"]);

    let mut host = begin();
    host.answer("each[1]/a", "bo", Reply::Reject, Some("no")).unwrap();
    host.finish("each[0]/b", thrown());
    assert!(matches!(host.refusal_of_retry(), NoRetry::WouldRecur(_)));
}

#[test]
fn a_question_that_timed_out_is_asked_afresh() {
    let mut host =
        Host::start(json!({"a": approval("end", "bad"), "bad": failed(), "end": end(&[])}));
    host.answer("a", "ana", Reply::Approve, None).unwrap();
    host.time_out();
    assert_eq!(host.retry(), ["a"]);
    let asked = host.wait("a");
    assert_eq!((asked.deadline_ms, asked.question.unwrap().answers), (Some(7_200_000), vec![]));
}

#[test]
fn only_a_tool_whose_failure_is_final_may_have_written() {
    let tool = json!({"type": "mcp", "connectionRef": "board", "tool": "post"});
    let lost = || Outcome::Thrown(Thrown::permanent("no answer"));
    for (node, outcome, may_have_written) in
        [(tool.clone(), lost(), true), (tool, thrown(), false), (work(json!({})), lost(), false)]
    {
        let mut host = Host::start(json!({"a": node, "end": end(&[])}));
        host.finish("a", outcome);
        assert_eq!(host.machine.reruns(), Ok(vec![Rerun { name: "a".into(), may_have_written }]));
    }
}

#[test]
fn a_run_that_lost_its_bookmarks_is_not_retried_in_part() {
    let settings = json!({"onBranchFail": "continue", "join": "bad"});
    let nodes = json!({
        "each": fan_out(2, settings), "a": work(json!({"next": null})), "bad": failed(),
    });
    let mut host = Host::start(nodes);
    host.finish("each[0]/a", thrown());
    let smaller = host.machine.state().without_bookmarks();
    host.machine = Machine::restore(host.machine.spec().clone(), smaller);
    host.finish("each[1]/a", thrown());
    assert_eq!(host.refusal_of_retry(), NoRetry::TooLarge);
}
