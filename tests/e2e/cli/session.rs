//! `sandstep session`, without a terminal.

use std::fs::File;
use std::process::Command;

use super::terminal::{TERMINAL_ESCAPES, on_terminal};
use super::user::{Run, User};
use crate::site::{Site, assert_mentions};
use crate::step::{BRANCH, busybox};

pub fn session_command(user: &User, site: &Site, verb: &str, args: &[&str]) -> Command {
    let mut command = user.sandstep(&["session", verb, "--socket"]);
    command.arg(site.runner.socket()).args(args);
    command
}

#[test]
fn a_user_opens_a_session_works_in_it_commits_and_closes_it() {
    let user = User::new();
    let site = Site::start();
    let flags = ["--connection", "site", "--image", busybox(), "--branch", BRANCH];
    let opened = session_command(&user, &site, "open", &flags).exits(0).stdout;
    let id = &opened[..18];
    let session =
        |verb, args: &[&str]| session_command(&user, &site, verb, &[&[id], args].concat());
    assert_mentions(&session_command(&user, &site, "list", &[]).exits(0).stdout, opened.trim());

    let printed = session("exec", &["--", "echo out; echo err >&2; exit 7"]).exits(7);
    assert_eq!([printed.stdout, printed.stderr], ["out\n", "err\n"]);
    assert_mentions(
        &session("exec", &["--timeout", "100ms", "--", "sleep", "999"]).exits(124).stderr,
        "time limit",
    );
    user.write("input", b"\xff\0");
    let input = || File::open(user.path("input")).unwrap();
    assert_eq!(
        session("exec", &["-i", "--", "od", "-An", "-tx1"]).stdin(input()).exits(0).stdout,
        " ff 00\n"
    );
    let unreadable = File::open(user.path("tmp")).unwrap();
    assert_mentions(
        &session("exec", &["-i", "--", "cat"]).stdin(unreadable).exits(125).stderr,
        "read stdin",
    );
    session("write", &["copy"]).stdin(input()).exits(0);
    assert_eq!(session("read", &["copy"]).output().unwrap().stdout, b"\xff\0");

    assert_mentions(&session("exec", &["--", "cat copy"]).exits(0).stderr, "not UTF-8");
    let number = session("exec", &["--background", "--", "sleep 999"]).exits(0).stdout;
    assert_mentions(&session("commands", &[]).exits(0).stdout, "running");
    assert_mentions(&session("commands", &["--kill", number.trim()]).exits(0).stdout, "exit 137");
    session("commands", &["--follow", number.trim()]).exits(137);

    assert_mentions(&session("diff", &[]).exits(0).stdout, "b/copy");
    let output = session("commit", &["-m", "Add a copy"]).exits(0).json();
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());

    let escapes = format!("echo '{TERMINAL_ESCAPES}' | tee left-over");
    for command in [
        session("exec", &["--", &escapes]),
        session("diff", &[]),
        session("read", &["left-over"]),
        session("commands", &[]),
    ] {
        let screen = on_terminal(command);
        assert!(screen.contains("visible") && !screen.contains('\u{1b}'), "{screen:?}");
    }
    let state_dir = site.runner.state_dir().display().to_string();
    let audit = user.sandstep(&["audit", "--state-dir", &state_dir, "--event", "command"]).exits(0);
    assert_mentions(&audit.stdout, "command 3; od -An -tx1");

    assert_eq!(session("close", &["--patch", "rest.patch"]).exits(0).json()["state"], "passed");
    assert_mentions(&std::fs::read_to_string(user.path("rest.patch")).unwrap(), "b/left-over");
    assert_mentions(&session("exec", &["--", "true"]).exits(125).stderr, "the session has ended");
    assert_mentions(&session("shell", &[]).exits(125).stderr, "needs a terminal");
}
