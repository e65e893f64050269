//! A misspelt guard stops a new run, however it is started, and no run that had begun.
//!
//! A build that ignored such fields recorded `histories/v1-misspelt-guard*.pb`, so those files are
//! never regenerated. Their run has `"MaxVisits": 1` on a node. The first history is that of its
//! start, and the second is the one in which it continued as new, and still waits.

use serde_json::json;

use crate::cluster::{Cluster, Printed, assert_mentions, end, jobs, spec};

#[test]
fn misspelt_guard_stops_a_run_from_any_client_and_a_warning_stops_a_strict_one() {
    let cluster = Cluster::new();
    let machine = cluster.machine("a", 1);
    let nodes = |key: &str| {
        let mut edit = cluster.node("shell", "touch new", "end");
        edit[key] = json!(false);
        json!({"edit": edit, "end": end("nodes.edit.output.changedFiles")})
    };
    assert_mentions(&cluster.run(nodes("Push"), &[]).exits(2).stderr, "MISSPELT_GUARD");
    assert_mentions(&cluster.run(nodes("push"), &["--strict"]).exits(2).stderr, "with --strict");

    let execute = |key| {
        let order = json!({"spec": spec(nodes(key)), "connection": "site"}).to_string();
        let args = ["--type=sandstep", "--task-queue", &cluster.queue, "--input", &order];
        Printed::from(cluster.stock("execute", &args).output().unwrap())
    };
    let refused = execute("Push").exits(1).stdout;
    assert_mentions(&refused, "INVALID_RUN");
    assert_mentions(&refused, "MISSPELT_GUARD: nodes.edit.Push");
    cluster.assert_replays();
    assert!(jobs(&machine.runner).is_empty());

    execute("push").exits(0);
    assert_eq!(jobs(&machine.runner).len(), 1);
}

#[test]
fn histories_of_a_run_that_began_with_a_misspelt_guard_replay() {
    let cluster = Cluster::new();
    for name in ["v1-misspelt-guard", "v1-misspelt-guard-continued"] {
        let file = format!("{}/tests/histories/{name}.pb", env!("CARGO_MANIFEST_DIR"));
        cluster.call(&["replay", "--file", &file]).exits(0);
    }
}
