//! `paths` and `trackedOnly` decide which changes count, and the others are listed.

use sandstep_checkout::{Changes, CommitLimits, Selection};
use sandstep_policy::PathGlob;

use crate::fixture::{ChangesExt, Step, site, site_with};

async fn select(step: &Step, globs: Option<&[&str]>, tracked_only: bool) -> Changes {
    let globs =
        globs.map(|globs| globs.iter().map(|glob| PathGlob::parse(glob).unwrap()).collect());
    // What is left out must not count towards the limits.
    let limits = CommitLimits { files: 3, bytes: 100 };
    step.try_selected(limits, &Selection { globs, tracked_only, ..Selection::default() })
        .await
        .unwrap()
}

fn left_out(changes: &Changes) -> Vec<&str> {
    changes.unselected().named.iter().map(String::as_str).collect()
}

#[tokio::test]
async fn what_is_left_out_is_listed_and_is_neither_counted_nor_refused() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("rm a.txt; echo 2 >> dir/b.txt; echo > dir/new; mkdir build; seq 999 > build/out");
    step.sh("git init -q build/vendored; truncate -s 1G build/sparse");
    let build = ["build/out", "build/sparse", "build/vendored"];

    let tracked = select(&step, None, true).await;
    assert_eq!(tracked.paths(), ["a.txt", "dir/b.txt"]);
    assert_eq!(left_out(&tracked), [&build[..], &["dir/new"]].concat());
    assert!(tracked.objection().await.is_none());

    let in_dir = select(&step, Some(&["dir"]), false).await;
    assert_eq!(in_dir.paths(), ["dir/b.txt", "dir/new"]);
    assert_eq!(left_out(&in_dir), [&["a.txt"], &build[..]].concat());

    assert_eq!(select(&step, Some(&["*.txt"]), false).await.paths(), ["a.txt"]);
    assert_eq!(select(&step, Some(&["./dir/**"]), true).await.paths(), ["dir/b.txt"]);
    assert!(select(&step, Some(&["build/v*"]), false).await.refused_paths().is_some());
}

#[tokio::test]
async fn a_file_that_was_only_touched_is_not_listed() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("echo one > a.txt; echo owt > dir/b.txt");
    assert_eq!(left_out(&select(&step, Some(&["other"]), false).await), ["dir/b.txt"]);
}

#[tokio::test]
async fn a_selected_file_cannot_displace_one_that_is_left_out() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("rm a.txt; mkdir a.txt; echo > a.txt/in.rs");
    let changes = select(&step, Some(&["**/*.rs"]), false).await;
    assert!(changes.is_empty());
    assert_eq!(left_out(&changes), ["a.txt"]);
    assert_eq!(select(&step, Some(&["a.txt"]), false).await.paths(), ["a.txt", "a.txt/in.rs"]);
}

#[tokio::test]
async fn attributes_that_the_commit_keeps_apply_whatever_the_step_did_to_them() {
    let (_remote, _daemon, runner) = site_with(&[(".gitattributes", "*.key filter=git-crypt\n")]);
    for script in ["rm .gitattributes", ": > .gitattributes"] {
        let step = runner.step("main").await;
        step.sh(script).sh("echo plain > a.key");
        assert!(select(&step, Some(&["a.key"]), false).await.refused_paths().is_some());
        assert!(select(&step, Some(&["a.key", ".git*"]), false).await.refused_paths().is_none());
    }
}
