//! Near misses of the fields that guard something.

use sandstep_workflow::spec::json_schema;
use sandstep_workflow::{Catalog, Code, Report, StepEntry};
use serde_json::{Map, Value, json};

use crate::host::*;

fn read(node: Value) -> Report {
    report(json!({"edit": work(json!({"next": "a"})), "a": node, "end": end(&[])}))
}

fn misspelt(report: &Report) -> Vec<String> {
    let found = report.findings().iter().filter(|found| found.code == Code::MisspeltGuard);
    found.map(|found| found.path.to_string()).collect()
}

fn step(name: &str, fields: Value) -> Value {
    with(json!({"type": "step", "step": name, "next": "end"}), fields)
}

/// The name in other letter case, in snake case, with stray characters, and with each kind of typo.
fn near_misses(name: &str) -> Vec<String> {
    let (first, rest) = name.split_at(1);
    let (second, tail) = rest.split_at(1);
    let snake_case = name.replace(char::is_uppercase, "_?");
    let capitals = name.chars().filter(char::is_ascii_uppercase);
    let snake_case = capitals.fold(snake_case, |text, c| text.replacen('?', &c.to_string(), 1));
    let mut all = vec![
        format!("{}{rest}", first.to_uppercase()),
        name.to_lowercase(),
        snake_case.to_lowercase(),
        snake_case.to_uppercase(),
        snake_case.replace('_', "-"),
        format!(" {name}"),
        format!("{name}\u{a0}\r"),
        format!("\u{feff}{name}:"),
        format!("{first}{tail}"),
        format!("{second}{first}{tail}"),
        format!("{first}ё{tail}"),
        format!("{name}s"),
    ];
    all.retain(|other| other != name);
    all
}

/// Each guard, as a node that has it and a JSON Pointer to it.
fn guarded_nodes() -> Vec<(Value, &'static str)> {
    let sha = "0".repeat(40);
    let service =
        json!({"name": "db", "image": "db", "port": 1, "memory": "1g", "readyTimeoutMs": 1000});
    let shell = work(json!({
        "push": false, "network": "none", "paths": ["a"], "trackedOnly": true, "expectedSha": sha,
        "passExitCodes": [1], "timeoutMs": 1000, "memory": "1g", "cpus": 1, "ref": "v1",
        "maxVisits": 1, "services": [service],
        "pullRequest": {"title": "t", "draft": true, "base": "dev"},
        "inputs": {"branch": {"literal": "b"}, "ref": {"literal": "r"}, "expectedSha": {"literal": sha}},
    }));
    let settings = json!({
        "image": "i", "network": "none", "inputSchema": true, "outputSchema": true,
        "transport": "sidecar", "sidecar": {"port": 1, "readyTimeoutMs": 1000},
    });
    let container = with(json!({"type": "containerStep", "next": "end"}), settings.clone());
    let ask = json!({"title": "t", "timeout": "1h", "onTimeout": "end", "patchFrom": "edit"});
    let approval = json!({"type": "humanApproval", "approverCount": {"literal": 2}, "onApprove": "end", "onReject": "end"});
    let field = json!({"key": "k", "label": "l", "type": "text", "required": true});
    let form = json!({"type": "humanInput", "fields": [field], "onSubmit": "end"});
    let scoring = json!({"scorers": [{"kind": "pii"}], "judgeAdvisory": false});
    let candidate = json!({"target": {"literal": 1}, "candidateRef": {"literal": "b"}});
    let eval =
        with(with(json!({"type": "eval", "next": "end"}), scoring.clone()), candidate.clone());
    let fan = json!({"type": "fanOut", "over": {"literal": []}, "subgraph": "end", "join": "end", "concurrency": 1});
    let push = json!({"config": {"expectedSha": sha}, "inputs": {"branch": {"literal": "b"}}});
    [
        (
            shell,
            "/push /network /paths /trackedOnly /expectedSha /passExitCodes /timeoutMs /memory \
             /cpus /ref /maxVisits /services/0/memory /services/0/readyTimeoutMs /inputs \
             /pullRequest/draft /pullRequest/base /inputs/branch /inputs/ref /inputs/expectedSha",
        ),
        (container, "/network /inputSchema /outputSchema /sidecar/readyTimeoutMs"),
        (with(ask.clone(), approval), "/approverCount /patchFrom"),
        (with(ask, form), "/fields/0/required /patchFrom"),
        (eval, "/judgeAdvisory /candidateRef"),
        (fan, "/concurrency"),
        (step("pushPatch", push), "/config /config/expectedSha /inputs /inputs/branch"),
        (
            step("runContainerStep", json!({"config": settings})),
            "/config/network /config/sidecar/readyTimeoutMs",
        ),
        (
            step("runEvalNode", json!({"config": scoring, "inputs": candidate})),
            "/config/judgeAdvisory /inputs/candidateRef",
        ),
    ]
    .into_iter()
    .flat_map(|(node, pointers)| pointers.split(' ').map(move |pointer| (node.clone(), pointer)))
    .collect()
}

#[test]
fn near_miss_of_any_guard_stops_a_new_run_and_not_one_that_has_begun() {
    for (node, pointer) in guarded_nodes() {
        assert!(read(node.clone()).runnable().is_some(), "{pointer}");
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        for other in near_misses(name) {
            let mut node = node.clone();
            let holder = node.pointer_mut(parent).and_then(Value::as_object_mut).unwrap();
            let value = holder.shift_remove(name).unwrap();
            holder.insert(other.clone(), value);
            let report = read(node);
            let error = &report.findings()[0];
            assert_eq!(error.code, Code::MisspeltGuard, "{pointer} as {other:?}");
            assert!(error.message.ends_with(&format!("did you mean {name:?}?")), "{error}");
            assert!(report.runnable().is_none() && report.resumable().is_some(), "{error}");
        }
    }
}

#[test]
fn near_miss_is_one_error_at_its_place() {
    let report = read(work(json!({"Push": false})));
    let lines = Vec::from_iter(report.findings().iter().map(ToString::to_string));
    assert_eq!(lines.len(), 1);
    assert!(lines[0].contains("error MISSPELT_GUARD: nodes.a.Push: no such field"), "{lines:?}");
}

#[test]
fn other_words_for_a_guard_and_a_guard_in_the_wrong_place_stop_a_run() {
    for key in ["no_push", "dryRun", "timeout", "timeout_sec", "networkMode", "path", "cpu"] {
        assert_eq!(misspelt(&read(work(json!({key: 1})))), [format!("nodes.a.{key}")]);
    }
    assert_eq!(misspelt(&read(work(json!({"push": true, "PUSH": false})))), ["nodes.a.PUSH"]);
    let as_input = work(json!({"inputs": {"push": {"literal": false}}}));
    assert_eq!(misspelt(&read(as_input)), ["nodes.a.inputs.push"]);
    assert_eq!(misspelt(&read(step("tidy", json!({"push": false})))), ["nodes.a.push"]);
    let at_the_top = with(document(json!({"end": end(&[])})), json!({"push": false}));
    let report = Report::new(at_the_top.to_string().as_bytes(), &Catalog::default());
    assert_eq!(misspelt(&report), ["push"]);
}

#[test]
fn other_unknown_fields_comments_and_data_stop_no_run() {
    let data = json!({"Push": {"literal": {"Network": 1}}, "Branch": {"literal": "b"}});
    for node in [
        work(json!({"Message": "m", "onfail": "warn", "note": 1, "pull": 1, "Secrets": []})),
        work(json!({"//push": "why", "#network": 1, "x-push": 1})),
        work(json!({"env": {"PUSH": "0"}, "config": {"Push": false}, "Inputs": {"x": 1}})),
        work(json!({"type": "containerStep", "inputs": data, "outputSchema": {"Required": []}})),
        step("tidy", json!({"config": {"Push": false}, "inputs": data})),
        json!({"type": "set", "values": data, "Push": false, "next": "end"}),
    ] {
        assert!(read(node.clone()).runnable().is_some(), "{node}");
    }

    let own_step = json!({"a": step("pushPatch", json!({"inputs": data})), "end": end(&[])});
    let mut catalog = Catalog::default();
    catalog.steps.insert("pushPatch".into(), StepEntry::default());
    assert!(Report::new(document(own_step).to_string().as_bytes(), &catalog).runnable().is_some());
}

#[test]
fn no_known_field_is_taken_for_a_near_miss() {
    let types = &json_schema()["properties"]["nodes"]["additionalProperties"]["oneOf"];
    for fields in types.as_array().unwrap().iter().map(|node| &node["properties"]) {
        let keys = fields.as_object().unwrap().keys();
        let node: Value = keys.map(|key| (key, fields[key]["const"].clone())).collect();
        assert_eq!(misspelt(&read(node)), [""; 0], "{}", fields["type"]);
    }
}

#[test]
fn many_near_misses_hide_no_other_error() {
    let mut nodes: Map<String, Value> =
        (0..Report::MAX_FINDINGS).map(|n| (n.to_string(), work(json!({"Push": false})))).collect();
    nodes.insert("end".into(), end(&[]));
    assert!(report(nodes.clone().into()).resumable().is_some());
    nodes.insert("bad".into(), work(json!({"storeAs": "constructor"})));
    assert!(report(nodes.into()).resumable().is_none());
}
