//! A run that an earlier build parked still opens, and goes on.
//!
//! The build of commit `e771d3e` wrote `samples/format-1/runs.sqlite`, so that file is never
//! regenerated. Its run has done one step, and waits for the second of two approvals. The approval
//! has `"patchFrom": 5`, a field which that build ignored.
//!
//! The build of commit `ea820eb` wrote `misspelt-guard.sqlite` beside it. Its run waits for a signal
//! at a node that has `"MaxVisits": 1`.

use std::fs;

use sandstep_interpreter::{Run, Store};
use sandstep_workflow::{Answer, Event, Reply};
use serde_json::json;
use tempfile::TempDir;

#[test]
fn parked_run_of_format_1_is_listed_and_takes_its_last_answer() {
    let directory = TempDir::new().unwrap();
    let sample = include_bytes!("samples/format-1/runs.sqlite");
    fs::write(directory.path().join("runs.sqlite"), sample).unwrap();
    let store = Store::open(directory.path()).unwrap();

    let open = store.inbox(None).unwrap();
    let question = json!({
        "title": "Go on?",
        "content": {"status": "ready"},
        "ask": {"kind": "approval", "approvers": 2, "mayRequestChanges": false},
        "answers": [{"by": "ana", "reply": "approve"}],
    });
    assert_eq!(json!(open[0].step.question), question);

    let trace = store.trace(&open[0].run).unwrap();
    assert_eq!(json!(trace.request), json!({"payload": {}, "branch": "auto/98d812125d514477"}));
    assert_eq!(json!(trace.inputs), json!({"1": {"values": {}}}));

    let mut run = Run::load(store, open[0].run.clone()).unwrap();
    assert_eq!(json!(run.machine().waits().next().unwrap().question), question);
    let answer = Answer::new("bo", Reply::Approve, None);
    run.advance(vec![Event::Answer(open[0].step.visit.number, answer)]).unwrap();
    assert_eq!(json!(run.machine().ending()), json!({"status": "SUCCESS", "result": {"by": "bo"}}));
}

#[test]
fn parked_run_with_a_misspelt_guard_goes_on_and_still_ignores_it() {
    let directory = TempDir::new().unwrap();
    let sample = include_bytes!("samples/format-1/misspelt-guard.sqlite");
    fs::write(directory.path().join("runs.sqlite"), sample).unwrap();
    let store = Store::open(directory.path()).unwrap();

    let id = store.find("a928").unwrap();
    let mut run = Run::load(store, id).unwrap();
    let signal = |payload: &str| Event::Signal("go".into(), payload.into());
    run.advance(vec![signal("again"), signal("done")]).unwrap();
    let ending = json!({"status": "SUCCESS", "result": {"last": "done"}});
    assert_eq!(json!(run.machine().ending()), ending);
}
