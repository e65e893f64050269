//! Paths that are missing in every run, and the lists of output fields that find them.

use std::collections::BTreeSet;

use fastrand::Rng;
use sandstep_workflow::{Catalog, Code, Data, Reply, Report};
use serde_json::{Value, json};

use crate::host::*;

/// Each finding about a reference, as `PLACE: MESSAGE`.
fn complaints(report: &Report) -> Vec<String> {
    assert!(report.runnable().is_some(), "{:?}", report.findings());
    let codes = [Code::UnknownNodeRef, Code::UnknownOutputField];
    let found = report.findings().iter().filter(|found| codes.contains(&found.code));
    found.map(|found| format!("{}: {}", found.path, found.message)).collect()
}

/// The complaint about a path that the node `end` reads, after these nodes.
fn complaint(nodes: &Value, path: &str) -> Option<String> {
    let reader = with(end(&[]), json!({"result": {"x": {"from": path}}}));
    let found = complaints(&report(with(nodes.clone(), json!({"end": reader}))));
    assert!(found.len() < 2, "{found:?}");
    found.into_iter().next()
}

/// Each list has paths below `start`, divided by spaces.
#[track_caller]
fn check(nodes: &Value, start: &str, present: &str, missing: &str) {
    for path in present.split_whitespace() {
        assert_eq!(complaint(nodes, &format!("{start}{path}")), None, "{path}");
    }
    for path in missing.split_whitespace() {
        assert!(complaint(nodes, &format!("{start}{path}")).is_some(), "{path}");
    }
}

fn asking(kind: &str, fields: Value) -> Value {
    with(json!({"type": kind, "title": "t", "timeout": "1h", "onTimeout": "end"}), fields)
}

fn approval() -> Value {
    asking(
        "humanApproval",
        json!({"onApprove": "end", "onReject": "end", "onRequestChanges": "end"}),
    )
}

fn fan_out(fields: Value) -> Value {
    with(
        json!({"type": "fanOut", "over": {"literal": [1]}, "subgraph": "in", "join": "end"}),
        fields,
    )
}

#[test]
fn message_names_what_was_probably_meant() {
    let nodes = json!({"a": work(json!({"next": "run-tests"})), "run-tests": work(json!({}))});
    for (path, ending) in [
        (
            "nodes.a.output.changedFiles",
            "no field \"changedFiles\"; did you mean \"filesChanged\"?",
        ),
        ("nodes.a.output.exit_code", "did you mean \"exitCode\"?"),
        ("nodes.a.outputs.passed", "nodes.a has no field \"outputs\"; did you mean \"output\"?"),
        ("nodes.a.passed", "it has output, error"),
        ("nodes.a.visits", "only a node with maxVisits counts its visits"),
        ("nodes.a.output.summary.text", "it has no fields"),
        ("nodes.runtests.output", "did you mean \"run-tests\"?"),
        ("nodes.run.output", "a hyphen is a minus sign, so write nodes[\"run-tests\"]"),
        ("node.a.output.passed", "the output of that node is at nodes.a.output"),
        ("a.output.passed", "the output of that node is at nodes.a.output"),
    ] {
        let found = complaint(&nodes, path).unwrap_or_default();
        assert!(found.ends_with(ending), "{path}: {found}");
    }
}

#[test]
fn path_is_checked_wherever_it_can_stand() {
    let places = |path: &str| {
        let from = json!({"from": path, "default": 1});
        let expr = json!({"expr": format!("1 + -(0 ?? !{path})")});
        let option = |value| json!({"label": "l", "value": value, "next": "review"});
        let nodes = json!({
            "a": work(json!({"next": "shell"})),
            "shell": work(json!({"inputs": {"branch": from}, "next": "set"})),
            "set": {"type": "set", "values": {"x": expr}, "next": "cond"},
            "cond": {"type": "cond", "expr": path, "onTrue": "eval", "onFalse": "fan"},
            "eval": {"type": "eval", "target": from, "candidateRef": expr, "scorers": [{"kind": "pii"}], "next": "approve"},
            "approve": with(approval(), json!({"contextFrom": path, "approverCount": from, "onApprove": "pick"})),
            "pick": asking("humanDecision", json!({"contextFrom": path, "options": [option("x"), option("y")]})),
            "review": asking("humanReview", json!({"contentFrom": path, "onSubmit": "end"})),
            "fan": fan_out(json!({"over": from, "subgraph": "a", "exports": [path]})),
            "end": with(end(&[]), json!({"result": {"x": expr}})),
        });
        let found = complaints(&report(nodes));
        Vec::from_iter(found.iter().filter_map(|line| Some(line.split_once(':')?.0.to_owned())))
    };
    assert_eq!(places("nodes.a.output.passed"), [""; 0]);
    let expected = "shell.inputs.branch.from set.values.x.expr cond.expr eval.target.from \
                    eval.candidateRef.expr approve.contextFrom approve.approverCount.from \
                    pick.contextFrom review.contentFrom fan.over.from fan.exports[0] end.result.x.expr";
    let expected = Vec::from_iter(expected.split(' ').map(|place| format!("nodes.{place}")));
    assert_eq!(places("nodes.a.output.ok"), expected);
    assert_eq!(places("nodes.b.output.passed"), expected);
}

#[test]
fn paths_of_an_assertion_start_at_its_target() {
    let found = |target: Value, expr: &str| {
        let scorers = json!([{"kind": "assert", "expr": expr}]);
        let eval = json!({"type": "eval", "target": target, "scorers": scorers, "next": "end"});
        complaints(&report(json!({"a": work(json!({"next": "e"})), "e": eval, "end": end(&[])})))
    };
    let output = json!({"from": "nodes.a.output"});
    assert_eq!(found(output.clone(), "$.exitCode == 0"), [""; 0]);
    assert!(found(output, "$.code == 0")[0].starts_with("nodes.e.scorers[0].expr"));
    assert_eq!(found(json!({"from": "request.payload"}), "$.nodes.b.output"), [""; 0]);
    assert_eq!(found(json!({"from": "nodes.a.output", "default": {"n": 1}}), "$.n"), [""; 0]);
}

#[test]
fn each_type_of_node_has_its_own_fields() {
    let step =
        |name, config| json!({"type": "step", "step": name, "config": config, "next": "end"});
    let tool = json!({"type": "mcp", "connectionRef": "c", "tool": "t", "next": "end"});
    let signal = json!({"type": "signal", "name": "n", "timeout": "1h", "onReceive": "end", "onTimeout": "end"});
    for (node, present, missing) in [
        (
            work(json!({})),
            "result.any[0] filesChanged.length filesChanged[1] machine",
            "events filesChanged.first",
        ),
        (work(json!({"type": "containerStep"})), "result.any events[0].any", "passed"),
        (
            json!({"type": "agent", "agentRef": "w", "next": "end"}),
            "text object.any usage.inputTokens",
            "result",
        ),
        (tool, "result.any content[0].text", "text"),
        (signal, "any.thing", ""),
        (step("fromACatalog", json!({})), "any.thing", ""),
        (step("updateDomainState", json!({})), "status", "passed"),
        (step("publishOutcome", json!({})), "approverCount", "approvers"),
        (step("pushPatch", json!({})), "pullRequest.url", "pullRequest.link"),
        (step("runEvalNode", json!({})), "decision.blocked perAxis.pii", "decision.passed"),
        (step("runAgentNode", json!({})), "text", "result"),
        (step("mcpCallTool", json!({})), "result", "text"),
        (
            step("runContainerStep", json!({"outputSchema": {"properties": {"n": true}}})),
            "result.n",
            "result.m",
        ),
    ] {
        check(&json!({"a": node}), "nodes.a.output.", present, missing);
    }
    let set = json!({"type": "set", "values": {}, "maxVisits": 2, "next": "end"});
    check(&json!({"a": set}), "nodes.a.", "visits", "output error");
}

#[test]
fn what_a_spec_writes_is_there_and_a_copy_has_its_outputs_fields() {
    let one = json!({"literal": 1});
    let values = json!({"nodes.a.output.note": one, "nodes.a.more.x": one, "nodes.own": one, "context.out.extra": one});
    let nodes = json!({
        "a": work(json!({"storeAs": "context.out", "next": "b"})),
        "b": work(json!({"storeAs": "context.both", "resetVisits": ["a"], "next": "c"})),
        "c": {"type": "agent", "agentRef": "w", "storeAs": "context.both", "next": "d"},
        "d": work(json!({"storeAs": "context.reused", "next": "set"})),
        "set": {"type": "set", "values": with(values, json!({"context.reused": one})), "next": "end"},
    });
    check(
        &nodes,
        "nodes.",
        "a.output.note.x a.more a.visits own.output",
        "a.output.other b.output.note",
    );
    let present = "out.passed out.extra.x both.passed both.text reused.any other.any workspace.any";
    check(&nodes, "context.", present, "out.changedFiles both.events a.output.passed");
}

#[test]
fn node_must_be_able_to_run_earlier_in_the_same_branch() {
    let reading = |path: &str, next: &str| json!({"type": "set", "values": {"x": {"from": path}}, "maxVisits": 2, "next": next});
    let found = |before: &str, inside: &str, after: &str| {
        let nodes = json!({
            "first": work(json!({"next": "before"})),
            "before": reading(before, "fan"),
            "fan": fan_out(json!({"join": "after"})),
            "in": work(json!({"next": "inside"})),
            "inside": reading(inside, "end"),
            "after": reading(after, "again"),
            "again": work(json!({"onFailure": "after"})),
            "end": end(&[]),
        });
        complaints(&report(nodes))
    };
    assert_eq!(found("nodes.before.visits", "nodes.in.output", "nodes.again.error"), [""; 0]);
    let wrong = found("nodes.again.output", "nodes.first.output", "nodes.in.output");
    assert_eq!(wrong.iter().filter(|line| line.contains("never runs before this")).count(), 3);
}

#[test]
fn results_of_a_fan_out_have_what_its_branches_give() {
    let nodes = |pluck: &str| {
        json!({
            "a": fan_out(json!({"pluck": pluck, "exports": ["nodes.in.output"]})),
            "in": work(json!({"next": "out", "onFailure": {"status": "FAILED", "message": "m"}})),
            "out": end(&["subtask"]),
        })
    };
    let present =
        "status error result.subtask.any result.message exports['nodes.in.output'].passed";
    let missing = "output result.other exports.nodes";
    check(&nodes("status"), "nodes.a.output.results[0].", present, missing);
    let plucked = |path| complaint(&nodes(path), "nodes.a.output.plucked[0].any");
    assert!(present.split(' ').all(|path| plucked(path).is_none()));
    assert!(missing.split(' ').all(|path| plucked(path).is_some()));
}

fn with_schema(schema: Value) -> Value {
    json!({"a": work(json!({"type": "containerStep", "outputSchema": schema}))})
}

#[test]
fn field_that_an_output_schema_lacks_is_reported_and_one_that_it_may_have_is_not() {
    let has = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}});
    for (schema, present, missing) in [
        (has("a"), "a", "b a.b a.length"),
        (with(has("a"), json!({"required": ["b"]})), "b.c", "c"),
        (with(has("a"), json!({"additionalProperties": true})), "b.c", "a.b"),
        (with(has("a"), json!({"additionalProperties": has("c")})), "b.c", "b.d"),
        (with(has("a"), json!({"patternProperties": {"^x": true}})), "xy", ""),
        (with(has("a"), json!({"if": true, "then": has("b")})), "b", ""),
        (json!({"type": "object", "properties": {}}), "any.thing", ""),
        (json!({"type": "object", "additionalProperties": false}), "", "a"),
        (json!(true), "any.thing 0 length", ""),
        (json!({"type": "array", "items": has("a")}), "length 0.a", "a 0.b"),
        (json!({"type": ["array", "null"], "prefixItems": [has("a")]}), "0.a 1.b", "0.b"),
        (json!({"anyOf": [has("a"), has("b"), {"type": "null"}]}), "a b", "c"),
        (json!({"oneOf": [has("a"), {}]}), "b", ""),
        (json!({"allOf": [has("a"), {"$ref": "#/$defs/b"}], "$defs": {"b": has("b")}}), "a b", "c"),
        (json!({"properties": {"next": {"$ref": "#"}}}), "next.next.next", "next.next.last"),
        (json!({"$ref": "#b", "$defs": {"b": with(has("b"), json!({"$anchor": "b"}))}}), "b", ""),
        (json!({"anyOf": [has("a"), {"$ref": "#"}]}), "a", ""),
    ] {
        check(&with_schema(schema), "nodes.a.output.result.", present, missing);
    }
    let found = complaint(&with_schema(has("version")), "nodes.a.output.result.verison").unwrap();
    assert!(found.contains("output schema") && found.ends_with("mean \"version\"?"), "{found}");
}

/// The path of every value inside this one.
fn paths_in(value: &Value, path: String, paths: &mut Vec<String>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        paths_in(field, format!("{path}['{key}']"), paths);
    }
    for (position, item) in value.as_array().into_iter().flatten().enumerate() {
        paths_in(item, format!("{path}[{position}]"), paths);
    }
    paths.push(path);
}

#[test]
fn every_field_that_the_state_machine_writes_is_known() {
    let option = |value| json!({"label": "l", "value": value, "next": "form"});
    let field = json!({"key": "k", "label": "l", "type": "text"});
    let fan = json!({"over": {"literal": [1, 2]}, "onBranchFail": "continue", "pluck": "status", "exports": ["subtask"], "join": "yes"});
    let nodes = json!({
        "fan": fan_out(fan),
        "in": work(json!({"next": "out"})),
        "out": end(&["subtaskIndex"]),
        "yes": with(approval(), json!({"onApprove": "no", "maxVisits": 1})),
        "no": with(approval(), json!({"onReject": "changes"})),
        "changes": with(approval(), json!({"onRequestChanges": "pick"})),
        "pick": asking("humanDecision", json!({"options": [option("x"), option("y")]})),
        "form": asking("humanInput", json!({"fields": [field], "onSubmit": "read"})),
        "read": asking("humanReview", json!({"contentFrom": "request", "onSubmit": "fails"})),
        "fails": work(json!({"onFail": "warn"})),
    });
    let mut host = Host::start(with(nodes.clone(), json!({"end": end(&["nodes"])})));
    host.finish("fan[0]/in", output(json!({"passed": true})));
    host.finish("fan[1]/in", thrown());
    for (name, reply, comment) in [
        ("yes", Reply::Approve, Some("fine")),
        ("no", Reply::Reject, Some("why")),
        ("changes", Reply::RequestChanges, Some("what")),
        ("pick", Reply::Choose("x".into()), None),
        ("form", Reply::Form(Data::from(json!({"k": "v"}))), None),
        ("read", Reply::Reviewed, Some("note")),
    ] {
        host.answer(name, "ana", reply, comment).unwrap();
    }
    host.finish("fails", thrown());
    let mut paths = Vec::new();
    paths_in(&host.result()["nodes"], "nodes".into(), &mut paths);
    assert!(paths.len() > 40, "{paths:?}");
    check(&nodes, "", &paths.join(" "), "nodes.form.output.value.other nodes.yes.output.approved");
}

/// Compares the fields that validation lists at `path`, and below it, with those of an API schema.
fn compare_with_api(
    api: &Value,
    schema: &Value,
    nodes: &Value,
    path: &str,
    differences: &mut BTreeSet<String>,
) {
    if let Some(pointer) = schema["$ref"].as_str() {
        let target = api.pointer(&pointer[1..]).expect("a schema");
        return compare_with_api(api, target, nodes, path, differences);
    }
    for form in schema["oneOf"].as_array().into_iter().flatten() {
        compare_with_api(api, form, nodes, path, differences);
    }
    if let Some(items) = schema.get("items") {
        assert_eq!(complaint(nodes, &format!("{path}[0]")), None);
        compare_with_api(api, items, nodes, &format!("{path}[0]"), differences);
    }
    let Some(fields) = schema["properties"].as_object() else { return };
    let message = complaint(nodes, &format!("{path}.zzz")).expect("a complaint");
    let (_, listed) = message.split_once("it has ").expect("a list of fields");
    let listed = BTreeSet::from_iter(listed.split(", "));
    let real = BTreeSet::from_iter(fields.keys().map(String::as_str));
    differences.extend(listed.symmetric_difference(&real).map(ToString::to_string));
    for name in listed.intersection(&real) {
        compare_with_api(api, &fields[*name], nodes, &format!("{path}.{name}"), differences);
    }
}

#[test]
fn fields_of_the_runners_answers_are_those_of_its_api() {
    let api: Value = serde_json::from_str(include_str!("../../../../docs/openapi.json")).unwrap();
    let mut differences = BTreeSet::new();
    for (kind, name) in [("shell", "ShellOutput"), ("containerStep", "ContainerOutput")] {
        let nodes = json!({"a": work(json!({"type": kind}))});
        let schema = &api["components"]["schemas"][name];
        compare_with_api(&api, schema, &nodes, "nodes.a.output", &mut differences);
    }
    // A Temporal worker adds `machine`, and only a session's answer has the other two.
    assert_eq!(Vec::from_iter(differences), ["machine", "notUpdated", "sessionEnd"]);
}

/// A schema that lists every field of `value`, in one of the ways in which people write one.
fn schema_of(value: &Value, rng: &mut Rng) -> Value {
    let schema = match value {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| (key, schema_of(field, rng)));
            json!({"type": "object", "properties": Value::from_iter(fields)})
        }
        Value::Array(items) => json!({"type": "array", "items": schema_of(&items[0], rng)}),
        _ => json!({"type": "number"}),
    };
    match rng.u8(..6) {
        0 => json!({"anyOf": [{"type": "null"}, schema]}),
        1 => json!({"allOf": [schema]}),
        2 => json!({"oneOf": [schema, {"type": "object", "properties": {"other": true}}]}),
        _ => schema,
    }
}

fn any_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..depth.max(1)) {
        0 => json!(1),
        1 => json!([any_value(rng, depth - 1)]),
        _ => ["a", "length", "0"].into_iter().map(|key| (key, any_value(rng, depth - 1))).collect(),
    }
}

#[test]
fn path_is_reported_if_and_only_if_a_value_with_all_of_its_schemas_fields_lacks_it() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let value = any_value(rng, 4);
        let mut paths = Vec::new();
        paths_in(&value, "nodes.a.output.result".into(), &mut paths);
        let absent = Vec::from_iter(paths.iter().map(|path| format!("{path}.zzz")));
        let nodes = with_schema(schema_of(&value, rng));
        let count = |paths: &[String]| {
            let reader = end(&Vec::from_iter(paths.iter().map(String::as_str)));
            complaints(&report(with(nodes.clone(), json!({"end": reader})))).len()
        };
        assert_eq!((count(&paths), count(&absent)), (0, absent.len()), "seed {seed}");
    }
}

#[test]
fn specs_in_the_manual_have_no_finding() {
    let blocks = include_str!("../../../../docs/workflows.md").split("```json").skip(1);
    let blocks = blocks.filter_map(|rest| Some(rest.split_once("```")?.0));
    let specs = Vec::from_iter(blocks.filter(|block| block.contains("schemaVersion")));
    assert!(specs.len() >= 2);
    for spec in specs {
        assert_eq!(Report::new(spec.as_bytes(), &Catalog::default()).findings(), [], "{spec}");
    }
}
