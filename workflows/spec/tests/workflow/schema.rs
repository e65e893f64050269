//! Reading a spec's text, its JSON Schema, and its picture.

use expect_test::{expect, expect_file};
use sandstep_workflow::spec::{Timeout, json_schema};
use sandstep_workflow::{Catalog, Code, Report, Spec, mermaid};
use serde_json::{Value, json};

use crate::host::*;

fn findings(text: impl AsRef<[u8]>) -> String {
    let report = Report::new(text.as_ref(), &Catalog::default());
    report.findings().iter().map(|finding| format!("{finding}\n")).collect()
}

#[test]
fn the_committed_json_schema_is_current() {
    expect_file!["../../../../docs/workflow.schema.json"]
        .assert_eq(&format!("{:#}\n", json_schema()));
}

#[test]
fn each_range_ends_where_it_should() {
    let text = |length: usize| json!("é".repeat(length));
    let options = |count: usize| {
        (0..count).map(|n| json!({"label": "l", "value": n.to_string(), "next": "end"})).collect()
    };
    let fields = |count: usize| {
        (0..count).map(|n| json!({"key": n.to_string(), "label": "l", "type": "text"})).collect()
    };
    let ask = |kind: &str| json!({"type": kind, "title": "t", "timeout": "1h", "onTimeout": "end", "onSubmit": "end", "contentFrom": "a"});
    let fan = json!({"type": "fanOut", "over": {"literal": []}, "subgraph": "end", "join": "end"});
    let shell = work(json!({}));
    let container = work(json!({"type": "containerStep", "transport": "sidecar"}));
    let cases: Vec<(Value, &str, Value, Vec<Value>)> = vec![
        (shell.clone(), "command", text(8000), vec![text(8001), text(0), json!(1)]),
        (shell.clone(), "title", text(80), vec![text(81)]),
        (shell.clone(), "group", text(40), vec![text(41)]),
        (shell.clone(), "cpus", json!(0.1), vec![json!(0.09), json!(1024.1)]),
        (shell.clone(), "memory", json!("1.5G"), vec![json!("lots"), json!(512)]),
        (
            shell.clone(),
            "timeoutMs",
            json!(1000.0),
            vec![json!(999), json!(604_800_001), json!(1000.5)],
        ),
        (
            shell.clone(),
            "onFail",
            json!({"retry": 10}),
            vec![json!({"retry": 11}), json!({"retry": 0}), json!("skip")],
        ),
        (
            shell.clone(),
            "onFailure",
            json!({"status": "FAILED"}),
            vec![json!({"status": "CANCELLED"}), json!("nowhere")],
        ),
        (shell.clone(), "maxVisits", json!(10_000), vec![json!(10_001), json!(0)]),
        (shell.clone(), "resetVisits", json!(["a"]), vec![json!(["b"])]),
        (
            shell.clone(),
            "inputs",
            json!({"x": {"expr": text(2000)}}),
            vec![json!({"x": {"expr": text(2001)}}), json!({"x": {"form": "a"}})],
        ),
        (
            shell,
            "inputs",
            json!({"x": {"from": "a[0]"}}),
            vec![json!({"x": {"from": "a[0"}}), json!({"x": {"from": "a", "literal": 1}})],
        ),
        (
            container,
            "sidecar",
            json!({"port": 65_535}),
            vec![json!({"port": 65_536}), json!({"port": 1, "readyTimeoutMs": 999})],
        ),
        (fan.clone(), "concurrency", json!(20), vec![json!(21), json!(0)]),
        (fan, "exports", json!(vec!["a"; 20]), vec![json!(vec!["a"; 21])]),
        (end(&[]), "status", json!("SKIPPED"), vec![json!("CANCELLED")]),
        (ask("humanReview"), "title", text(200), vec![text(201), json!(null)]),
        (
            ask("humanDecision"),
            "options",
            options(10),
            vec![options(11), options(1), json!(vec![&options(1)[0]; 2])],
        ),
        (
            ask("humanInput"),
            "fields",
            fields(20),
            vec![fields(21), fields(0), json!([{"key": "k", "label": "l", "type": "select"}])],
        ),
    ];
    for (node, field, good, bad) in cases {
        let read = |value: Value| {
            report(json!({"a": with(node.clone(), json!({field: value})), "end": end(&[])}))
        };
        assert!(read(good).spec().is_some(), "{field}");
        for report in bad.into_iter().map(read) {
            let finding = &report.findings()[0];
            assert!(report.spec().is_none() && finding.code == Code::InvalidSpec, "{field}");
            assert!(finding.path.to_string().starts_with(&format!("nodes.a.{field}")), "{finding}");
        }
    }
}

#[test]
fn the_head_of_a_spec_has_ranges_too() {
    let fits =
        |fields| findings(with(document(json!({"end": end(&[])})), fields).to_string()).is_empty();
    let named = |length: usize| json!({"entry": "n".repeat(length), "nodes": {"n".repeat(length): end(&[])}});
    assert!(
        fits(
            json!({"name": "n".repeat(120), "description": "d".repeat(2000), "uses": [], "$schema": "s"})
        ) && fits(named(64))
    );
    for fields in [
        json!({"schemaVersion": 2}),
        json!({"name": "n".repeat(121)}),
        json!({"entry": "start"}),
        named(65),
    ] {
        assert!(!fits(fields));
    }
}

#[test]
fn durations_have_one_number_and_any_spelling_of_a_unit() {
    let millis = |text: &str| Timeout::try_from(text.to_owned()).ok().map(Timeout::millis);
    for (text, expected) in [
        ("250", 250),
        ("1.5s", 1500),
        ("2 Minutes", 120_000),
        ("1H", 3_600_000),
        ("1w", 604_800_000),
        ("1y", 31_557_600_000),
    ] {
        assert_eq!(millis(text), Some(expected), "{text}");
    }
    assert_eq!(["", "0s", "-1s", "PT1H", "1h30m", "1 month", "101y", "1e3"].map(millis), [None; 8]);
}

const FAULTY: &str = r#"{
  "schemaVersion": 1, "name": "é", "entry": "build",
  "nodes": {
    "build": {"type": "shell", "image": "tools", "comand": "make"},
    "check": {"type": "cond", "expr": "1", "onTrue": "bulid", "onFalse": "build"},
    "é": {"type": "set", "values": {}, "values": {}}
  }
}"#;

#[test]
fn an_error_has_its_line_column_and_cause_whatever_the_line_ends() {
    expect![[r#"
        4:14: error INVALID_SPEC: nodes.build: missing field `command`
        5:54: error INVALID_SPEC: nodes.check.onTrue: there is no node "bulid"; did you mean "build"?
        6:50: error INVALID_SPEC: nodes.é.values: this key is given twice, and only one could count
        4:60: warning UNKNOWN_FIELD: nodes.build.comand: no such field, so it is ignored; did you mean "command"?
    "#]]
    .assert_eq(&findings(FAULTY));
    assert_eq!(findings(format!("\u{feff}{}\r\n", FAULTY.replace('\n', "\r\n"))), findings(FAULTY));
}

#[test]
fn text_that_is_no_spec_is_refused_by_name() {
    for (text, message) in [
        (b"{\n \"a\": 1,\n}".to_vec(), "3:1: error INVALID_SPEC: it is not JSON: trailing comma"),
        (b"\xff\xfe{\0".to_vec(), "not UTF-8"),
        (b"[]".to_vec(), "expected an object"),
        (b"[".repeat(100_000), "recursion limit"),
        (vec![b' '; Spec::MAX_BYTES + 1], "limit of 4 MiB"),
    ] {
        assert!(findings(&text).contains(message), "{}", findings(&text));
    }
    let of_size = |count: usize| report((0..count).map(|n| (n.to_string(), end(&[]))).collect());
    assert_eq!(
        (of_size(2000).spec().is_some(), of_size(2000).findings().len()),
        (true, Report::MAX_FINDINGS)
    );
    assert!(of_size(2001).spec().is_none());
}

#[test]
fn the_graph_shows_every_edge_and_a_specs_text_stays_text() {
    let options = json!([{"label": "a|b", "value": "a", "next": "end"}, {"label": "Again", "value": "b", "next": "w"}]);
    let spec = report(json!({
        "w": work(json!({"next": "pick", "group": "<b>", "onFailure": {"status": "FAILED"}})),
        "pick": {"type": "humanDecision", "title": "\"]\nclick `x` %%", "options": options, "timeout": "1h", "onTimeout": "end"},
        "end": end(&[]),
    }));
    expect![[r##"
        flowchart TD
          start(("start"))
          subgraph g0["#60;b#62;"]
            n0["w<br/>shell"]
          end
          n1[/"#34;#93; click #96;x#96; #37;#37;<br/>humanDecision"/]
          n2(["end<br/>SUCCESS"])
          start --> n0
          n0 --> n1
          n0 -.->|"onFailure"| n0onFailure(["FAILED"])
          n1 -->|"a#124;b"| n2
          n1 -->|"Again"| n0
          n1 -.->|"onTimeout"| n2
    "##]]
    .assert_eq(&mermaid(spec.spec().unwrap()));
}
