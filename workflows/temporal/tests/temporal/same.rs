//! A spec gives the same result on Temporal as on the local host.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Printed, assert_mentions, beside, end, spec};

fn specs(cluster: &Cluster) -> [(Value, &'static str); 7] {
    let container = |command, next| cluster.node("containerStep", command, next);
    let with = |mut node: Value, more: Value| {
        node.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        node
    };
    let fan_out = json!({
        "each": {
            "type": "fanOut", "over": {"from": "request.payload.items"}, "subgraph": "double",
            "join": "end", "onBranchFail": "continue", "pluck": "result.value",
        },
        "double": with(
            container("test $CONTAINER_STEP_INPUT != '{\"n\":2}' && echo $CONTAINER_STEP_INPUT", "one"),
            json!({"inputs": {"n": {"from": "subtask"}}}),
        ),
        "one": end("nodes.double.output.result.n"),
        "end": end("nodes.each.output.plucked"),
    });
    let gate = json!({
        "edit": cluster.node("shell", "echo new >file", "check"),
        "check": with(cluster.node("shell", "cat file; exit 3", "end"), json!({"onFail": {"retry": 1}})),
        "end": end("request"),
    });
    let catalog = json!({
        "greet": {"type": "step", "step": "greet", "config": {"who": "you"}, "next": "end"},
        "end": end("nodes.greet.output"),
    });
    let refused = json!({
        "a": with(container("true", "end"), json!({"image": "other:1"})),
        "end": end("request"),
    });
    let deadline = json!({
        "wait": {"type": "signal", "name": "go", "timeout": "200ms", "onReceive": "end", "onTimeout": "late"},
        "late": {"type": "terminate", "status": "TIMED_OUT", "result": {"value": {"from": "context"}}},
        "end": end("request"),
    });
    let mut refused_shell = cluster.node("shell", "true", "again");
    refused_shell["image"] = json!("other:1");
    let loops = json!({
        "again": with(refused_shell, json!({"onFail": "warn", "maxVisits": 1, "onExhausted": "end"})),
        "end": {"type": "terminate", "status": "SUCCESS", "result": {
            "visits": {"expr": "'visit ' + nodes.again.visits"},
            "refused": {"from": "nodes.again.output.refusedByPolicy"},
        }},
    });
    [
        (loops, "SUCCESS"),
        (fan_out, "SUCCESS"),
        (gate, "FAILED"),
        (catalog, "SUCCESS"),
        (refused, "FAILED"),
        (deadline, "TIMED_OUT"),
        (json!({"end": end("request")}), "SUCCESS"),
    ]
}

#[test]
fn specs_end_alike_on_both_hosts() {
    let cluster = Cluster::new();
    let step = format!(
        "type = 'containerStep'\nimage = {:?}\ncommand = 'echo $CONTAINER_STEP_INPUT'",
        cluster.image
    );
    cluster.write("catalog.toml", format!("version = 1\n[steps.greet]\n{step}"));
    let runner = cluster.runner(4);
    let _worker = cluster.worker("a", &runner, &["--catalog=catalog.toml"]);
    let flags =
        ["--input={\"items\":[1,2,1234567890123456789]}", "--ticket=T-1", "--description=why"];
    for (nodes, status) in specs(&cluster) {
        let there = cluster.run(nodes, &flags);
        let mut local = Command::new(beside("sandstep"));
        local.current_dir(&cluster.directory).args(["run", "spec.json", "--run-dir=runs"]);
        local
            .args(["--catalog=catalog.toml", "--connection=site", "--socket"])
            .arg(runner.socket());
        let here = Printed::from(local.args(flags).output().unwrap());

        let mut expected = here.json();
        expected["id"] = json!(cluster.queue);
        assert_eq!((there.json(), there.status), (expected, here.status), "{there:?}");
        assert_eq!(there.json()["status"], status);
        cluster.assert_replays();
    }
    assert_eq!(cluster.remote.read("auto/T-1", "file").trim(), "new");
}

#[test]
fn id_that_is_used_again_runs_its_steps_again() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let nodes =
        json!({"add": cluster.node("shell", "echo x >>log", "end"), "end": end("workflow.id")});
    for count in ["1", "2"] {
        let printed = cluster.run(nodes.clone(), &[]).exits(0);
        assert_eq!(printed.json()["result"]["value"], cluster.queue);
        assert_mentions(&printed.stderr, "add: success");
        assert_mentions(&printed.stderr, " on a)");
        assert_eq!(cluster.commits(&format!("auto/{}", cluster.queue)), count);
    }
}

#[test]
fn spec_with_errors_starts_no_run_and_one_that_windows_saved_runs() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let run = |text: String| {
        cluster.write("saved.json", text);
        cluster.call(&["run", "saved.json", "--id", &cluster.queue])
    };
    let needs = spec(json!({"a": cluster.node("shell", "true", "end"), "end": end("request")}));
    assert_mentions(&run(needs.to_string()).exits(2).stderr, "give --connection");
    let broken = spec(json!({"a": cluster.node("shell", "true", "nowhere")}));
    assert_mentions(&run(broken.to_string()).exits(2).stderr, "nowhere");
    assert_mentions(&cluster.call(&["cancel", &cluster.queue]).exits(2).stderr, "there is no run");

    let text = format!("\u{feff}{:#}", spec(json!({"end": end("request.payload")})));
    assert_eq!(run(text.replace('\n', "\r\n")).exits(0).json()["result"], json!({"value": {}}));
}

#[test]
fn example_bumps_a_version_and_branches_on_the_result() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let example = include_str!("../../../../examples/workflows/bump-version.json");
    cluster.write("bump.json", example.replace("alpine:latest", &cluster.image));
    let input = r#"--input={"version": "1.4.2", "part": "major"}"#;
    let flags =
        ["run", "bump.json", "--connection=site", "--branch=b", "--id", &cluster.queue, input];
    let run = cluster.call(&flags).exits(0).json();
    assert_eq!(run["result"], json!({"tag": "v2.0.0-rc.1", "channel": "preview"}));
    assert_eq!(cluster.remote.read("b", "VERSION").trim(), "2.0.0");
    cluster.assert_replays();

    let stubs = include_str!("../../../../examples/workflows/bump-version.test.yaml");
    cluster.write("stubs.yaml", stubs);
    let stubbed = cluster.call(&["run", "bump.json", "--stub=stubs.yaml"]).exits(0).json();
    assert_eq!(stubbed["test"]["passed"], true);
}
