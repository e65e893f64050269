//! Runs that take only signed answers, and teams that push only what was signed.

use std::process::Command;

use sandstep_testkit::Approver;
use serde_json::{Value, json};

use super::{SPEC, approval_of_edit, end, node, nodes_of, push_of_edit};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::site_with_approvers;
use crate::site::{Setup, assert_mentions};

fn user_who_needs(approvers: usize, push_inputs: Value) -> User {
    let mut approve = approval_of_edit();
    approve["approverCount"] = json!({"literal": approvers});
    User::with_spec(json!({
        "edit": node("shell", "touch new", json!({"push": false, "next": "approve"})),
        "approve": approve,
        "push": push_of_edit(push_inputs),
        "end": end("nodes.push.output"),
    }))
}

fn approve(user: &User, by: &Approver) -> Command {
    let mut command = user.on_latest_run("answer", &["--approve", "--sign"]);
    command.arg(by.key_file());
    command
}

#[test]
fn two_people_sign_and_the_runner_verifies_both() {
    let ana = Approver::new("ana");
    let anas_laptop = Approver::new("ana");
    let bo = Approver::new("bo");
    let site = site_with_approvers(Setup::new(), &[&ana, &bo]);
    let user = user_who_needs(2, json!({"branch": {"from": "request.payload.to"}}));
    user.write("people", ana.line() + &anas_laptop.line() + &bo.line());
    user.run_on(&site, &["--approvers=people", r#"--input={"to": "chosen"}"#, "--detach"]).exits(0);
    let shown = user.sandstep(&["inbox"]).exits(0).stdout;
    assert_mentions(&shown, r#"pushed to branch "chosen" of connection "site""#);
    assert_mentions(&shown, "an answer must be signed");

    let unsigned = user.on_latest_run("answer", &["--approve", "--as=ana"]).exits(2);
    assert_mentions(&unsigned.stderr, "takes only signed answers");
    assert_mentions(
        &approve(&user, &Approver::new("ana")).exits(2).stderr,
        "not among the approvers",
    );
    assert_mentions(&approve(&user, &ana).arg("--as=bo").exits(2).stderr, "leave out --as");
    approve(&user, &ana).exits(0);
    assert_mentions(&approve(&user, &anas_laptop).exits(2).stderr, "has approved already");
    approve(&user, &bo).exits(0);

    let pushed = nodes_of(&mut user.on_latest_run("resume", &[]));
    assert_eq!(pushed["committedSha"], site.remote.tip("chosen").unwrap());
    let job = site.job(&pushed["jobId"]);
    assert_eq!(job["approver"], "ana, bo");
    assert_eq!(job["approvals"].as_array().map(Vec::len), Some(2));
    assert_mentions(&user.on_latest_run("runs", &[]).exits(0).stdout, "ana approved (signed)");
}

#[test]
fn a_run_that_asks_for_no_proof_cannot_push_for_a_team_that_does() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new(), &[&ana]);
    let user = user_who_needs(1, json!({}));
    user.run_on(&site, &["--branch=work", "--detach"]).exits(0);
    user.on_latest_run("answer", &["--approve", "--as=ana"]).exits(0);
    assert_mentions(&user.on_latest_run("resume", &[]).exits(1).stdout, "--approve --sign KEY");
    assert_eq!(site.remote.tip("work"), None);

    user.run_on(&site, &["--branch=work", "--detach"]).exits(0);
    approve(&user, &ana).arg("--as=somebody").exits(0);
    let pushed = nodes_of(&mut user.on_latest_run("resume", &[]));
    assert_eq!(site.job(&pushed["jobId"])["approver"], "ana");
    assert_eq!(pushed["committedSha"], site.remote.tip("work").unwrap());
}

#[test]
fn validate_names_the_node_that_would_push_without_an_approval() {
    let site = site_with_approvers(Setup::new(), &[&Approver::new("ana")]);
    let validate = |push: bool| {
        let edit = node("shell", "true", json!({"push": push}));
        let user = User::with_spec(json!({"edit": edit, "end": end("request")}));
        let mut command = user.sandstep(&["validate", SPEC, "--json", "--policy"]);
        command.arg(site.runner.policy_file()).exits(push.into()).stdout
    };
    assert_mentions(&validate(true), "APPROVAL_REQUIRED");
    assert!(!validate(false).contains("APPROVAL_REQUIRED"));
}
