//! Plain values in place of bindings, and bindings in `env`.

use sandstep_workflow::Code;
use serde_json::{Value, json};

use crate::host::*;

fn ending_with(value: &Value) -> Value {
    json!({"end": {"type": "terminate", "status": "SUCCESS", "result": {"x": value}}})
}

fn with_env(payload: Value, env: Value) -> Host {
    Host::on(payload, json!({"a": work(json!({"env": env})), "end": end(&[])}))
}

#[test]
fn a_plain_value_stands_for_itself() {
    let values = json!([
        null, true, -1, 2.5, "", "nodes.json", "request.payload is empty", [], [1, ["a"]], {},
        {"name": "x", "form": "long"}, {"mail": {"from": "a@example.com", "to": "b@example.com"}},
    ]);
    for value in values.as_array().unwrap() {
        assert_eq!(report(ending_with(value)).findings(), [], "{value}");
        assert_eq!(Host::start(ending_with(value)).result(), json!({"x": value}));
    }
}

#[test]
fn a_plain_value_works_in_every_field_that_takes_a_binding() {
    let mut host = Host::start(json!({
        "set": {"type": "set", "values": {"context.n": 3}, "next": "each"},
        "each": {"type": "fanOut", "over": ["only"], "subgraph": "a", "join": "score"},
        "a": work(json!({"type": "containerStep", "inputs": {"flag": true}, "next": null})),
        "score": {"type": "eval", "target": "text", "candidateRef": "main", "scorers": [{"kind": "pii"}], "next": "ask"},
        "ask": {
            "type": "humanApproval", "title": "t", "timeout": "1h", "approverCount": 2,
            "contextFrom": "context.n", "onApprove": "end", "onReject": "end", "onTimeout": "end",
        },
        "end": end(&[]),
    }));
    assert_eq!(json!(host.finish("each[0]/a", output(json!({}))).inputs), json!({"flag": true}));
    let scored = host.finish("score", output(json!({})));
    assert_eq!(json!(scored.inputs), json!({"target": "text", "candidateRef": "main"}));
    let question = json!(host.wait("ask").question);
    assert_eq!(question["ask"]["approvers"], 2);
    assert_eq!(question["content"], 3);
}

#[test]
fn a_plain_value_that_looks_like_a_slip_is_refused_unless_it_is_a_literal() {
    for (value, cause) in [
        (json!({"form": "context.a"}), r#"lacks the key "from""#),
        (json!({"default": 1, "From ": "context.a"}), r#"lacks the key "from""#),
        (json!({"default": 1}), r#"lacks the key "from""#),
        (json!({"expression": "1 + 1"}), r#"lacks the key "expr""#),
        (json!({"litteral": 1}), r#"lacks the key "literal""#),
        (json!("nodes.a.output.result"), "looks like a path"),
        (json!("request.payload"), "looks like a path"),
        (json!("context.draft"), "looks like a path"),
        (json!([{"from": "context.a", "default": 1}]), "would not be resolved"),
        (json!({"user": {"age": {"expr": "1"}}}), "would not be resolved"),
    ] {
        let refused = report(ending_with(&value));
        let finding = refused.findings()[0].to_string();
        assert!(refused.runnable().is_none(), "{value}");
        assert!(finding.contains("nodes.end.result.x: ") && finding.contains(cause), "{finding}");
        let literal = ending_with(&json!({"literal": value}));
        assert_eq!(Host::start(literal).result(), json!({"x": value}));
    }
}

#[test]
fn any_value_is_refused_or_stands_for_itself_or_has_a_bindings_key() {
    fn random(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let words = ["from", "form", "expr", "literal", "default", "a", "nodes.a.output", ""];
        let word = |rng: &mut fastrand::Rng| words[rng.usize(..words.len())];
        match rng.u8(..if depth == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => rng.i8(..).into(),
            2 => word(rng).into(),
            3 => (0..rng.usize(..3)).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..rng.usize(..3)).map(|_| (word(rng), random(rng, depth - 1))).collect(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut plain_count = 0;
    for _ in 0..300 {
        let value = random(&mut rng, 3);
        let is_binding = ["from", "expr", "literal"].iter().any(|key| value.get(key).is_some());
        if report(ending_with(&value)).runnable().is_some() && !is_binding {
            assert_eq!(Host::start(ending_with(&value)).result(), json!({"x": value}));
            plain_count += 1;
        }
    }
    assert!(plain_count > 100, "{plain_count}");
}

#[test]
fn env_passes_a_string_as_it_is_and_other_values_as_json() {
    let payload = json!({"text": "$(id) 'a'\n", "map": {"PATH": "/x"}});
    let host = with_env(
        payload,
        json!({
            "TEXT": {"from": "request.payload.text"},
            "MAP": {"from": "request.payload.map"},
            "TAG": {"expr": "'v' + 2"},
            "COUNT": 3,
            "ON": true,
            "UNSET": {"from": "request.payload.absent", "default": null},
            "from": "request.payload.map",
        }),
    );
    assert_eq!(
        json!(host.tasks[0].env),
        json!({"TEXT": "$(id) 'a'\n", "MAP": r#"{"PATH":"/x"}"#, "TAG": "v2", "COUNT": "3", "ON": "true"})
    );
    // A string is never a path, and `env` as a whole is never a binding.
    let written = host.machine.spec().written("a").unwrap();
    assert_eq!(written["env"], json!({"from": "request.payload.map"}));
}

#[test]
fn a_value_that_no_variable_can_hold_fails_the_run_before_the_command() {
    let bound = |names: &[&str]| -> Value {
        names.iter().map(|name| (*name, json!({"from": "request.payload.v"}))).collect()
    };
    let longest = "x".repeat((128 << 10) - 3);
    assert_eq!(with_env(json!({"v": longest}), bound(&["A", "B", "C", "D"])).working(), ["a"]);
    for (payload, names, cause) in [
        (json!({}), &["A"][..], "env.A: its value is missing"),
        (json!({"v": "a\0b"}), &["A"], "env.A: its value has a NUL"),
        (json!({"v": longest}), &["AB"], "env.AB: it is over the limit of 128 KiB"),
        (json!({"v": longest}), &["A", "B", "C", "D", "E"], "env.E: with it, the variables"),
    ] {
        with_env(payload, bound(names)).assert_failed(cause);
    }
}

#[test]
fn a_retry_gets_the_same_variables() {
    let fields = json!({"type": "containerStep", "env": {"N": 1}, "onFail": {"retry": 1}});
    let mut host = Host::start(json!({"a": work(fields), "end": end(&[])}));
    host.finish("a", thrown());
    assert_eq!(json!(host.tasks[0].env), json!({"N": "1"}));
}

#[test]
fn bindings_in_env_are_checked_like_any_other() {
    for (binding, code, path) in [
        (json!({"expr": "1 +"}), Code::ExprSyntax, "nodes.a.env.V.expr"),
        (json!({"from": "nodes.b.output"}), Code::UnknownNodeRef, "nodes.a.env.V.from"),
        (json!({"from": "a["}), Code::InvalidSpec, "nodes.a.env.V.from"),
        (json!({"from": "context.a", "defualt": 1}), Code::UnknownField, "nodes.a.env.V.defualt"),
    ] {
        let report = report(json!({"a": work(json!({"env": {"V": binding}})), "end": end(&[])}));
        let found = &report.findings()[0];
        assert_eq!((found.code, found.path.to_string().as_str()), (code, path));
    }
}

fn places_of_invalid_fields(nodes: Value) -> Vec<String> {
    let report = report(nodes);
    assert!(report.runnable().is_some(), "{:?}", report.findings());
    let invalid = report.findings().iter().filter(|found| found.code == Code::InvalidField);
    invalid.map(|found| found.path.to_string()).collect()
}

#[test]
fn a_plain_value_that_its_field_cannot_use_gets_a_warning() {
    let places = |over: Value, count: Value| {
        places_of_invalid_fields(json!({
            "each": {"type": "fanOut", "over": over, "subgraph": "one", "join": "ask"},
            "one": end(&[]),
            "ask": {
                "type": "humanApproval", "title": "t", "timeout": "1h", "approverCount": count,
                "onApprove": "end", "onReject": "end", "onTimeout": "end",
            },
            "end": end(&[]),
        }))
    };
    assert_eq!(places(json!([]), json!(100)), [""; 0]);
    assert_eq!(places(json!("subtask.files"), json!(1)), ["nodes.each.over"]);
    for count in [json!("2"), json!(0), json!(101), json!(1.5)] {
        assert_eq!(places(json!([1]), count), ["nodes.ask.approverCount"]);
    }
}

#[test]
fn a_string_in_env_that_looks_like_a_path_gets_a_warning() {
    let path = "request.payload.version";
    let places = |env: Value| {
        places_of_invalid_fields(json!({"a": work(json!({"env": env})), "end": end(&[])}))
    };
    assert_eq!(places(json!({"V": path})), ["nodes.a.env.V"]);
    assert_eq!(places(json!({"from": path})), ["nodes.a.env.from"]);
    let meant = json!({"A": {"from": path}, "B": {"literal": path}, "C": "nodes.json"});
    assert_eq!(places(meant), [""; 0]);
}
