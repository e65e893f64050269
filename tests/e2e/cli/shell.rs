//! `sandstep shell`: what is pushed, and where the changes go when nothing is.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use sandstep_testkit::git::{HttpServer, Remote, SshServer, git};
use serde_json::json;

use super::user::{Run, User};
use crate::site::{Site, assert_mentions, repository, text};

/// The content of `new.txt` after `git apply` of a patch to a fresh clone.
fn applied(remote: &Remote, patch: &Path) -> String {
    let clone = tempfile::tempdir().expect("make a directory");
    git(clone.path(), &["clone", "--quiet", &remote.url(), "."]);
    git(clone.path(), &["apply", &patch.to_string_lossy()]);
    fs::read_to_string(clone.path().join("new.txt")).expect("the patch adds new.txt")
}

#[test]
fn one_command_pushes_a_commit_to_a_new_branch_and_leaves_nothing() {
    let user = User::new();
    let remote = repository();
    let script = "echo working; echo hi > new.txt; echo [1] > $SANDSTEP_OUTPUT";
    let printed =
        user.on_private_runner("shell", &["--repo", &remote.url(), "--", script]).exits(0);
    let output = printed.json();
    assert_eq!(output["result"], json!([1]));
    let branch = text(&output["branch"]);
    assert!(branch.starts_with("auto/"), "{branch}");
    assert_eq!(remote.tip(branch).as_deref(), Some(text(&output["committedSha"])));
    assert_eq!(remote.read(branch, "new.txt"), "hi\n");
    assert_mentions(&printed.stderr, "working\n");
    user.assert_no_temporary_files();
}

#[test]
fn flags_stay_text_in_the_generated_policy() {
    let user = User::new();
    let remote = repository();
    remote.commit("next", &[("next.txt", "")]);
    let name = r#"my "site" \ '''é''' #1"#;
    symlink(remote.path(), user.path(name)).unwrap();
    let author = r#"A "B" C''' # <a@example.com>"#;
    let flags = ["--repo", name, "--author", author, "--base-branch", "next", "--branch", "work"];
    user.on_private_runner("shell", &flags).args(["--", "rm next.txt"]).exits(0);
    assert_eq!(remote.git(&["log", "-1", "--format=%an <%ae>", "work"]), author);

    let mut smuggling =
        user.on_private_runner("shell", &["--repo", name, "--allow-image", "a\", \"b/*"]);
    assert_mentions(&smuggling.args(["--", "true"]).exits(2).stderr, "not a valid image name");
}

#[test]
fn credential_flags_reach_https_and_ssh_servers() {
    let user = User::new();
    let remote = repository();
    let https = HttpServer::https(&remote);
    user.write("token", format!("\u{feff}{}\r\n", HttpServer::TOKEN));
    let mut command =
        user.on_private_runner("shell", &["--repo", &https.url(), "--token-file", "token"]);
    command.arg("--ca-file").arg(https.ca_file());
    command.args(["--branch", "work", "--", "touch https"]).exits(0);

    let ssh = SshServer::serve(&remote);
    fs::create_dir(user.path(".ssh")).unwrap();
    fs::copy(ssh.known_hosts_file(), user.path(".ssh/known_hosts")).unwrap();
    let mut command = user.on_private_runner("shell", &["--repo", &ssh.url(), "--branch", "work"]);
    command.arg("--ssh-key-file").arg(ssh.key_file()).args(["--", "touch ssh"]).exits(0);
    assert_eq!(remote.files("work"), ["README.md", "https", "src/app.txt", "ssh"]);
}

#[test]
fn several_words_are_a_program_and_its_arguments() {
    let user = User::new();
    let site = Site::start();
    let words = ["--branch", "work", "--", "touch", "a b", "it's", "$HOME", "*", ";", "é"];
    let output = user.on_standing_runner(&site, "shell", &words).exits(0).json();
    assert_eq!(output["filesChanged"], json!(["$HOME", "*", ";", "a b", "it's", "é"]));
}

#[test]
fn failed_step_exits_1_with_its_result() {
    let user = User::new();
    let site = Site::start();
    let printed =
        user.on_standing_runner(&site, "shell", &["--", "printf oops >&2; exit 7"]).exits(1);
    assert_eq!(printed.json()["exitCode"], 7);
    assert!(printed.stderr.starts_with("oops\nsandstep: "), "{printed:?}");
    let slow =
        user.on_standing_runner(&site, "shell", &["--timeout", "1s", "--", "sleep 600"]).exits(1);
    assert_eq!(slow.json()["exitCode"], 124);
}

#[test]
fn refused_push_outlives_the_private_runner_as_a_patch() {
    let user = User::new();
    let remote = repository();
    remote.set_hook("pre-receive", "exit 1");
    let server = HttpServer::http(&remote);
    let mut command = user.on_private_runner("shell", &["--repo", &server.url(), "--token-file"]);
    let printed = command.arg(server.token_file()).args(["--", "echo hi > new.txt"]).exits(1);
    let output = printed.json();
    let patch = text(&output["patchFile"]);
    assert_eq!(output["persisted"], false);
    assert!(Path::new(patch).starts_with(user.path(".local/state/sandstep")), "{patch}");
    assert_mentions(&printed.stderr, patch);
    user.assert_no_temporary_files();
    assert_eq!(applied(&remote, Path::new(patch)), "hi\n");
}

#[test]
fn no_push_writes_the_patch_where_asked() {
    let user = User::new();
    let site = Site::start();
    let flags = ["--branch", "work", "--no-push", "--patch", "out.patch", "--"];
    let output =
        user.on_standing_runner(&site, "shell", &flags).arg("echo hi > new.txt").exits(0).json();
    assert_eq!(output["patchFile"], "out.patch");
    assert_eq!(site.remote.tip("work"), None);

    let idle = user.on_standing_runner(&site, "shell", &flags).arg("true").exits(0);
    assert_mentions(&idle.stderr, "out.patch was not written");
    assert_eq!(applied(&site.remote, &user.path("out.patch")), "hi\n");
}

#[test]
fn state_is_kept_when_the_patch_can_be_saved_nowhere() {
    let user = User::new();
    let remote = repository();
    user.write(".local", "a file where the directory should be");
    symlink("missing/out.patch", user.path("out.patch")).unwrap();
    let flags = ["--repo", &remote.url(), "--no-push", "--patch", "out.patch"];
    let printed =
        user.on_private_runner("shell", &flags).args(["--", "echo hi > new.txt"]).exits(1);
    let state = user.temporary_files()[0].join("state").display().to_string();
    assert_mentions(&printed.stderr, &state);
    let output = printed.json();
    let mut logs =
        user.sandstep(&["logs", "--state-dir", &state, "--patch", text(&output["jobId"])]);
    user.write("rescued.patch", logs.exits(0).stdout);
    assert_eq!(applied(&remote, &user.path("rescued.patch")), "hi\n");
}
