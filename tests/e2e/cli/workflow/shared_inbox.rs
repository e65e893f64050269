//! Real processes of other users see and answer questions, through the socket of `sandstep serve`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::unistd::{Uid, getegid, geteuid};
use sandstep_testkit::{Approver, Service, as_root};
use serde_json::{Value, json};

use super::serving::{approval, work};
use super::{SPEC, approval_of_edit, end, node, push_of_edit};
use crate::cli::user::{Run, SANDSTEP, User};
use crate::delivery::fixture::site_with_approvers;
use crate::site::{Setup, assert_mentions, text};

/// Accounts that every system has.
const DAEMON: u32 = 1;
const NOBODY: u32 = 65_534;
const WITHOUT_ACCOUNT: u32 = 61_007;

fn share(owner: &User) -> Service {
    let group = getegid().to_string();
    Service::start(&mut owner.sandstep(&["serve", "--listen=inbox.sock", "--group", &group]))
}

/// `sandstep` as another user, who may be in the socket's group.
fn as_user(owner: &User, uid: u32, is_member: bool, args: &[&str]) -> Command {
    let groups =
        if is_member { format!("--groups={}", getegid()) } else { "--clear-groups".into() };
    let mut command = as_root("setpriv");
    command.args([format!("--reuid={uid}"), "--regid=61000".into(), groups]);
    command.arg(SANDSTEP).args(args).current_dir(owner.path(""));
    command
}

fn account(uid: Uid) -> String {
    nix::unistd::User::from_uid(uid).ok().flatten().expect("an account").name
}

/// The reply to a request that our own client would not send.
fn send(owner: &User, request: impl ToString) -> Value {
    let mut stream = UnixStream::connect(owner.path("inbox.sock")).expect("connect");
    stream.write_all(request.to_string().as_bytes()).expect("send the request");
    stream.shutdown(Shutdown::Write).expect("end the request");
    let mut reply = String::new();
    stream.read_to_string(&mut reply).expect("read the reply");
    serde_json::from_str(&reply).expect("JSON")
}

#[test]
fn members_of_the_group_answer_under_their_own_names_and_the_run_goes_on() {
    let mut ask = approval("1h", "a");
    ask["approverCount"] = json!({"literal": 2});
    let owner = User::with_spec_to_serve(json!({"ask": ask, "a": work("end"), "end": end("a")}));
    let input = r#"--input={"shown": "v2", "private": "hunter2"}"#;
    owner.sandstep(&["run", SPEC, "--detach", input]).exits(0);
    let id = owner.latest_run_id();
    let _server = share(&owner);

    let inbox = ["inbox", "--via=inbox.sock"];
    let shown = as_user(&owner, NOBODY, true, &inbox).exits(0).stdout;
    assert_mentions(&shown, "> v2");
    assert_mentions(&shown, &format!("answer {id} 1 --via {}", owner.path("inbox.sock").display()));
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_mentions(&as_user(&owner, NOBODY, false, &inbox).exits(1).stderr, "Permission denied");
    let direct = ["runs", "--run-dir=.local/state/sandstep/runs"];
    assert_mentions(&as_user(&owner, NOBODY, true, &direct).exits(2).stderr, "Permission denied");

    let approve = ["answer", &id[..4], "--approve", "--via=inbox.sock"];
    let by = |uid| as_user(&owner, uid, true, &approve);
    as_user(&owner, NOBODY, false, &approve).exits(1);
    assert_mentions(&by(WITHOUT_ACCOUNT).exits(2).stderr, "has no user account");
    assert_mentions(&by(NOBODY).arg("--as=ana").exits(2).stderr, "leave out --as");
    assert_eq!(by(NOBODY).exits(0).json()["status"], "WAITING");
    assert_mentions(&by(NOBODY).exits(2).stderr, "has approved already");
    by(DAEMON).exits(0);

    let answers =
        [NOBODY, DAEMON].map(|uid| json!({"by": account(uid.into()), "reply": "approve"}));
    assert_eq!(owner.wait_for_success()["steps"][0]["question"]["answers"], json!(answers));
    assert_mentions(&by(DAEMON).exits(1).stderr, "asking nobody anything");
}

#[test]
fn caller_can_only_give_an_answer_that_fits_and_learns_no_result() {
    let options = json!([{"label": "S", "value": "s", "next": "end"}, {"label": "L", "value": "l", "next": "end"}]);
    let owner = User::with_spec_to_serve(json!({
        "pick": {"type": "humanDecision", "title": "Size?", "options": options, "timeout": "1h", "onTimeout": "end"},
        "end": end("nodes.pick.output.resolvedBy"),
    }));
    owner.sandstep(&["run", SPEC, "--detach"]).exits(0);
    let id = owner.latest_run_id();
    let _server = share(&owner);
    let choose = |run: &str, step: u64, value: &str| {
        let answer = json!({"by": "someone else", "reply": {"choose": value}});
        let request = json!({"answer": {"run": run, "step": step, "answer": answer}});
        json!({"version": 1, "request": request}).to_string()
    };
    for (request, cause) in [
        (choose(&id, 1, "xl"), "not one of the options"),
        (choose(&id, 2, "s"), "step 2 is not waiting"),
        (choose("../x", 1, "s"), "this inbox has no run with that id"),
        (json!({"version": 1, "request": {"cancel": {"run": id}}}).to_string(), "malformed"),
        (json!({"version": 2, "request": 5}).to_string(), "this server reads version 1"),
        (String::new(), "malformed"),
        (" ".repeat((1 << 20) + 1), "the limit of 1 MiB"),
    ] {
        assert_mentions(&send(&owner, request)["Err"]["message"].to_string(), cause);
    }
    let reply = send(&owner, choose(&id, 1, "s"));
    assert_eq!(reply, json!({"Ok": {"id": id, "status": "SUCCESS", "result": null}}));
    assert_eq!(owner.latest_run()["result"]["value"], account(geteuid()));
}

#[test]
fn run_with_approvers_takes_only_their_signatures_through_the_socket() {
    let ana = Approver::new("ana");
    let site = site_with_approvers(Setup::new(), &[&ana]);
    let owner = User::with_spec_to_serve(json!({
        "edit": node("shell", "echo proposed >new", json!({"push": false, "next": "ask"})),
        "ask": approval_of_edit(),
        "push": push_of_edit(json!({})),
        "end": end("nodes.push.output"),
    }));
    owner.write("people", ana.line());
    owner.run_on(&site, &["--detach", "--branch=work", "--approvers=people"]).exits(0);
    let _server = share(&owner);
    let inbox = owner.sandstep(&["inbox", "--json", "--via=inbox.sock"]).exits(0).json();
    let read_patch = text(&inbox["questions"][0]["patchCommand"]);
    assert_mentions(&owner.paste(read_patch).exits(0).stdout, "+proposed");

    let unsigned = json!({"run": owner.latest_run_id(), "step": 2, "answer": {"reply": "approve"}});
    let refusal = send(&owner, json!({"version": 1, "request": {"answer": unsigned}}));
    assert_mentions(&refusal["Err"]["message"].to_string(), "only signed answers");
    let sign = |by: &Approver, status| {
        let mut answer =
            owner.on_latest_run("answer", &["--approve", "--via=inbox.sock", "--sign"]);
        answer.arg(by.key_file()).exits(status).stderr
    };
    assert_mentions(&sign(&Approver::new("ana"), 2), "not among the approvers");
    sign(&ana, 0);
    let pushed = owner.wait_for_success()["result"]["value"].take();
    assert_eq!(pushed["committedSha"], site.remote.tip("work").unwrap());
    assert_eq!(site.job(&pushed["jobId"])["approver"], "ana");
}
