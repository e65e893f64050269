//! A team with an `approvers_file` pushes nothing that one of its approvers has not signed.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use sandstep_testkit::{Approver, HOLD, stdout_of, wait_for};
use serde_json::{Value, json};

use super::fixture::{Key, NEEDS_APPROVAL, new_commits, push, site_with_approvers, stored};
use crate::cli::user::{Run, SANDSTEP, User};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox};

fn approval(by: &Approver, step: &Value) -> String {
    by.approve_push(text(&step["jobId"]), text(&step["patchSha256"]), "site", BRANCH)
}

#[track_caller]
fn refusal(site: &Site, step: &Value, approvals: &[String]) -> String {
    push(site, step, json!({"approvals": approvals})).error("APPROVAL_REQUIRED")
}

fn rewrite_approvers(site: &Site, list: &str) {
    fs::write(site.runner.policy_file().with_file_name("approvers"), list).expect("write the list");
}

#[test]
fn a_step_or_a_sessions_commit_that_would_push_at_once_is_refused_before_it_runs() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new(), &[&ana]);
    assert_mentions(&site.run(&Step::shell("touch new")).error("APPROVAL_REQUIRED"), "--no-push");
    assert_eq!(site.jobs(), Vec::<Value>::new());

    let request = json!({"connection": "site", "image": busybox(), "branch": BRANCH});
    let opened = site.runner.post("/v1/sessions", &request).ok();
    let session = |route, body| {
        site.runner.post(&format!("/v1/sessions/{}/{route}", text(&opened["sessionId"])), &body)
    };
    session("exec", json!({"command": "touch new"})).ok();
    session("commit", json!({})).error("APPROVAL_REQUIRED");
    let kept = session("commit", json!({"push": false})).ok();
    assert_eq!(new_commits(&site), 0);

    let pushed = push(&site, &kept, json!({"approvals": [approval(&ana, &kept)]})).ok();
    assert_eq!(pushed["committedSha"], site.remote.tip(BRANCH).unwrap());
}

#[test]
fn an_approval_counts_for_one_job_one_patch_one_connection_and_one_branch() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new(), &[&ana]);
    let step = stored(&site, "echo good >new");
    let twin = stored(&site, "echo good >new");
    let job = text(&step["jobId"]);
    let digest = text(&step["patchSha256"]);

    assert_mentions(
        &push(&site, &step, json!({"approver": "ana"})).error("APPROVAL_REQUIRED"),
        "--sign",
    );
    for other in [
        approval(&ana, &twin),
        ana.approve_push(job, &"0".repeat(64), "site", BRANCH),
        ana.approve_push(job, digest, "fork", BRANCH),
        ana.approve_push(job, digest, "site", "main"),
    ] {
        assert_mentions(&refusal(&site, &step, &[other]), "made for something else");
    }
    let namesake = approval(&Approver::new("ana"), &step);
    assert_mentions(&refusal(&site, &step, &[namesake]), "not among the approvers");
    assert_mentions(&refusal(&site, &step, &["yes".into()]), "not a signature");
    let signed = approval(&ana, &step);
    push(&site, &step, json!({"approvals": [signed], "branch": "main"})).error("APPROVAL_REQUIRED");
    push(&site, &step, json!({"approvals": vec![&signed; 17]})).error("INVALID_REQUEST");
    assert_eq!(new_commits(&site), 0);

    let pushed = push(&site, &step, json!({"approvals": [signed], "approver": "the boss"})).ok();
    assert_eq!(pushed["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(site.job(&pushed["jobId"])["approver"], "ana");
}

#[test]
fn several_approvals_must_be_by_different_people_and_an_auditor_can_check_each() {
    let ana = Approver::new("ana");
    let anas_laptop = Approver::new("ana");
    let bo = Approver::new("bo");
    let site = site_with_approvers(Setup::new(), &[&ana, &anas_laptop, &bo]);
    let step = stored(&site, "touch new");
    let twice = [approval(&ana, &step), approval(&anas_laptop, &step)];
    assert_mentions(&refusal(&site, &step, &twice), "not by different people");
    push(&site, &step, json!({"approvals": [approval(&ana, &step), approval(&bo, &step)]})).ok();

    let entry = site.audit().into_iter().find(|entry| entry["event"] == "push").unwrap();
    assert_eq!(entry["approver"], "ana, bo");
    let auditor = User::new();
    let [job, patch, connection, branch] =
        ["pushOf", "patchSha256", "connection", "branch"].map(|name| text(&entry[name]));
    let signed = format!(
        "sandstep push approval 1\njob: {job}\npatch: {patch}\nconnection: {connection}\nbranch: {branch}\n"
    );
    auditor.write("text", signed);
    auditor.write("list", bo.line());
    auditor.write("signature", text(&entry["approvals"][1]["signature"]));
    let mut keygen = auditor.command("ssh-keygen");
    keygen.args([
        "-Y",
        "verify",
        "-f",
        "list",
        "-I",
        "bo",
        "-n",
        "sandstep-push",
        "-s",
        "signature",
    ]);
    let verdict = stdout_of(keygen.stdin(File::open(auditor.path("text")).unwrap()));
    assert_mentions(&verdict, text(&entry["approvals"][1]["key"]));
}

#[test]
fn a_team_without_approvers_marks_nothing_as_verified() {
    let site = Site::start();
    let step = stored(&site, "touch new");
    let fields = json!({"approvals": [approval(&Approver::new("ana"), &step)], "approver": "bo"});
    let job = site.job(&push(&site, &step, fields).ok()["jobId"]);
    assert_eq!(job["approver"], "bo");
    assert_eq!(job.get("approvals"), None);
}

#[test]
fn a_step_that_was_running_when_approvals_became_required_does_not_push() {
    let ana = Approver::new("ana");
    let setup = Setup::new().team("# no approvers");
    let mut site = setup.start_with(|launch| launch.file("approvers", ana.line()));
    let call = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    site.runner.held();
    site.reload("# no approvers", NEEDS_APPROVAL);
    call.answer().error("CANCELLED");
    assert_eq!(new_commits(&site), 0);

    let step = stored(&site, "touch new");
    push(&site, &step, json!({"approvals": [approval(&ana, &step)]})).ok();
    assert_eq!(new_commits(&site), 1);
}

#[test]
fn a_key_that_is_removed_just_before_the_attempt_does_not_count() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new(), &[&ana]);
    let step = stored(&site, "touch new");
    let approvals = [approval(&ana, &step)];
    let request =
        json!({"patchSha256": step["patchSha256"], "approvals": approvals, "confirmPush": true});
    let mut events =
        site.runner.stream(&format!("/v1/jobs/{}/push", text(&step["jobId"])), &request);
    let job = events.find(|event| event["type"] == "job").unwrap()["jobId"].take();
    events.find(|event| event["type"] == "confirmPush").unwrap();

    rewrite_approvers(&site, &Approver::new("bo").line());
    site.runner.post(&format!("/v1/jobs/{}/confirm?attempt=1", text(&job)), &json!({})).ok();
    let output = events.find(|event| event["type"] == "result").unwrap()["result"].take();
    assert_mentions(text(&output["summary"]), "not among the approvers");
    assert_eq!(new_commits(&site), 0);

    rewrite_approvers(&site, &ana.line());
    push(&site, &step, json!({"approvals": approvals})).ok();
    assert_eq!(new_commits(&site), 1);
}

#[test]
fn a_key_that_is_removed_while_the_push_waits_does_not_count() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new().limits("running_jobs = 1"), &[&ana]);
    let step = stored(&site, "touch new");
    let signed = json!({"patchSha256": step["patchSha256"], "approvals": [approval(&ana, &step)]});
    let _blocker = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let waiting = site.runner.submit(&format!("/v1/jobs/{}/push", text(&step["jobId"])), &signed);
    wait_for(|| (site.jobs().len() == 3).then_some(()).ok_or("the push is not queued".into()));
    rewrite_approvers(&site, &Approver::new("bo").line());
    held.release();

    assert_mentions(text(&waiting.answer().ok()["summary"]), "not among the approvers");
    rewrite_approvers(&site, &format!("ana cert-authority {}", ana.public_key()));
    assert_mentions(&push(&site, &step, signed.clone()).error("SECRET_UNAVAILABLE"), "line 1");
    let user = User::new();
    let check =
        || user.sandstep(&["policy", "check"]).arg(site.runner.policy_file()).exits(0).stdout;
    assert_mentions(&check(), "line 1: cert-authority is not supported");
    assert_eq!(new_commits(&site), 0);
    rewrite_approvers(&site, &ana.line());
    assert!(!check().contains("approvers_file"));
    push(&site, &step, signed).ok();
    assert_eq!(new_commits(&site), 1);
}

/// `sandstep push` with these arguments, under an agent that holds the key of `person`.
fn push_with_agent(user: &User, site: &Site, person: &Approver, args: &[&str]) -> Command {
    let mut command = user.command("ssh-agent");
    command.args(["sh", "-c", r#"ssh-add -q "$0" && exec "$@""#]).arg(person.key_file());
    command.args([SANDSTEP, "push", "--socket"]).arg(site.runner.socket()).args(args);
    command
}

#[test]
fn push_signs_through_an_agent_and_verify_checks_the_approvals_later() {
    let key = Key::new();
    let ana = Approver::new("ana");
    let bo = Approver::new("bo");
    let site = site_with_approvers(Setup::new().connection(&key.setting()), &[&ana, &bo]);
    let step = stored(&site, "touch new");
    let job = text(&step["jobId"]);
    let user = User::new();
    assert_mentions(&user.with_socket(&site, "push", &[job]).exits(1).stderr, "--sign KEY");

    let to_sign = user.with_socket(&site, "push", &[job, "--print-approval"]).exits(0).stdout;
    user.write("bo.sig", bo.sign("sandstep-push", &to_sign));
    user.write("ana.pub", ana.public_key());
    let args = [job, "--approval=bo.sig", "--sign=ana.pub", "--provenance=statement"];
    let without_agent = user.with_socket(&site, "push", &args).exits(2);
    assert_mentions(&without_agent.stderr, "ssh-keygen did not sign");
    assert_eq!(new_commits(&site), 0);
    push_with_agent(&user, &site, &ana, &args).exits(0);
    let message = site.remote.git(&["log", "-1", "--format=%B", BRANCH]);
    assert_mentions(&message, "Sandstep-Approver: bo, ana\nSandstep-Approver-Verified: SHA256:");

    let verify = |list: String| {
        user.write("list", list);
        let mut command = user.sandstep(&["verify", BRANCH, "--statement=statement"]);
        command.args(["--repo", &site.remote.url(), "--allowed-signers", &key.allowed_signers()]);
        command.args(["--approvers=list", "--json"]);
        command
    };
    assert_eq!(
        verify(ana.line() + &bo.line()).exits(0).json()[0]["approvedBy"],
        json!(["bo", "ana"])
    );
    assert_mentions(&verify(ana.line()).exits(1).stdout, "not among the approvers");
}

#[test]
fn push_asks_for_a_keys_passphrase_and_verify_rejects_a_commit_that_nobody_approved() {
    let key = Key::new();
    let ana = Approver::with_key("ana", &["-t", "ed25519", "-a", "1", "-N", "open sesame"]);
    let site = Setup::new().connection(&key.setting()).start();
    let step = stored(&site, "touch new");
    let user = User::new();
    user.write("askpass.txt", "#!/bin/sh\necho open sesame\n");
    user.command("install").args(["askpass.txt", "askpass"]).exits(0);
    let args = [text(&step["jobId"]), "--provenance=statement", "--sign"];
    let mut command = user.with_socket(&site, "push", &args);
    command.arg(ana.key_file()).stdin(Stdio::null()).env("SSH_ASKPASS_REQUIRE", "force");
    command.env("SSH_ASKPASS", "false").exits(2);
    command.env("SSH_ASKPASS", user.path("askpass")).exits(0);

    // This team has no approvers, so its runner has verified nothing.
    user.write("list", ana.line());
    let mut verify = user.sandstep(&["verify", BRANCH, "--statement=statement"]);
    verify
        .args(["--repo", &site.remote.url(), "--allowed-signers", &key.allowed_signers()])
        .exits(0);
    assert_mentions(&verify.arg("--approvers=list").exits(1).stdout, "without a signed approval");
}
