//! A stored patch is on one machine. Its diff must be seen from anywhere, and its push go there.

use std::process::Child;

use sandstep_testkit::{Signal, wait_for};
use serde_json::json;

use crate::cluster::{Cluster, Machine, assert_mentions, end, finish, jobs};

/// Starts a run that stores a patch, takes `detours` steps with no container, and asks for approval.
pub fn begin(cluster: &Cluster, detours: usize, flags: &[&str]) -> Child {
    let mut edit = cluster.node("shell", "echo approved >file", "each");
    edit["push"] = json!(false);
    let nodes = json!({
        "edit": edit,
        "each": {"type": "fanOut", "over": {"literal": vec![0; detours]}, "subgraph": "note", "join": "approve"},
        "note": {"type": "step", "step": "updateDomainState", "config": {"status": "seen"}, "next": "one"},
        "one": end("subtask"),
        "approve": {
            "type": "humanApproval", "title": "Land it?", "patchFrom": "edit", "timeout": "1h",
            "onApprove": "push", "onReject": "end", "onTimeout": "end",
        },
        "push": {
            "type": "step", "step": "pushPatch", "next": "end", "onFailure": "failed",
            "inputs": {
                "jobId": {"from": "nodes.edit.output.jobId"},
                "patchSha256": {"from": "nodes.edit.output.patchSha256"},
            },
        },
        "failed": end("nodes.push.error"),
        "end": end("nodes.push.output"),
    });
    let run = cluster.begin(nodes, &[&["--branch=work", "--quiet"], flags].concat());
    cluster.until_waiting();
    run
}

fn approve(cluster: &Cluster) {
    cluster.call(&["answer", &cluster.queue, "--approve", "--as=ana"]).exits(0);
}

#[test]
fn push_waits_for_the_runner_that_has_the_patch_even_in_a_new_history() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 4);
    let run = begin(&cluster, 60, &[]);
    let begun = cluster.history()["events"][0]["workflowExecutionStartedEventAttributes"].take();
    assert!(begun["continuedExecutionRunId"].is_string(), "{begun}");
    let b = cluster.machine("b", 4);
    worker.signal(Signal::SIGTERM);
    assert!(worker.wait().success());

    let shown = cluster.call(&["inbox", &cluster.queue]).exits(0).stdout;
    assert_mentions(&shown, "> +approved\n");
    assert_mentions(&shown, "to read the whole patch, on the machine a:");
    approve(&cluster);
    wait_for(|| {
        let pending = cluster.ask("describe", &[])["pendingActivities"][0].to_string();
        pending.contains("SCHEDULED").then_some(()).ok_or(pending)
    });
    assert_eq!(cluster.remote.tip("work"), None);

    // The patch belongs to the runner, whatever its next worker is called.
    let _worker = cluster.worker("renamed", &runner, &[]);
    let pushed = finish(run).exits(0).json()["result"]["value"].take();
    assert_eq!(pushed["machine"], "renamed");
    assert_eq!(pushed["committedSha"], json!(cluster.remote.tip("work")));
    assert_eq!(cluster.remote.read("work", "file").trim(), "approved");
    assert_eq!(jobs(&runner)[0]["approver"], "ana");
    assert_eq!((jobs(&runner).len(), jobs(&b.runner).len()), (2, 0));
    cluster.assert_replays();
}

#[test]
fn push_names_the_machine_that_never_came_back() {
    let cluster = Cluster::new();
    let Machine { worker, runner: _runner } = cluster.machine("a", 1);
    let run = begin(&cluster, 0, &["--machine-wait=2s"]);
    let b = cluster.machine("b", 1);
    worker.signal(Signal::SIGTERM);
    assert!(worker.wait().success());

    approve(&cluster);
    let error = finish(run).exits(0).json()["result"]["value"].to_string();
    assert_mentions(&error, "the patch is on the machine a");
    assert_mentions(&error, "within 2s");
    assert_eq!((cluster.remote.tip("work"), jobs(&b.runner).len()), (None, 0));
    cluster.assert_replays();
}
