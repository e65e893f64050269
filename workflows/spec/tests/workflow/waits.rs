//! Signals and people.

use sandstep_workflow::Status::*;
use sandstep_workflow::{AnswerError, Data, Event, Refusal, Reply};
use serde_json::{Value, json};

use crate::host::*;

fn nodes(node: Value) -> Value {
    let exit =
        |status: &str| with(end(&["nodes.ask.output", "context.kept"]), json!({"status": status}));
    let node = with(json!({"title": "Go?", "timeout": "2h", "onTimeout": "late"}), node);
    json!({"ask": node, "yes": exit("SUCCESS"), "no": exit("FAILED"), "other": exit("SKIPPED"), "late": exit("TIMED_OUT")})
}

fn signal() -> Value {
    json!({"type": "signal", "name": "built", "timeout": "2h", "onReceive": "yes", "onTimeout": "late", "storeAs": "context.kept"})
}

fn approval(fields: Value) -> Value {
    with(json!({"type": "humanApproval", "onApprove": "yes", "onReject": "no"}), fields)
}

fn decision() -> Value {
    let options = json!([{"label": "A", "value": "a", "next": "yes"}, {"label": "B", "value": "b", "next": "other"}]);
    json!({"type": "humanDecision", "options": options, "storeAs": "context.kept"})
}

fn form() -> Value {
    json!({"type": "humanInput", "onSubmit": "yes", "storeAs": "context.kept", "fields": [
        {"key": "size", "label": "Size", "type": "select", "options": ["s", "m"], "required": true},
        {"key": "n", "label": "N", "type": "number"},
        {"key": "ok", "label": "OK", "type": "boolean"},
        {"key": "why", "label": "Why", "type": "text"},
    ]})
}

fn review() -> Value {
    json!({"type": "humanReview", "contentFrom": "workflow.id", "onSubmit": "yes", "storeAs": "context.kept"})
}

fn built(payload: Value) -> Event {
    Event::Signal("built".into(), payload.into())
}

fn in_both_places(response: Value) -> Value {
    json!({"nodes.ask.output": response, "context.kept": response})
}

fn in_fan_out(node: Value) -> Host {
    let each = json!({"type": "fanOut", "over": {"literal": [0, 1]}, "subgraph": "ask", "join": "done", "pluck": "status"});
    Host::start(with(
        json!({"each": each, "done": end(&["nodes.each.output.plucked"])}),
        nodes(node),
    ))
}

#[test]
fn a_timeout_takes_its_edge_and_writes_nothing() {
    for node in [signal(), approval(json!({})), decision(), form(), review()] {
        let mut host = Host::start(nodes(node));
        assert_eq!(
            (host.machine.status(), host.machine.next_timer()),
            (Waiting, Some((7_200_000, 1)))
        );
        host.time_out();
        assert_eq!(host.ending(), json!({"status": "TIMED_OUT", "result": {}}));
        assert_eq!(host.statuses("ask"), [TimedOut]);
    }
}

#[test]
fn a_signals_payload_is_its_output_whatever_it_is() {
    for payload in [json!(null), json!({"passed": false})] {
        let mut host = Host::start(nodes(signal()));
        assert_eq!(
            host.send(Event::Signal("build".into(), Data::Null)),
            Err(Refusal::UnknownSignal("build".into(), "built".into()))
        );
        host.send(built(payload.clone())).unwrap();
        assert_eq!((host.result(), host.machine.next_timer()), (in_both_places(payload), None));
    }
}

#[test]
fn early_signals_collapse_into_the_last_which_satisfies_one_wait() {
    let again = with(signal(), json!({"onReceive": "ask"}));
    let mut host = Host::start(with(json!({"w": work(json!({"next": "ask"}))}), nodes(again)));
    host.send(built(json!(1))).unwrap();
    host.send(built(json!(2))).unwrap();
    host.now = 1000;
    host.finish("w", output(json!(0)));
    assert_eq!(
        (host.statuses("ask"), host.wait("ask").deadline_ms),
        (vec![Success, Waiting], Some(7_201_000))
    );
    host.time_out();
    assert_eq!(host.ending()["result"], in_both_places(json!(2)));
}

#[test]
fn one_signal_wakes_the_one_branch_that_has_waited_longest() {
    let mut host = in_fan_out(signal());
    host.send(built(json!(1))).unwrap();
    assert_eq!(
        [host.statuses("each[0]/ask"), host.statuses("each[1]/ask")],
        [[Success], [Waiting]]
    );
}

#[test]
fn each_branch_asks_its_own_question_and_a_block_withdraws_the_others() {
    let mut host = in_fan_out(approval(json!({})));
    host.answer("each[1]/ask", "ana", Reply::Approve, None).unwrap();
    host.answer("each[0]/ask", "ana", Reply::Approve, None).unwrap();
    assert_eq!(host.result(), json!({"nodes.each.output.plucked": ["SUCCESS", "SUCCESS"]}));

    let mut host = in_fan_out(approval(json!({})));
    host.answer("each[1]/ask", "ana", Reply::Reject, Some("no")).unwrap();
    assert_eq!((host.statuses("each[0]/ask"), host.machine.next_timer()), (vec![Cancelled], None));
}

#[test]
fn approvals_must_come_from_different_people_and_their_comments_stay_out_of_the_run() {
    let mut host = Host::start(nodes(approval(
        json!({"approverCount": {"expr": "1 + 1"}, "contextFrom": "workflow"}),
    )));
    assert_eq!(json!(host.wait("ask").question.unwrap().content), json!({"id": "r1"}));
    host.answer("ask", "ana", Reply::Approve, None).unwrap();
    assert_eq!(
        host.answer("ask", " Ana", Reply::Approve, None),
        Err(AnswerError::Repeated(" Ana".into()).into())
    );
    assert_eq!(host.answer("ask", " ", Reply::Approve, None), Err(AnswerError::Nameless.into()));
    host.answer("ask", "bo", Reply::Approve, Some("fine")).unwrap();
    assert_eq!(
        host.result(),
        json!({"nodes.ask.output": {"action": "approve", "resolvedBy": "bo"}})
    );
    assert_eq!(host.steps[&1].question.as_ref().unwrap().answers[1].note(), Some("fine"));
}

#[test]
fn one_refusal_with_a_reason_settles_it_and_the_reason_is_output() {
    for (reply, status, response) in [
        (
            Reply::Reject,
            "FAILED",
            json!({"action": "reject", "comment": "too big", "resolvedBy": "bo"}),
        ),
        (
            Reply::RequestChanges,
            "SKIPPED",
            json!({"action": "request_changes", "comment": "too big", "resolvedBy": "bo"}),
        ),
    ] {
        let mut host = Host::start(nodes(approval(
            json!({"approverCount": {"literal": 3}, "onRequestChanges": "other"}),
        )));
        host.answer("ask", "ana", Reply::Approve, None).unwrap();
        for blank in [None, Some(" \n")] {
            assert_eq!(
                host.answer("ask", "bo", reply.clone(), blank),
                Err(AnswerError::NoReason.into())
            );
        }
        host.answer("ask", "bo", reply, Some("too big")).unwrap();
        assert_eq!(
            host.ending(),
            json!({"status": status, "result": {"nodes.ask.output": response}})
        );
    }
    let mut plain = Host::start(nodes(approval(json!({}))));
    assert_eq!(
        plain.answer("ask", "bo", Reply::RequestChanges, Some("x")),
        Err(AnswerError::NoChanges.into())
    );
}

#[test]
fn an_approver_count_that_makes_no_sense_fails_and_never_becomes_one() {
    for count in [
        json!({"literal": 0}),
        json!({"literal": 1.5}),
        json!({"literal": "2"}),
        json!({"from": "gone"}),
    ] {
        Host::start(nodes(approval(json!({"approverCount": count}))))
            .assert_failed("approverCount needs a whole number");
    }
}

#[test]
fn a_decision_follows_its_option_and_an_unknown_value_is_a_failed_step_that_times_out() {
    let choose = |value: &str| {
        let mut host = Host::start(nodes(decision()));
        host.answer("ask", "ana", Reply::Choose(value.into()), None).unwrap();
        (host.ending(), host.statuses("ask"))
    };
    let result = in_both_places(json!({"value": "b", "resolvedBy": "ana"}));
    assert_eq!(choose("b"), (json!({"status": "SKIPPED", "result": result}), vec![Success]));
    assert_eq!(choose("c"), (json!({"status": "TIMED_OUT", "result": {}}), vec![Failed]));
}

#[test]
fn a_form_is_checked_against_its_fields() {
    for (answers, problem) in [
        (json!({}), "\"size\" needs one of: s, m"),
        (json!({"size": ""}), "\"size\""),
        (json!({"size": "xl"}), "\"size\""),
        (json!({"size": "s", "n": "1"}), "\"n\" needs a number"),
        (json!({"size": "s", "ok": 1}), "true or false"),
        (json!({"size": "s", "why": "x".repeat(10_001)}), "\"why\""),
        (json!({"size": "s", "extra": 1}), "no field \"extra\""),
        (json!([]), "an object"),
    ] {
        let refusal = Host::start(nodes(form()))
            .answer("ask", "ana", Reply::Form(answers.into()), None)
            .unwrap_err();
        assert!(refusal.to_string().contains(problem), "{refusal}");
    }
    for answers in [
        json!({"size": "s", "n": null, "why": ""}),
        json!({"size": "m", "n": 0.5, "ok": false, "why": "so"}),
    ] {
        let mut host = Host::start(nodes(form()));
        host.answer("ask", "ana", Reply::Form(answers.clone().into()), None).unwrap();
        assert_eq!(host.result(), in_both_places(json!({"value": answers, "resolvedBy": "ana"})));
    }
}

#[test]
fn a_review_cannot_refuse_and_gives_back_only_its_note() {
    for (note, response) in [
        (None, json!({"resolvedBy": "ana"})),
        (Some("typo"), json!({"value": "typo", "resolvedBy": "ana"})),
    ] {
        let mut host = Host::start(nodes(review()));
        assert_eq!(
            host.answer("ask", "ana", Reply::Reject, Some("no")),
            Err(AnswerError::WrongKind("a review").into())
        );
        assert_eq!(
            host.answer("ask", "ana", Reply::Reviewed, Some(&"x".repeat(2001))),
            Err(AnswerError::LongComment.into())
        );
        host.answer("ask", "ana", Reply::Reviewed, note).unwrap();
        assert_eq!(host.result(), in_both_places(response));
    }
}
