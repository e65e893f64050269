//! A flow that an earlier build parked still opens, and goes on by the rules that it began with.
//!
//! The build of commit `ea820eb` wrote `samples/flow-bundle-1/runs.sqlite`, so that file is never
//! regenerated. Its run has passed `exists(list.length)` and `'caf\u00e9' == 'cafu00e9'`, which are
//! both false in a new run, and waits in a handler whose own failure is handled by nothing.

use std::fs;

use sandstep_interpreter::{Run, Store};
use sandstep_workflow::Event;
use serde_json::json;
use tempfile::TempDir;

#[test]
fn parked_flow_of_bundle_version_1_replays_to_the_same_wait_and_ends_as_it_would_have() {
    let directory = TempDir::new().unwrap();
    let sample = include_bytes!("samples/flow-bundle-1/runs.sqlite");
    fs::write(directory.path().join("runs.sqlite"), sample).unwrap();
    let store = Store::open(directory.path()).unwrap();
    let id = store.find("9816f42b").unwrap();

    let mut run = Run::load(store, id).unwrap();
    assert_eq!(run.machine().waits().next().unwrap().visit.name(), "handler");
    run.advance(vec![Event::Signal("go".into(), json!({}).into())]).unwrap();
    let failure = json!(run.machine().ending().unwrap().failure);
    assert_eq!(json!([failure["step"], failure["code"]]), json!(["handler", "HANDLER_FAILED"]));
}
