//! What a history holds, how large it gets, and that old ones replay.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, SECRET, assert_mentions, end, finish};
use crate::messages::wait;

#[test]
fn log_and_secret_stay_on_the_machine_that_the_output_names() {
    let cluster = Cluster::new();
    let a = cluster.machine("a", 1);
    let mut step = cluster.node("shell", "echo early$((1+1)); seq 5000; echo is $TOKEN", "end");
    step["secrets"] = json!(["TOKEN"]);
    let mut fails = cluster.node("containerStep", "echo quoted $TOKEN >&2; exit 1", "a");
    (fails["secrets"], fails["onFail"]) = (json!(["TOKEN"]), json!("warn"));
    let nodes = json!({"fails": fails, "a": step, "end": end("nodes.a.output")});
    let printed = cluster.run(nodes, &[]).exits(0);
    let output = &printed.json()["result"]["value"];
    assert_eq!(output["machine"], "a");
    let log = a.runner.get(&format!("/v1/artifacts/{}", output["artifactId"].as_str().unwrap()));
    assert_mentions(&log.text(), "early2");

    let history = cluster.history().to_string();
    assert_mentions(&history, output["jobId"].as_str().unwrap());
    assert_mentions(&history, "quoted ***");
    assert!(!history.contains("early2") && !history.contains(SECRET), "{history}");
}

/// A spec whose node `big` makes `context.big` a list of `count` texts of 100 kB.
fn swollen(count: usize, then: Value) -> Value {
    json!({
        "big": {
            "type": "fanOut", "over": {"literal": vec![0; count]}, "subgraph": "one", "join": "then",
            "pluck": "result.value",
        },
        "one": end("request.payload"),
        "then": then,
        "end": end("request.branch"),
    })
}

#[test]
fn what_does_not_fit_a_payload_is_an_error_that_says_so() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let error = |nodes, flags| {
        let mut failed = cluster.run(nodes, flags).exits(1).json();
        let error = failed["error"].take().to_string();
        assert_mentions(&error, "a Temporal payload holds 2000000");
        error
    };
    let prints = |bytes: usize| {
        let command = format!("printf '\"'; head -c {bytes} /dev/zero | tr '\\0' x; echo '\"'");
        json!({"a": cluster.node("containerStep", &command, "end"), "end": end("request.branch")})
    };
    cluster.run(prints(1_900_000), &["-q"]).exits(0);
    assert_mentions(&error(prints(2_100_000), &["-q"]), "on a has it");

    cluster.write("input.json", json!("x".repeat(100_000)));
    let input = &["--input=@input.json", "-q"];
    assert_mentions(
        &error(swollen(21, end("nodes.big.output.plucked")), input),
        "it ended as SUCCESS",
    );
    let mut step = cluster.node("containerStep", "echo 1", "end");
    step["inputFile"] = json!(true);
    step["inputs"] = json!({"all": {"from": "nodes.big.output.plucked"}});
    assert_mentions(&error(swollen(21, step.clone()), input), "its inputs cannot be sent");
    cluster.run(swollen(19, step), input).exits(0);

    cluster.write("input.json", json!("x".repeat(2_000_000)));
    assert_mentions(&cluster.run(json!({"end": end("request")}), input).exits(2).stderr, "holds");
}

#[test]
fn arguments_that_together_exceed_one_message_are_sent_in_turns() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 4);
    cluster.write("input.json", json!("x".repeat(1_200_000)));
    let nodes = json!({
        "each": {"type": "fanOut", "over": {"literal": [1, 2, 3, 4]}, "subgraph": "note", "join": "end"},
        "note": note(json!({"unused": {"from": "request.payload"}})),
        "one": end("subtask"),
        "end": end("nodes.each.output.succeeded"),
    });
    let printed = cluster.run(nodes, &["--input=@input.json", "-q"]).exits(0);
    assert_eq!(printed.json()["result"]["value"], 4);
}

/// A step that takes an activity and no container.
fn note(inputs: Value) -> Value {
    json!({
        "type": "step", "step": "updateDomainState", "config": {"status": "seen"}, "inputs": inputs,
        "next": "one",
    })
}

#[test]
fn long_run_goes_on_in_new_histories_with_its_early_signal_and_its_deadline() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 4);
    let gate = json!({"type": "signal", "name": "go", "timeout": "1h", "onReceive": "each", "onTimeout": "end"});
    let items = Vec::from_iter(0..90);
    let nodes = json!({
        "gate": gate,
        "each": {
            "type": "fanOut", "over": {"literal": items}, "subgraph": "note", "join": "wait",
            "pluck": "result.value",
        },
        "note": note(json!({})),
        "one": end("subtask"),
        "wait": wait("last"),
        "last": {"type": "signal", "name": "go", "timeout": "100ms", "onReceive": "gate", "onTimeout": "end"},
        "end": {"type": "terminate", "status": "SUCCESS", "result": {
            "items": {"from": "nodes.each.output.plucked"}, "paid": {"from": "nodes.wait.output"},
        }},
    });
    let run = cluster.begin(nodes, &["-q"]);
    cluster.until_waiting();
    cluster.call(&["signal", &cluster.queue, "paid", "--input=5"]).exits(0);
    cluster.call(&["signal", &cluster.queue, "go"]).exits(0);
    assert_eq!(finish(run).exits(0).json()["result"], json!({"items": items, "paid": 5}));

    let history = cluster.history();
    let events = history["events"].as_array().unwrap();
    let begun = &events[0]["workflowExecutionStartedEventAttributes"];
    assert!(begun["continuedExecutionRunId"].is_string() && events.len() < 250, "{begun}");
    assert_eq!(cluster.query("news")[0]["number"], 1);
    let shown = cluster.call(&["runs", &cluster.queue, "--json"]).exits(0).json();
    assert_eq!((shown["steps"].as_array().unwrap().len(), &shown["input"]), (185, &json!({})));
    cluster.assert_replays();
}

#[test]
fn histories_of_version_1_replay_and_a_changed_one_does_not() {
    let cluster = Cluster::new();
    let recorded = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories");
    let file = cluster.directory.path().join("history.pb");
    let replay = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        cluster.call(&["replay", "--file=history.pb"])
    };
    let [mut first, continued] =
        ["first", "continued"].map(|name| fs::read(format!("{recorded}/v1-{name}.pb")).unwrap());
    replay(&first).exits(0);
    replay(&continued).exits(0);
    // This run would have ended without its last timer, had its second visit been counted.
    replay(&fs::read(format!("{recorded}/v1-visits.pb")).unwrap()).exits(0);
    assert_mentions(&replay(&first[..100]).exits(2).stderr, "not a history");
    assert_mentions(&replay(b"").exits(2).stderr, "no worker has had a task");
    let name = first.windows(12).position(|bytes| bytes == b"sandstepNode").unwrap();
    first[name] = b'h';
    assert_mentions(&replay(&first).exits(1).stderr, "handstepNode");
}
