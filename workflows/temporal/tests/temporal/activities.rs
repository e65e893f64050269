//! `runShellStep` and `runContainerStep`, called by a workflow in Temporal's Python SDK.

use std::process::{Child, Command, Stdio};

use sandstep_testkit::{HOLD, stdout_of};
use serde_json::{Value, json};

use crate::cluster::{Cluster, finish};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn python(cluster: &Cluster) -> Command {
    let python = stdout_of(Command::new(format!("{ROOT}/scripts/venv")).arg("temporal"));
    let mut command = cluster.server.client(python);
    command.current_dir(format!("{ROOT}/examples/temporal")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("TEMPORAL_TASK_QUEUE", &cluster.queue).stdout(Stdio::piped());
    command
}

/// Runs the example's workflow on steps of our own.
fn begin(cluster: &Cluster, steps: &Value) -> Child {
    let script = "import asyncio, caller, json, sys\n\
                  print(json.dumps(asyncio.run(caller.run(json.loads(sys.argv[1])))))";
    python(cluster).args(["-c", script, &steps.to_string()]).spawn().unwrap()
}

pub fn step(cluster: &Cluster, activity: &str, more: Value) -> Value {
    let mut fields =
        json!({"image": cluster.image, "request": {"repoId": "site", "branch": "work"}});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!([activity, fields])
}

#[test]
fn example_calls_both() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let printed = stdout_of(python(&cluster).args(["caller.py", "site", &cluster.image, "work"]));
    let [container, shell]: [Value; 2] = serde_json::from_str(&printed).unwrap();
    assert_eq!(container["result"], json!({"order": 9_007_199_254_740_993_u64}));
    assert_eq!(shell["committedSha"], cluster.remote.tip("work").unwrap());
    assert_eq!([&container["machine"], &shell["machine"]], ["a", "a"]);
}

#[test]
fn error_has_the_runners_code_and_is_retried_only_if_the_runner_says_so() {
    let cluster = Cluster::new();
    let a = cluster.machine("a", 1);
    let shell = |more| step(&cluster, "runShellStep", more);
    let container = |more| step(&cluster, "runContainerStep", more);
    let big = "printf '\"'; head -c 2100000 /dev/zero | tr '\\0' x; echo '\"'";
    let cases = [
        (container(json!({"command": "exit 3"})), "STEP_FAILED", false),
        (container(json!({"image": "other:1"})), "IMAGE_NOT_ALLOWED", false),
        (container(json!({"comand": "true"})), "INVALID_REQUEST", false),
        (container(json!({"connection": "away"})), "INVALID_REQUEST", false),
        (shell(json!({"command": "true", "Push": false})), "INVALID_REQUEST", false),
        (shell(json!({"command": "true", "inputs": {"Branch": "b"}})), "INVALID_REQUEST", false),
        (container(json!({"request": {}})), "INVALID_REQUEST", false),
        (container(json!({"command": big})), "PAYLOAD_TOO_LARGE", false),
        (
            container(json!({"checkout": "main", "request": {"repoId": "away"}})),
            "CHECKOUT_FAILED",
            true,
        ),
    ];
    let inputs = json!({"command": "echo [7] >$SANDSTEP_OUTPUT; exit 4"});
    let node = json!({"type": "shell", "next": "b", "command": "true", "inputs": inputs});
    let steps = cases.iter().map(|(step, ..)| step.clone()).chain([shell(node)]);
    let outputs = finish(begin(&cluster, &steps.collect())).exits(0).json();
    for (position, (step, code, retryable)) in cases.iter().enumerate() {
        assert_eq!(outputs[position], json!({"error": code, "retryable": retryable}), "{step}");
    }
    let gate = &outputs[cases.len()];
    assert_eq!((&gate["passed"], &gate["exitCode"]), (&json!(false), &json!(4)));
    assert_eq!(gate["result"], json!([7]));
    let tries = a.runner.get("/v1/jobs?connection=away").ok()["jobs"].as_array().unwrap().len();
    assert_eq!(tries, 3);
}

#[test]
fn retry_on_another_machine_has_the_same_key() {
    let cluster = Cluster::new();
    let mut a = cluster.machine("a", 1);
    // The first try's commit lands, and its runner dies before it hears so.
    let hook = format!("kill -9 {}", a.runner.pid());
    let command = json!({"command": format!("{HOLD}; echo x >>log")});
    let run = begin(&cluster, &json!([step(&cluster, "runShellStep", command)]));
    let held = a.runner.held();
    let _b = cluster.machine("b", 1);
    cluster.remote.set_hook("post-receive", &hook);
    held.release();
    a.runner.wait();

    let output = finish(run).exits(0).json()[0].take();
    assert_eq!(output["committedSha"], cluster.remote.tip("work").unwrap());
    assert_eq!((&output["machine"], cluster.commits("work").as_str()), (&json!("b"), "1"));
}

#[test]
fn null_input_leaves_the_nodes_own_ref_and_expected_sha_in_force() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let old = cluster.remote.tip("main").unwrap();
    let new = cluster.remote.commit("main", &[("later", "")]);
    let guarded = |inputs| {
        let node = json!({"command": "touch x", "ref": old, "expectedSha": old, "inputs": inputs});
        step(&cluster, "runShellStep", node)
    };
    let nulls = guarded(json!({"ref": null, "expectedSha": null, "command": null}));
    let replaced = guarded(json!({"ref": new, "expectedSha": "0".repeat(40)}));

    let outputs = finish(begin(&cluster, &json!([nulls, replaced]))).exits(0).json();
    assert_eq!(outputs[0]["baseSha"], old);
    assert_eq!(outputs[0]["persisted"], false);
    assert_eq!(outputs[1]["baseSha"], new);
    assert_eq!(outputs[1]["committedSha"], cluster.remote.tip("work").unwrap());
}
