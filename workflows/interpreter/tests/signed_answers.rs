//! A signed answer counts for one decision on one question of one run.

use sandstep_testkit::Approver;
use sandstep_workflow::{
    Answer, AnswerError, Catalog, Data, Event, Machine, Refusal, Reply, Report, Start, Status,
};
use serde_json::json;

/// A run that asks the same question twice, as steps 1 and 2.
fn run(name: &str, list: &str) -> Machine {
    let ask = |next| {
        json!({
            "type": "humanApproval", "title": "Go?", "timeout": "1h",
            "onApprove": next, "onReject": "end", "onTimeout": "end",
        })
    };
    let end = json!({"type": "terminate", "status": "SUCCESS"});
    let nodes = json!({"first": ask("second"), "second": ask("end"), "end": end});
    let spec = json!({"schemaVersion": 1, "name": "test", "entry": "first", "nodes": nodes});
    let report = Report::new(spec.to_string().as_bytes(), &Catalog::default());
    let signed_answers = serde_json::from_value(json!({"approvers": list, "run": name}));
    let signed_answers = signed_answers.expect("a valid list");
    let start = Start { signed_answers, ..Start::new("same id", Data::empty()) };
    Machine::start(report.runnable().expect("a valid spec").clone(), start, 0).expect("a run").0
}

fn signed_approval(run: &Machine, by: &Approver) -> Answer {
    let question = run.waits().find_map(|step| step.question.as_ref()).expect("a question");
    let answer = Answer::new("somebody else", Reply::Approve, Some("fine".into()));
    let claim = question.claim(&answer).expect("a challenge");
    Answer { signature: Some(by.sign(claim.namespace, &claim.text)), ..answer }
}

#[track_caller]
fn assert_refused(run: &mut Machine, step: u64, answer: Answer, now: i64) {
    let refusal = run.apply(Event::Answer(step, answer), now).expect_err("a refusal");
    assert!(matches!(refusal, Refusal::Answer(AnswerError::Signature(_))), "{refusal}");
}

#[test]
fn signed_answer_cannot_be_replayed_to_another_decision_question_or_run() {
    let ana = Approver::new("ana");
    let mut own = run("one", &ana.line());
    let answer = signed_approval(&own, &ana);
    assert_refused(&mut run("two", &ana.line()), 1, answer.clone(), 0);
    assert_refused(&mut own, 1, Answer { reply: Reply::Reject, ..answer.clone() }, 0);
    assert_refused(&mut own, 1, Answer { comment: None, ..answer.clone() }, 0);
    let unsigned = Event::Answer(1, Answer { signature: None, ..answer.clone() });
    assert_eq!(own.apply(unsigned, 0), Err(AnswerError::Unsigned.into()));

    let commands = own.apply(Event::Answer(1, answer.clone()), 0).unwrap();
    assert!(format!("{commands:?}").contains(r#"by: "ana""#));
    assert_refused(&mut own, 2, answer, 0);
    own.apply(Event::Answer(2, signed_approval(&own, &ana)), 0).unwrap();
    assert_eq!(own.status(), Status::Success);
}

#[test]
fn key_must_be_valid_at_the_time_of_the_answer_also_in_a_restored_run() {
    let ana = Approver::new("ana");
    let begun = run("one", &format!("ana valid-before=\"197001010001Z\" {}", ana.public_key()));
    let state = serde_json::from_value(json!(begun.state())).unwrap();
    let mut restored = Machine::restore(begun.spec().clone(), state);
    let answer = signed_approval(&restored, &ana);
    assert_refused(&mut restored, 1, answer.clone(), 61_000);
    restored.apply(Event::Answer(1, answer), 60_000).unwrap();
}
