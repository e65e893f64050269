//! Signed answers, by our own command and by Temporal's.

use sandstep_testkit::{Approver, stdout_of};
use serde_json::json;

use crate::cluster::{Cluster, Printed, assert_mentions, end, finish, jobs};
use crate::delivery;

#[test]
fn signed_approval_reaches_the_runner_even_in_a_new_history() {
    let ana = Approver::new("ana");
    let mut cluster = Cluster::new();
    cluster.approvers = Some(ana.line());
    cluster.write("people", ana.line());
    let a = cluster.machine("a", 4);
    let run = delivery::begin(&cluster, 60, &["--approvers=people"]);
    let approve = |by: &Approver| {
        let key = by.key_file().display().to_string();
        cluster.call(&["answer", &cluster.queue, "--approve", "--sign", &key])
    };
    assert_mentions(&approve(&Approver::new("ana")).exits(2).stderr, "not among the approvers");
    approve(&ana).exits(0);

    let pushed = finish(run).exits(0).json()["result"]["value"].take();
    assert_eq!(pushed["committedSha"], cluster.remote.tip("work").unwrap());
    assert_eq!(jobs(&a.runner)[0]["approvals"][0]["approver"], "ana");
    cluster.assert_replays();
}

#[test]
fn answer_signed_by_hand_does_not_count_in_a_later_run_with_the_same_id() {
    let ana = Approver::new("ana");
    let cluster = Cluster::new();
    cluster.write("people", ana.line());
    let _a = cluster.machine("a", 1);
    let nodes = json!({
        "ask": {
            "type": "humanApproval", "title": "Go?", "timeout": "1h",
            "onApprove": "end", "onReject": "end", "onTimeout": "end",
        },
        "end": end("nodes.ask.output.resolvedBy"),
    });
    let send = |answer| {
        let input = json!({"step": 1, "answer": answer}).to_string();
        let mut update = cluster.stock("update execute", &["--name=answer", "--input", &input]);
        Printed::from(update.output().unwrap())
    };

    let run = cluster.begin(nodes.clone(), &["--approvers=people", "--quiet"]);
    let status = cluster.until_waiting();
    let challenge = status["waiting"][0]["question"]["challenge"].as_str().unwrap();
    let text =
        format!("sandstep answer 1\nchallenge: {challenge}\nreply: \"approve\"\ncomment: null\n");
    let signed = json!({"reply": "approve", "signature": ana.sign("sandstep-answer", &text)});
    assert_mentions(&send(json!({"by": "ana", "reply": "approve"})).exits(1).stderr, "only signed");
    send(signed.clone()).exits(0);
    assert_eq!(finish(run).exits(0).json()["result"]["value"], "ana");

    let run = cluster.begin(nodes, &["--approvers=people", "--quiet"]);
    cluster.until_waiting();
    assert_mentions(&send(signed).exits(1).stderr, "made for something else");
    stdout_of(&mut cluster.stock("terminate", &[]));
    finish(run).exits(1);
}
