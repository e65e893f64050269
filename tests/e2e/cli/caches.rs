//! `sandstep shell --cache` and `sandstep caches`.

use super::user::{Run, User};
use crate::site::{assert_mentions, repository};

#[test]
fn private_runner_keeps_caches_in_its_state_directory() {
    let (user, remote) = (User::new(), repository());
    let shell = |state: &[&str], command: &str| {
        let mut step = user.private("shell", &["--repo", &remote.url(), "--cache", "deps"]);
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
