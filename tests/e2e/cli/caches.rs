//! `sandstep shell --cache` and `sandstep caches`.

use super::user::{Run, SANDSTEP, User};
use crate::site::{assert_mentions, repository};

#[test]
fn private_runner_keeps_caches_in_its_state_directory() {
    let user = User::new();
    let remote = repository();
    let shell = |state: &[&str], command: &str| {
        let mut step =
            user.on_private_runner("shell", &["--repo", &remote.url(), "--cache", "deps"]);
        step.args(state).args(["--", command]);
        step
    };
    assert_mentions(&shell(&[], "true").exits(2).stderr, "--state-dir");

    let state = ["--state-dir", "state"];
    shell(&state, "touch ~/a").exits(0);
    shell(&state, "test -e ~/a").exits(0);
    assert_mentions(&shell(&state, "rm -r ~").exits(0).stderr, "the cache was not saved");

    let caches = |args: &[&str]| user.sandstep(&["caches"]).args(state).args(args).exits(0);
    assert_mentions(&caches(&[]).stdout, "deps");
    assert_mentions(&caches(&["other", "--clear"]).stderr, "copies removed: 0");
    assert_mentions(
        &caches(&["deps", "--connection", "local", "--clear"]).stderr,
        "copies removed: 2",
    );
    assert_eq!(caches(&["--json"]).json()["caches"], serde_json::json!([]));
    shell(&state, "test ! -e ~/a").exits(0);
}

#[test]
fn restored_files_keep_their_modes_whatever_the_runners_umask() {
    let user = User::new();
    let remote = repository();
    let shell = |umask: &str, command: &str| {
        let flags = ["--repo", &remote.url(), "--cache", "deps", "--state-dir", "state", "--"];
        let step = user.on_private_runner("shell", &flags);
        let mut wrapper = user.command("sh");
        wrapper.args(["-c", &format!("umask {umask}; exec \"$@\""), "sh", SANDSTEP]);
        wrapper.args(step.get_args()).arg(command).exits(0).stderr
    };
    shell("022", "cd; mkdir -m 750 d; touch d/f d/x; chmod 664 d/f; chmod 755 d/x");
    for umask in ["077", "000"] {
        assert_mentions(&shell(umask, "cd; echo $(stat -c %a . d d/f d/x)"), "755 750 664 755");
    }
}
