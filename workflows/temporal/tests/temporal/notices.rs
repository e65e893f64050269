//! A worker's notifier hears of each question that opens.

use std::fs;

use sandstep_testkit::{Signal, wait_for};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Machine, SECRET, assert_mentions, end, finish};

fn review(next: &str) -> Value {
    json!({
        "type": "humanReview", "title": "Read", "contentFrom": "request.payload", "timeout": "1h",
        "onSubmit": next, "onTimeout": next,
    })
}

#[test]
fn notice_is_retried_into_a_new_history_and_one_that_fails_holds_up_no_run() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 4);
    // One branch asks, while the others fill the history.
    let nodes = json!({
        "first": review("each"),
        "each": {"type": "fanOut", "over": {"literal": Vec::from_iter(0..50)}, "subgraph": "which", "join": "unheard"},
        "which": {"type": "cond", "expr": "subtask == 0", "onTrue": "ask", "onFalse": "note"},
        "ask": review("one"),
        "note": {"type": "step", "step": "updateDomainState", "config": {"status": "seen"}, "next": "one"},
        "one": end("subtask"),
        "unheard": review("last"),
        "last": review("end"),
        "end": end("request.payload"),
    });
    let run = cluster.begin(nodes, &["--quiet", r#"--input="$(touch planted)""#]);
    let answer = || cluster.call(&["answer", &cluster.queue, "--reviewed"]).exits(0);
    cluster.until_waiting();
    assert!(!cluster.history().to_string().contains("notice"));
    worker.signal(Signal::SIGTERM);
    worker.wait();

    let command = format!(": {SECRET}; test -e up && rm up && cat >>notices");
    let _worker = cluster.worker("a", &runner, &["--notify-command", &command]);
    answer();
    cluster.until_waiting();
    let begun = cluster.history()["events"][0]["workflowExecutionStartedEventAttributes"].take();
    assert!(begun["continuedExecutionRunId"].is_string(), "{begun}");
    cluster.write("up", "");
    let notices = || fs::read_to_string(cluster.directory.path().join("notices"));
    let notice: Value = wait_for(|| {
        serde_json::from_str(&notices().unwrap_or_default()).map_err(|error| error.to_string())
    });
    let facts = json!([notice["run"], notice["node"], notice["content"]]);
    assert_eq!(facts, json!([cluster.queue, "each[0]/ask", "$(touch planted)"]));

    // The notifier fails from here on. The notice of a question that has closed is given up.
    for _ in ["unheard", "last"] {
        answer();
        let id = format!("notice-{}", cluster.until_waiting()["waiting"][0]["number"]);
        wait_for(|| {
            let pending = cluster.ask("describe", &[])["pendingActivities"].take();
            let is_alone = pending[0]["activityId"] == id && pending[1].is_null();
            let has_failed = pending.to_string().contains("exit status: 1");
            (is_alone && has_failed).then_some(()).ok_or(pending.to_string())
        });
    }
    answer();
    finish(run).exits(0);
    let history = cluster.history().to_string();
    assert_mentions(&history, "sandstepNotice");
    assert!(!history.contains(SECRET), "{history}");
    cluster.assert_replays();
}
