//! The fields that deliver a shell node's changes, and questions that show its patch.

use sandstep_workflow::spec::Action;
use sandstep_workflow::{Catalog, Code, Place, Reply, Report, StepEntry};
use serde_json::{Value, json};

use crate::host::*;

fn approval(fields: Value) -> Value {
    let node = json!({
        "type": "humanApproval", "title": "?", "timeout": "1h", "patchFrom": "edit",
        "onApprove": "end", "onReject": "edit", "onTimeout": "end",
    });
    with(node, fields)
}

fn codes_and_places(report: &Report) -> Vec<(Code, String)> {
    report.findings().iter().map(|found| (found.code, found.path.to_string())).collect()
}

#[test]
fn wrong_delivery_field_is_a_warning_and_its_node_cannot_run() {
    let text = |length: usize| json!("x".repeat(length));
    let globs = |count: usize| json!(vec!["src/**"; count]);
    let cases = [
        ("message", text(16 << 10), vec![json!("é".repeat(8193)), json!(" "), json!(5)]),
        ("artifacts", globs(64), vec![globs(65), json!(["/etc"]), json!("out")]),
        ("paths", json!([text(256)]), vec![json!([text(257)]), json!([]), json!(["../a"])]),
        ("trackedOnly", json!(true), vec![json!("yes")]),
        ("passExitCodes", json!([0, 123]), vec![json!([124]), json!([-1]), json!([])]),
        (
            "pullRequest",
            json!({"title": text(240), "body": "b", "base": "main", "draft": true, "labels": ["l"]}),
            vec![
                json!({"title": text(241)}),
                json!({"title": "a\nb"}),
                json!({"title": "t", "body": text(60_001)}),
                json!({"title": "t", "labels": [text(51)]}),
                json!({}),
            ],
        ),
    ];
    for (field, good, bad) in cases {
        let read = |value| report(json!({"a": work(json!({field: value})), "end": end(&[])}));
        let can_run = |report: &Report| {
            let spec = report.runnable().expect("a spec with no error");
            let written = spec.written("a").expect("the node");
            Action::read(spec.nodes()["a"].node_type, written, &Place::default()).is_ok()
        };
        let control = read(good);
        assert_eq!(codes_and_places(&control), [], "{field}");
        assert!(can_run(&control), "{field}");
        for report in bad.into_iter().map(read) {
            let found = codes_and_places(&report);
            assert_eq!((found.len(), found[0].0), (1, Code::InvalidField), "{field}");
            assert!(found[0].1.starts_with(&format!("nodes.a.{field}")), "{found:?}");
            assert!(!can_run(&report), "{field}");
        }
    }
}

#[test]
fn patch_from_must_name_a_shell_node() {
    let read = |value: Value| {
        let ask = approval(json!({"patchFrom": value}));
        report(json!({"edit": work(json!({"next": "ask"})), "ask": ask, "end": end(&[])}))
    };
    assert_eq!(codes_and_places(&read(json!("edit"))), []);
    for wrong in [json!("edti"), json!("end"), json!(5)].map(read) {
        assert!(wrong.runnable().is_some());
        assert_eq!(codes_and_places(&wrong), [(Code::InvalidField, "nodes.ask.patchFrom".into())]);
    }
}

#[test]
fn settings_of_push_patch_are_checked_unless_the_catalog_has_its_own_step() {
    let nodes = json!({"end": end(&[])});
    let read = |inputs: Value, catalog: &Catalog| {
        let push = json!({"type": "step", "step": "pushPatch", "inputs": inputs, "next": "end"});
        let spec = document(with(json!({"push": push}), nodes.clone()));
        codes_and_places(&Report::new(spec.to_string().as_bytes(), catalog))
    };
    let bound = json!({"from": "request.payload"});
    let mut catalog = Catalog::default();
    assert_eq!(read(json!({"jobId": bound, "patchSha256": bound, "message": bound}), &catalog), []);

    let wrong = json!({"jobId": bound, "approver": bound, "pullRequest": {"literal": {}}});
    let expected = [
        (Code::MissingConfig, "nodes.push.config".to_owned()),
        (Code::IgnoredField, "nodes.push.inputs.approver".to_owned()),
        (Code::InvalidConfig, "nodes.push.inputs.pullRequest".to_owned()),
    ];
    assert_eq!(read(wrong.clone(), &catalog), expected);
    catalog.steps.insert("pushPatch".into(), StepEntry::default());
    assert_eq!(read(wrong, &catalog), []);
}

#[test]
fn question_shows_the_latest_patch_whatever_the_spec_writes_to_its_context() {
    let preview = |job: &str| json!({"jobId": job, "sha256": "ab", "bytes": 1, "files": []});
    let forged = json!({"nodes.edit.output.patchPreview": {"literal": preview("forged")}});
    let mut host = Host::start(json!({
        "edit": work(json!({"next": "forge", "storeAs": "context.edit"})),
        "forge": {"type": "set", "values": forged, "next": "ask"},
        "ask": approval(json!({"contextFrom": "context.edit"})),
        "end": end(&[]),
    }));
    host.finish("edit", output(json!({"passed": true, "patchPreview": preview("real")})));
    let question = json!(host.wait("ask").question);
    assert_eq!(question["patch"], preview("real"));
    assert_eq!(question["content"], json!({"passed": true}));

    host.answer("ask", "ana", Reply::Reject, Some("again")).unwrap();
    host.finish("edit", output(json!({"passed": true})));
    let question = json!(host.wait("ask").question);
    assert_eq!((&question["patchFrom"], question.get("patch")), (&json!("edit"), None));
}
