//! A stored flow runs by the rules of the release that stored it.

use super::*;

/// A run of this flow from a bundle with that version.
fn start_as(version: u32, text: &str) -> Host {
    let read = report_with(text, SERVICES, &[]);
    let mut bundle: Value = serde_json::from_slice(read.bundle().expect("a bundle")).expect("JSON");
    bundle["flowBundle"] = version.into();
    let stored = Report::new(bundle.to_string().as_bytes(), &Catalog::default());
    Host::of(stored.runnable().expect("a spec").clone(), Start::new("r1", Data::empty()))
}

#[test]
fn a_bundle_of_version_1_keeps_its_conditions() {
    for condition in [r"'\u00e9\d' == 'u00e9d'", "exists(list.length) and list.length == 1"] {
        let item = format!("name: a, op: work, condition: {}, then: done", json!(condition));
        let text = flow(&[&item], "params: {list: [0]}");
        assert_eq!([1, 2].map(|version| start_as(version, &text).working().len()), [1, 0]);
    }
}

#[test]
fn a_bundle_of_version_1_ends_with_its_handlers_failure_and_archives_what_it_did() {
    let text = flow(
        &["name: a, op: work, on_failure: undo, then: done", "name: undo, op: work, then: done"],
        "on_complete: {resource: r, path: p, retention_policy: p}",
    );
    let mut host = start_as(1, &text);
    host.throw("a", "ONE");
    host.throw("undo", "TWO");
    let run = host.give(":on_complete", json!(null))["run"].take();
    assert_eq!(run.get("failures"), None);
    let failure = json!({"step": "undo", "code": "HANDLER_FAILED", "cause_code": "TWO", "message": "no luck"});
    assert_eq!(host.ending()["failure"], failure);
}
