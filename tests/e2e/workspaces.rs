//! A checkout behaves the same whether it is an overlay or a plain directory.
//!
//! On the native backend, as root, it is an overlay, and steps share the layers below it.

use sandstep_testkit::HOLD;

use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, git_image};

fn with_git(command: &str) -> Step {
    Step::shell(command).image(&git_image())
}

#[test]
fn directory_moved_by_git_is_committed_and_the_next_status_is_clean() {
    let site = Site::start();
    let moved = site.printed(&with_git("mkdir lib; git mv src lib/code; git status --porcelain"));
    assert_eq!(moved, "R  src/app.txt -> lib/code/app.txt");
    assert_eq!(site.remote.files(BRANCH), ["README.md", "lib/code/app.txt"]);

    // `git diff-files` lists every file whose stat data differs from the index.
    let status = "git diff-files; git status --porcelain --ignored; git log --oneline | wc -l; ls";
    assert_eq!(site.printed(&with_git(status)), "2\nREADME.md\nlib");
}

#[test]
fn many_steps_in_a_row_each_see_the_commit_of_the_one_before() {
    let site = Site::start();
    // This is more commits than a stack has room for layers.
    for round in 0..12 {
        let command = format!(
            "git diff-files; cat src/app.txt; ls | xargs; rm -f round*; echo >round{round}
             echo {round} >src/app.txt"
        );
        let expected = match round {
            0 => "one\nREADME.md src".to_owned(),
            _ => format!("{0}\nREADME.md round{0} src", round - 1),
        };
        assert_eq!(site.printed(&with_git(&command)), expected);
    }
}

#[test]
fn step_changes_nothing_for_a_step_beside_it_or_after_it() {
    let site = Site::start();
    let look = "cat README.md src/app.txt; ls | xargs; git fsck 2>&1; git status --porcelain";
    let untouched = site.printed(&with_git(look));
    assert_eq!(untouched, "hello\none\nREADME.md src");

    let vandal = format!(
        "set -e; echo spoilt >README.md; rm -r src; echo >new; : >.git/index
         for file in .git/objects/pack/*; do echo >$file; done; {HOLD}; exit 3"
    );
    let call = site.submit(&Step::shell(&vandal));
    let held = site.runner.held();
    assert_eq!(site.printed(&with_git(look)), untouched);
    held.release();
    assert_eq!(call.answer().ok()["exitCode"], 3);
    assert_eq!(site.printed(&with_git(look)), untouched);
}

/// A repository with a file of 6 MB, and a runner that allows a workspace of 10 MiB.
fn nearly_full_site() -> Site {
    let remote = repository();
    remote.commit("main", &[("large", &"x".repeat(6_000_000))]);
    Setup::on(remote).limits("workspace_bytes = '10m'").start()
}

#[track_caller]
fn assert_fits(site: &Site, command: &str) {
    let step = Step::shell(&format!("set -e; {command}; {HOLD}")).with("push", false);
    let output = site.run_until_measured(&step).ok();
    assert_eq!(output["passed"], true, "{output}");
}

#[track_caller]
fn assert_is_stopped(site: &Site, command: &str) {
    let step = Step::shell(&format!("set -e; {command}; sleep 600")).with("timeoutMs", 60_000);
    assert_mentions(text(&site.fails(&step)["summary"]), "workspace");
}

#[test]
fn workspace_limit_counts_the_checked_out_files_that_the_step_still_has() {
    let site = nearly_full_site();
    assert_fits(&site, "echo >>large");
    assert_fits(&site, "rm large; head -c 6000000 /dev/zero >.git/new");
    assert_is_stopped(&site, "head -c 6000000 /dev/zero >.git/new");
    assert_is_stopped(&site, "head -c 6000000 /dev/zero >$HOME/new");
}

#[test]
fn deleted_file_of_the_checkout_counts_while_it_is_open() {
    let site = nearly_full_site();
    assert_fits(&site, "exec 3>hidden; rm hidden; head -c 1000000 /dev/zero >&3");
    assert_is_stopped(&site, "exec 3>hidden; rm hidden; head -c 6000000 /dev/zero >&3");
}
