//! Pushes that race or are refused. A step's work either lands or comes back as a patch.

use std::fs;

use sandstep_testkit::HOLD;
use sandstep_testkit::git::GitDaemon;
use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

const EDIT: &str = "echo edited >README.md";

fn behind_git_daemon(limits: &str) -> (Site, GitDaemon) {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    (Setup::on(remote).url(server.url()).limits(limits).start(), server)
}

/// Runs [`EDIT`], and `meanwhile` between its checkout and its push.
fn edit_while(site: &Site, meanwhile: impl FnOnce()) -> Value {
    let call = site.submit(&Step::shell(&format!("{EDIT}; {HOLD}")));
    let held = site.runner.held();
    meanwhile();
    held.release();
    call.answer().ok()
}

#[track_caller]
fn assert_edit_kept_as_patch(site: &Site, output: &Value, reason: &str) {
    assert_eq!(output["passed"], false, "{output}");
    assert_eq!((&output["exitCode"], &output["persisted"]), (&json!(0), &json!(false)));
    assert!(output.get("committedSha").is_none(), "{output}");
    assert_mentions(text(&output["summary"]), reason);
    let clone = site.patched_clone(output, "main");
    let patched = fs::read_to_string(clone.path().join("README.md"));
    assert_eq!(patched.expect("read the patched file"), "edited\n");
}

#[test]
fn refusing_hook_is_not_taken_for_success() {
    let (site, _server) = behind_git_daemon("");
    site.remote.set_hook("pre-receive", "echo frozen until Monday >&2; exit 1");
    assert_edit_kept_as_patch(&site, &site.run(&Step::shell(EDIT)).ok(), "frozen until Monday");
    assert_eq!(site.remote.tip(BRANCH), None);

    site.remote.remove_hook("pre-receive");
    site.passes(&Step::shell(EDIT));
}

#[test]
fn protected_path_is_not_pushed() {
    let site = Setup::new().team("protected_paths = [\"src/**\"]").start();
    for touch in ["touch src/new", "rm src/app.txt"] {
        let output = site.run(&Step::shell(&format!("{EDIT}; {touch}"))).ok();
        assert_edit_kept_as_patch(&site, &output, touch.split_once(' ').unwrap().1);
    }
    assert_eq!(site.remote.tip(BRANCH), None);
    site.passes(&Step::shell(EDIT));
}

#[test]
fn branch_outside_push_branches_is_not_pushed() {
    let site = Setup::new().team("push_branches = [\"auto/**\"]").start();
    let main = site.remote.tip("main");
    let output = site.run(&Step::shell(EDIT).with("branch", "main")).ok();
    assert_edit_kept_as_patch(&site, &output, "push_branches");
    assert_eq!(site.remote.tip("main"), main);

    site.passes(&Step::shell("cat README.md").with("branch", "main"));
    site.passes(&Step::shell(EDIT));
}

#[test]
fn conflict_leaves_the_other_commit_alone() {
    let (site, _server) = behind_git_daemon("");
    let output = edit_while(&site, || drop(site.remote.commit(BRANCH, &[("README.md", "mine\n")])));
    assert_edit_kept_as_patch(&site, &output, "README.md");
    assert_eq!(site.remote.read(BRANCH, "README.md"), "mine\n");
}

#[test]
fn change_goes_on_top_of_a_branch_that_moved_elsewhere() {
    let (site, _server) = behind_git_daemon("");
    let mut other = String::new();
    let output = edit_while(&site, || other = site.remote.commit(BRANCH, &[("other", "x")]));
    assert_eq!((&output["passed"], &output["rebased"]), (&json!(true), &json!(true)), "{output}");
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(site.remote.git(&["rev-parse", &format!("{BRANCH}^")]), other);
    assert_eq!(site.remote.files(BRANCH), ["README.md", "other", "src/app.txt"]);
}

#[test]
fn commit_removed_during_the_step_is_not_brought_back() {
    let (site, _server) = behind_git_daemon("");
    site.remote.commit(BRANCH, &[("mistake", "x")]);
    let output = edit_while(&site, || drop(site.remote.git(&["branch", "-f", BRANCH, "main"])));
    assert_eq!(output["passed"], true, "{output}");
    assert_eq!(site.remote.files(BRANCH), ["README.md", "src/app.txt"]);
    assert_eq!(site.remote.git(&["rev-list", "--count", &format!("main..{BRANCH}")]), "1");
}

#[test]
fn server_that_dies_during_the_step_loses_no_work() {
    let (site, server) = behind_git_daemon("");
    let output = edit_while(&site, || drop(server));
    assert_edit_kept_as_patch(&site, &output, "the git server cannot be reached");

    site.run(&Step::shell(EDIT)).error("CHECKOUT_FAILED");
    site.runner.assert_nothing_left();
}

#[test]
fn twenty_steps_on_one_branch_all_land() {
    let (site, _server) = behind_git_daemon("running_jobs = 20");
    let step = |n| Step::shell(&format!("echo {n} >file-{n}")).with("memory", "64m");
    let calls: Vec<_> = (0..20).map(|n| site.submit(&step(n))).collect();
    for (n, call) in calls.into_iter().enumerate() {
        let output = call.answer().ok();
        assert_eq!(output["passed"], true, "{output}");
        assert_eq!(output["filesChanged"], json!([format!("file-{n}")]));
        assert_eq!(site.remote.read(BRANCH, &format!("file-{n}")), format!("{n}\n"));
    }
    assert_eq!(site.remote.git(&["rev-list", "--count", &format!("main..{BRANCH}")]), "20");
    site.runner.assert_nothing_left();
}
