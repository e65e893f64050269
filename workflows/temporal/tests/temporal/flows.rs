//! YAML flows.

use std::fs;
use std::process::{Command, Stdio};

use sandstep_testkit::stdout_of;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Printed, assert_mentions, beside, finish};

/// With the examples in `flows`, on the tests' image.
fn cluster() -> Cluster {
    let cluster = Cluster::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/flows");
    stdout_of(Command::new("cp").args(["-r", folder]).arg(cluster.directory.path()));
    let services = fs::read_to_string(format!("{folder}/services.yaml")).expect("the services");
    cluster.write("flows/services.yaml", services.replace("sandstep/base", &cluster.image));
    cluster
}

fn flags(name: &str, input: Value) -> [String; 4] {
    [
        "run".into(),
        format!("flows/workflows/{name}.yaml"),
        "--connection=site".into(),
        format!("--input={input}"),
    ]
}

#[test]
fn examples_end_alike_on_both_hosts() {
    let cluster = cluster();
    let runner = cluster.runner(4);
    let _worker = cluster.worker("a", &runner, &["--services=flows"]);
    for (flags, status) in [
        (flags("parse_versions", json!({"versions": ["1.2.3", "x"]})), "completed"),
        (flags("release", json!({"version": "1.2.3", "deadline": 0})), "terminated"),
        (flags("parse_versions", json!({})), "failed"),
    ] {
        let there = Printed::from(
            cluster.command(&[]).args(&flags).args(["--id", &cluster.queue]).output().unwrap(),
        );
        let mut local = Command::new(beside("sandstep"));
        local.current_dir(&cluster.directory).args(&flags).args(["--run-dir=runs", "--socket"]);
        let here = Printed::from(local.arg(runner.socket()).output().unwrap());
        let mut expected = here.json();
        expected["id"] = json!(cluster.queue);
        assert_eq!((there.json(), there.status), (expected, here.status), "{there:?}");
        assert_eq!(there.json()["status"], status);
        cluster.assert_replays();
    }
}

#[test]
fn approval_is_compensated_and_a_cancel_is_archived_where_the_worker_says() {
    let cluster = cluster();
    let runner = cluster.runner(2);
    let worker = cluster.worker("a", &runner, &["--services=flows"]);
    let record =
        cluster.directory.path().join(format!("flows/records/release/{}.json", cluster.queue));
    let begin = || {
        let input =
            json!({"version": "1.2.3", "deadline": "2999-01-01T00:00:00Z", "channel": "frozen"});
        let mut command = cluster.command(&[]);
        command.args(flags("release", input)).args(["-q", "--id", &cluster.queue]);
        let run = command.stdout(Stdio::piped()).spawn().unwrap();
        cluster.until_waiting();
        run
    };
    let archived = || {
        let status =
            serde_json::from_slice::<Value>(&fs::read(&record).unwrap()).unwrap()["status"].take();
        fs::remove_dir_all(record.ancestors().nth(2).unwrap()).unwrap();
        status
    };

    let run = begin();
    cluster.call(&["signal", &cluster.queue, "decision", r#"--input={"approved": true}"#]).exits(0);
    let undone = finish(run).exits(0).json();
    assert_eq!(
        json!([undone["status"], undone["result"]["action"], archived()]),
        json!(["recovered", "unstage", "recovered"])
    );
    cluster.assert_replays();

    let run = begin();
    stdout_of(&mut cluster.stock("cancel", &[]));
    assert_eq!(
        json!([finish(run).exits(1).json()["status"], archived()]),
        json!(["cancelled", "cancelled"])
    );

    // Whoever starts a run does not choose a worker's directories.
    drop(worker);
    let _worker = cluster.worker("b", &runner, &[]);
    let run = cluster.command(&[]).args(flags("release", json!({}))).output().unwrap();
    assert_mentions(&Printed::from(run).exits(1).stdout, "name its folder with --services");
}

/// Its first condition, on `exists(list.length)`, would end a new run before the second timer.
#[test]
fn history_of_a_bundle_of_version_1_replays() {
    let history = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories/v1-flow.pb");
    Cluster::new().call(&["replay", "--file", history]).exits(0);
}

#[test]
fn a_handlers_failure_is_secondary_and_its_record_is_redacted() {
    let cluster = cluster();
    let runner = cluster.runner(1);
    let _worker = cluster.worker("a", &runner, &["--services=flows"]);
    let flow = "
workflow: twice
params: {people: [{mail: ana@example.com}]}
steps: {parse: {service: versions, action: parse}}
flow:
  - {name: a, op: parse, input: people, on_failure: a, then: done}
  - {name: done, terminal: true}
on_complete:
  resource: records
  path: twice
  retention_policy: audit-30d
  capture: {mode: redacted, paths: [/steps/*/input/*/mail], max_payload_bytes: 999}";
    cluster.write("flows/workflows/twice.yaml", flow);
    let mut command = cluster.command(&[]);
    let run = command.args(flags("twice", json!({}))).arg("--max-transitions=9").output().unwrap();
    let error = Printed::from(run).exits(1).json()["error"].take();
    assert_eq!([&error["code"], &error["secondary"][0]["code"]], ["STEP_FAILED", "HANDLER_FAILED"]);
    let record = fs::read(cluster.directory.path().join("flows/records/twice")).unwrap();
    let record: Value = serde_json::from_slice(&record).unwrap();
    assert_eq!(record["params"]["people"], json!([{"mail": "[REDACTED]"}]));
}

#[test]
fn values_too_large_for_a_payload_are_left_out_of_a_record() {
    let cluster = cluster();
    let runner = cluster.runner(1);
    let _worker = cluster.worker("a", &runner, &["--services=flows"]);
    let capture = "{mode: redacted, paths: [/params/a], max_payload_bytes: 9000000}";
    cluster.write("flows/workflows/large.yaml", format!(
        "workflow: large\nparams: {{a: 1, b: '${{a}}', c: '${{a}}'}}\nsteps:\nflow: [{{name: done, terminal: true}}]\n\
         on_complete: {{resource: records, path: large, retention_policy: audit-30d, capture: {capture}}}"
    ));
    cluster.write("input.json", json!({"a": "x".repeat(700_000)}));
    cluster.call(&["run", "flows/workflows/large.yaml", "--input=@input.json"]).exits(0);
    let record = fs::read_to_string(cluster.directory.path().join("flows/records/large")).unwrap();
    assert_mentions(&record, "\"omitted_payload_bytes\":2100");
}
