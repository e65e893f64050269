//! What becomes of a dispatch node's outcome.

use sandstep_workflow::Status::*;
use sandstep_workflow::{Data, Event, Outcome, Refusal, Start, Thrown};
use serde_json::{Value, json};

use crate::host::*;

fn nodes(fields: Value) -> Value {
    let rescue = with(end(&["nodes.w", "context.kept"]), json!({"status": "SKIPPED"}));
    json!({"w": work(fields), "end": end(&["nodes.w", "context.kept"]), "rescue": rescue})
}

fn run<const N: usize>(fields: Value, outcomes: [Outcome; N]) -> Host {
    let mut host = Host::start(nodes(fields));
    outcomes.into_iter().for_each(|outcome| _ = host.finish("w", outcome));
    host
}

fn gate_output() -> Value {
    json!({"passed": false, "summary": "two tests failed"})
}

#[test]
fn an_output_is_written_under_its_node_and_at_store_as() {
    let host = run(json!({"storeAs": "context.kept"}), [output(json!({"n": 1}))]);
    assert_eq!(host.result(), json!({"nodes.w": {"output": {"n": 1}}, "context.kept": {"n": 1}}));
}

#[test]
fn only_a_top_level_passed_that_is_false_is_a_gate_failure() {
    for value in [
        json!({"result": {"passed": false}}),
        json!({"passed": 0}),
        json!({"passed": null}),
        json!(false),
    ] {
        assert_eq!(run(json!({}), [output(value)]).machine.status(), Success);
    }
}

#[test]
fn block_is_the_default_and_fails_the_run_with_the_real_cause() {
    let gated = run(json!({}), [gate_failure()]);
    gated.assert_failed("node \"w\": two tests failed");
    assert_eq!(json!(gated.steps[&1].output), gate_output());
    run(json!({"onFail": "block"}), [thrown()]).assert_failed("node \"w\": no disk");
}

#[test]
fn warn_keeps_a_gate_failures_output_and_a_throws_error() {
    let fields = json!({"onFail": "warn", "storeAs": "context.kept"});
    let gated = run(fields.clone(), [gate_failure()]);
    let threw = run(fields, [thrown()]);
    assert_eq!(
        gated.result(),
        json!({"nodes.w": {"output": gate_output()}, "context.kept": gate_output()})
    );
    assert_eq!(
        threw.result(),
        json!({"nodes.w": {"output": null, "error": "no disk"}, "context.kept": null})
    );
    assert_eq!([gated.statuses("w"), threw.statuses("w")], [[Failed], [Failed]]);
}

#[test]
fn a_retry_is_a_new_attempt_with_a_new_key_and_no_transition() {
    let fields = json!({"onFail": {"retry": 2}, "inputs": {"branch": {"from": "workflow.id"}, "image": {"from": "gone"}}});
    let mut host = Host::start_with(
        nodes(fields),
        Start { max_transitions: 2, ..Start::new("r1", Data::Null) },
    );
    let tasks =
        [thrown(), gate_failure(), output(json!(1))].map(|outcome| host.finish("w", outcome));
    assert_eq!(
        tasks.each_ref().map(|task| (&*task.key, task.visit.attempt)),
        [("r1/1", 1), ("r1/2", 2), ("r1/3", 3)]
    );
    assert!(tasks.iter().all(|task| json!(task.inputs) == json!({"branch": "r1"})));
    assert_eq!(host.result(), json!({"nodes.w": {"output": 1}}));
    assert_eq!(host.statuses("w"), [Failed, Failed, Success]);
}

#[test]
fn the_last_failed_retry_blocks_and_a_permanent_error_gets_none() {
    let retry = json!({"onFail": {"retry": 1}});
    assert_eq!(run(retry.clone(), [thrown()]).working(), ["w"]);
    run(retry.clone(), [thrown(), gate_failure()]).assert_failed("two tests failed");
    run(retry, [Outcome::Thrown(Thrown::permanent("refused"))]).assert_failed("refused");
}

#[test]
fn on_error_continue_skips_a_throw_before_any_retry_and_ignores_a_gate_failure() {
    let host = run(json!({"onError": "continue", "onFail": {"retry": 3}}), [thrown()]);
    assert_eq!(host.result(), json!({"nodes.w": {"output": null, "error": "no disk"}}));
    assert_eq!(host.statuses("w"), [Skipped]);
    run(json!({"onError": "continue"}), [gate_failure()]).assert_failed("two tests failed");
}

#[test]
fn on_failure_comes_after_retries_and_ahead_of_the_other_policies() {
    let fields = json!({"onFailure": "rescue", "onError": "continue", "onFail": {"retry": 1}, "storeAs": "context.kept"});
    let left = json!({"nodes.w": {"output": null, "error": "no disk"}});
    assert_eq!(
        run(fields, [thrown(), thrown()]).ending(),
        json!({"status": "SKIPPED", "result": left})
    );
    let gated = run(json!({"onFailure": "rescue", "onFail": "warn"}), [gate_failure()]);
    assert_eq!(
        gated.ending()["result"],
        json!({"nodes.w": {"output": gate_output(), "error": "two tests failed"}})
    );
    let exit = json!({"onFailure": {"status": "TIMED_OUT", "message": "later"}});
    assert_eq!(
        run(exit.clone(), [thrown()]).ending(),
        json!({"status": "TIMED_OUT", "result": {"message": "later"}})
    );
    assert_eq!(run(exit, [output(json!(1))]).machine.status(), Success);
}

#[test]
fn a_second_visit_replaces_the_output_and_the_error_of_the_first() {
    let mut host = Host::start(json!({
        "w": work(json!({"onFail": "warn", "next": "ok"})),
        "ok": {"type": "cond", "expr": "nodes.w.error != null", "onTrue": "w", "onFalse": "end"},
        "end": end(&["nodes.w"]),
    }));
    host.finish("w", thrown());
    host.finish("w", output(json!(2)));
    assert_eq!(host.result(), json!({"nodes.w": {"output": 2}}));
}

#[test]
fn an_input_that_raises_fails_before_any_attempt_whatever_the_policy() {
    let fields = json!({"onFail": "warn", "onError": "continue", "onFailure": "rescue", "inputs": {"a": {"expr": "gone * 2"}}});
    run(fields, []).assert_failed("inputs.a: type error");
}

#[test]
fn an_eval_gets_its_target_and_its_ignored_inputs_can_still_raise() {
    let eval =
        json!({"type": "eval", "target": {"from": "workflow"}, "scorers": [{"kind": "pii"}]});
    assert_eq!(
        json!(Host::start(json!({"e": eval})).tasks[0].inputs),
        json!({"target": {"id": "r1"}})
    );
    Host::start(json!({"e": with(eval, json!({"inputs": {"a": {"expr": "-gone"}}}))}))
        .assert_failed("inputs.a");
}

#[test]
fn a_cancel_stops_the_work_and_waits_for_it_whatever_the_policy() {
    for (outcome, recorded) in [(thrown(), Cancelled), (output(json!({"passed": true})), Success)] {
        let mut host =
            run(json!({"onFail": {"retry": 3}, "onError": "continue", "onFailure": "rescue"}), []);
        host.send(Event::Cancel).unwrap();
        host.send(Event::Cancel).unwrap();
        assert_eq!((host.stops.clone(), host.machine.status()), (vec![1], Running));
        host.finish("w", outcome);
        assert_eq!(host.ending(), json!({"status": "CANCELLED", "result": {}}));
        assert_eq!(host.statuses("w"), [recorded]);
        assert_eq!(host.send(Event::Cancel), Err(Refusal::Ended(Cancelled)));
    }
}

#[test]
fn an_outcome_counts_once() {
    let mut host = run(json!({"onFail": {"retry": 1}}), [thrown()]);
    assert_eq!(host.send(Event::Finished(1, thrown())), Err(Refusal::NotWaiting(1)));
    assert_eq!(host.working(), ["w"]);
}

#[test]
fn what_the_policy_refused_is_not_retried_and_still_takes_its_edge() {
    let node = work(json!({"onFail": {"retry": 1}, "onFailure": "end"}));
    for (refused, attempts) in [(true, 1), (false, 2)] {
        let mut host = Host::start(json!({"a": node, "end": end(&["nodes.a.error"])}));
        let answer = json!({"passed": false, "summary": "no", "refusedByPolicy": refused});
        while !host.tasks.is_empty() {
            host.finish("a", output(answer.clone()));
        }
        assert_eq!(host.statuses("a").len(), attempts);
        assert_eq!(host.result(), json!({"nodes.a.error": "no"}));
    }
}
