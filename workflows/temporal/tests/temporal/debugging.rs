//! `runs`, `graph --run`, `retry` and `run --stub`.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Printed, assert_mentions, beside, end, jobs};

/// What `runs --json` prints, but for what differs between any two runs or hosts.
fn comparable(printed: Printed) -> Value {
    let mut run = printed.exits(0).json();
    for key in ["id", "driven", "createdAt", "updatedAt"] {
        run.as_object_mut().unwrap().remove(key);
    }
    for step in run["steps"].as_array_mut().unwrap() {
        step.as_object_mut().unwrap().retain(|key, _| !key.ends_with("At"));
    }
    run
}

#[test]
fn stubbed_run_is_retried_shown_and_drawn_as_on_the_local_host() {
    let cluster = Cluster::new();
    let machine = cluster.machine("a", 1);
    let mut build = cluster.node("shell", "make", "test");
    build["inputs"] = json!({"n": {"from": "request.payload"}});
    let test =
        json!({"type": "cond", "expr": "request.payload > 1", "onTrue": "end", "onFalse": "end"});
    let nodes = json!({"build": build, "test": test, "end": end("nodes.build.output.result")});
    let stubs = "version: 1\ninput: 2\nnodes: {build: [{exitCode: 1}, {result: 7}]}\n\
                 expect: {result: {value: 7}}";
    cluster.write("stubs.yaml", stubs);
    let flags = ["--stub=stubs.yaml", "--branch=work", "-q"];
    assert_eq!(cluster.run(nodes, &flags).exits(1).json()["test"]["passed"], false);
    let there = |verb: &[&str]| cluster.call(&[verb, &[&cluster.queue]].concat());
    assert_eq!(there(&["retry", "-q"]).exits(0).json()["test"]["passed"], true);
    assert_mentions(&there(&["retry"]).exits(2).stderr, "nothing to retry");
    assert_eq!(jobs(&machine.runner), [json!(null); 0]);
    drop(machine);

    let local = |args: &[&str]| {
        let mut command = Command::new(beside("sandstep"));
        command.current_dir(&cluster.directory).args(args).arg("--run-dir=runs");
        Printed::from(command.output().unwrap())
    };
    let id = local(&[&["run", "spec.json"], &flags[..]].concat()).exits(1).json()["id"].take();
    let here = |verb: &[&str]| local(&[verb, &[id.as_str().unwrap()]].concat());
    here(&["retry"]).exits(0);
    let shown = comparable(there(&["runs", "--json"]));
    assert_eq!(shown, comparable(here(&["runs", "--json"])));
    assert_eq!(json!([shown["input"], shown["steps"][1]["inputs"]]), json!([2, {"n": 2}]));
    assert_eq!(there(&["graph", "--run"]).exits(0).stdout, here(&["graph", "--run"]).stdout);
}

#[test]
fn retry_runs_only_the_failed_step_and_takes_no_state_that_was_made_up() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let nodes = json!({
        "add": cluster.node("shell", "echo x >>log", "check"),
        "check": cluster.node("shell", "test -e fixed", "end"),
        "end": end("request.branch"),
    });
    cluster.run(nodes, &["--branch=work", "-q"]).exits(1);

    let mut forged = cluster.query("retry")["ready"]["argument"].take();
    forged["branch"] = json!("main");
    let start = ["--type=sandstep", "--task-queue", &cluster.queue, "--input", &forged.to_string()];
    let refused = Printed::from(cluster.stock("execute", &start).output().unwrap()).exits(1);
    assert_mentions(&refused.stdout, "not the one that the failed run left");

    cluster.remote.commit("work", &[("fixed", "")]);
    let retried = cluster.call(&["retry", &cluster.queue]).exits(0);
    assert_mentions(&retried.stderr, "going on from check");
    assert_eq!(cluster.commits("work"), "2");
    let run = cluster.call(&["runs", &cluster.queue, "--json"]).exits(0).json();
    let steps = run["steps"].as_array().unwrap().iter();
    assert_eq!(
        steps.map(|step| json!([step["node"], step["status"]])).collect::<Value>(),
        json!([["add", "SUCCESS"], ["check", "FAILED"], ["check", "SUCCESS"], ["end", "SUCCESS"]])
    );
}
