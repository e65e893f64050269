//! The catalog's steps and container agents, on a real runner.

use sandstep_testkit::{HOLD, Signal};
use serde_json::{Value, json};

use super::{CATALOG, in_sequence, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::busybox;

/// A table in busybox.
fn table(name: &str, settings: &str, command: &str) -> String {
    format!("[{name}]\nimage = {:?}\ncommand = '''{command} '''\n{settings}\n", busybox())
}

fn step(name: &str) -> Value {
    json!({"type": "step", "step": name})
}

#[test]
fn a_step_gets_its_config_and_inputs_as_data_and_gives_its_result() {
    let catalog = [
        table(
            "steps.echo",
            "type = 'containerStep'\nrequired_config = ['to']",
            "printf %s \"$CONTAINER_STEP_INPUT\"",
        ),
        table(
            "steps.check",
            "type = 'containerStep'",
            r#"echo '{"passed": false, "summary": "red"}'"#,
        ),
        table("steps.save", "type = 'shell'", "printf %s \"$STEP_INPUT\" > input.json"),
    ];
    let inputs = json!({"command": "$(touch x)'", "image": "other:1", "branch": "notes"});
    let bindings: Value = inputs
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key, json!({"literal": value})))
        .collect();
    let user = User::with_spec(in_sequence(json!({
        "echo": {"type": "step", "step": "echo", "config": {"n": 1}, "inputs": {"to": {"literal": "me"}}},
        "bare": step("echo"),
        "check": step("check"),
        "save": {"type": "step", "step": "save", "inputs": bindings},
        "unknown": step("other"),
        "label": {"type": "step", "step": "updateDomainState", "config": {"status": "open"}},
    })))
    .with_catalog(&catalog.concat());
    let site = Site::start();
    let nodes = nodes_of(&mut user.run_on(&site, &["--catalog", CATALOG]));
    assert_eq!(
        nodes["echo"]["output"],
        json!({"config": {"n": 1, "to": "me"}, "inputs": {"to": "me"}})
    );
    assert_mentions(text(&nodes["bare"]["error"]), "\"echo\" needs \"to\", in config or inputs");
    assert_eq!(nodes["check"]["output"], json!({"passed": false, "summary": "red"}));
    assert_eq!(user.attempts("check"), ["FAILED"]);
    assert_eq!(nodes["save"]["output"]["filesChanged"], json!(["input.json"]));
    let saved: Value = serde_json::from_str(&site.remote.read("notes", "input.json")).unwrap();
    assert_eq!(saved, json!({"config": {}, "inputs": inputs}));
    assert_mentions(text(&nodes["unknown"]["error"]), "the catalog has no step \"other\"");
    assert_eq!(nodes["label"]["output"], json!({"status": "open"}));
}

#[test]
fn the_policy_gates_the_catalogs_images_and_the_executors() {
    let executor = |image| json!({"type": "step", "step": "runContainerStep", "config": {"image": image, "command": "echo 1"}});
    let user = User::with_spec(in_sequence(json!({
        "allowed": executor(busybox()),
        "executor": executor("example.com/other:1"),
        "step": step("other"),
        "agent": {"type": "agent", "agentRef": "other"},
    })))
    .with_catalog(
        "steps.other = { type = 'containerStep', image = 'example.com/other:1' }\n\
         agents.other.image = 'example.com/other:1'",
    );
    let site = Site::start();
    let nodes = nodes_of(&mut user.run_on(&site, &["--catalog", CATALOG]));
    assert_eq!(nodes["allowed"]["output"]["result"], 1);
    let mut validate = user.sandstep(&["validate", super::SPEC, "--catalog", CATALOG, "--policy"]);
    let findings = validate.arg(site.runner.policy_file()).exits(1).stdout;
    for id in ["executor", "step", "agent"] {
        assert_mentions(text(&nodes[id]["error"]), "is not allowed");
        assert_mentions(&findings, &format!("IMAGE_NOT_ALLOWED: nodes.{id}."));
    }
}

#[test]
fn a_container_agent_has_a_throwaway_checkout_only_when_it_asks() {
    let read = r#"printf '"%s"' "$(cat repo/README.md)"; echo changed > repo/README.md; true"#;
    let report = r#"printf '{"text": "t", "object": %s, "toolCalls": [{}, {"error": "x"}]}' "$CONTAINER_STEP_INPUT""#;
    let catalog = [
        table("agents.reader", "", read),
        table("agents.reporter", "system_prompt = 'Be brief.'", report),
        table("agents.mute", "", "echo 1"),
    ];
    let user = User::with_spec(in_sequence(json!({
        "with": {"type": "agent", "agentRef": "reader", "workspace": true},
        "without": {"type": "agent", "agentRef": "reader"},
        "report": {"type": "agent", "agentRef": "reporter", "inputs": {"x": {"literal": "hi"}}},
        "mute": {"type": "agent", "agentRef": "mute"},
        "score": {"type": "eval", "target": {"literal": 1}, "scorers": [{"kind": "trajectory"}]},
    })))
    .with_catalog(&catalog.concat());
    let site = Site::start();
    let tip = site.remote.commit("work", &[("README.md", "mine")]);
    let nodes = nodes_of(&mut user.run_on(&site, &["--catalog", CATALOG, "--branch", "work"]));
    assert_eq!(["with", "without"].map(|id| text(&nodes[id]["output"]["text"])), ["mine", ""]);
    assert_eq!(site.remote.tip("work"), Some(tip));
    let input = json!({"message": "hi", "systemPrompt": "Be brief.", "inputs": {"x": "hi"}});
    assert_eq!(nodes["report"]["output"]["object"], input);
    assert_mentions(text(&nodes["mute"]["error"]), "its result must be a string");
    let score = &nodes["score"]["output"];
    assert_eq!(json!([score["passed"], score["score"]]), json!([true, 0.5]));
}

#[test]
fn a_workspace_needs_a_repository() {
    let user = User::with_spec(in_sequence(json!({
        "with": {"type": "agent", "agentRef": "a", "workspace": true, "onFail": {"retry": 1}},
        "without": {"type": "agent", "agentRef": "a"},
    })))
    .with_catalog(&table("agents.a", "", r#"echo "\"key=$CHAT_KEY\"""#));
    let nodes = nodes_of(&mut user.run_catalog(&["--allow-image", busybox()]));
    assert_mentions(text(&nodes["with"]["error"]), "the run has no repository");
    assert_eq!(user.attempts("with"), ["FAILED"]);
    assert_eq!(nodes["without"]["output"]["text"], "key=");
}

#[test]
fn after_a_kill_a_gate_is_joined_or_cancelled_even_with_its_catalog_gone() {
    let gates = json!([{"kind": "gate", "gate": "slow", "command": "true"}, {"kind": "gate", "gate": "slow"}]);
    let user = User::with_spec(in_sequence(
        json!({"a": {"type": "eval", "target": {"literal": 1}, "scorers": gates}}),
    ))
    .with_catalog(&table("steps.slow", "type = 'shell'", HOLD));
    let site = Site::start();
    let killed = || {
        let running = user.run_on(&site, &["--catalog", CATALOG]).in_background();
        let held = site.runner.held();
        running.signal(Signal::SIGKILL);
        held
    };
    killed().release();
    assert_eq!(nodes_of(&mut user.on_latest_run("resume", &[]))["a"]["output"]["passed"], true);
    assert_eq!(site.jobs().len(), 2);

    killed();
    std::fs::remove_file(user.path(CATALOG)).unwrap();
    assert_mentions(&user.on_latest_run("resume", &[]).exits(2).stderr, CATALOG);
    assert_eq!(user.on_latest_run("cancel", &[]).exits(0).json()["status"], "CANCELLED");
    assert_eq!(site.jobs()[0]["state"], "cancelled");
    site.runner.assert_nothing_left();
}
