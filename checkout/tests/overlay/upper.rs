//! What a step leaves in its upper directory, and what is read from there.

use std::fs;

use sandstep_checkout::{CollectError, CommitLimits, Reason, Selection};
use sandstep_sandbox::StoppedWorkspace;

use crate::fixture::{ChangesExt, refused, site, site_with, tree};

const NESTED: &[(&str, &str)] =
    &[("x/f", "one\n"), ("x/in/f", "two\n"), ("y/f", "six\n"), ("y/in/f", "ten\n")];

#[tokio::test]
async fn renamed_and_replaced_directories_give_the_tree_of_git_add() {
    for (script, paths) in [
        ("git mv x z", &["x/f", "x/in/f", "z/f", "z/in/f"][..]),
        ("mv x z; mv z x", &[]),
        ("rm -r x; mv y x", &["x/f", "x/in/f", "y/f", "y/in/f"]),
        ("mv x/in z; mv y/in x/in; mv z y/in", &["x/in/f", "y/in/f"]),
        ("rm -r x; mkdir -p x/in; echo one > x/f", &["x/in/f"]),
        ("mkdir -p z/in; echo new > z/f; rm -r x; mv z x", &["x/f", "x/in/f"]),
        ("mv x z; mkdir x; mv z/in x/in; rm -r z", &["x/f"]),
    ] {
        let (remote, _daemon, runner) = site_with(NESTED);
        let step = runner.step("main").await;
        let changes = step.sh(script).changes().await;
        assert_eq!(changes.paths(), paths, "{script}");
        if !paths.is_empty() {
            changes.push("A step").await.unwrap();
        }
        assert_eq!(tree(&remote, "main"), step.tree_by_git(), "{script}");
    }
}

#[tokio::test]
async fn only_paths_with_an_entry_in_the_upper_directory_are_looked_at() {
    let (_remote, _daemon, runner) = site_with(NESTED);
    let step = runner.step("main").await;
    // Nothing but this test can write to a layer. A pass over all files would notice the edit.
    fs::write(runner.list("layers")[0].join("y/in/f"), "behind the overlay's back\n").unwrap();
    assert_eq!(step.sh("echo x >> x/f").changes().await.paths(), ["x/f"]);
    assert_eq!(step.sh("touch y/in/f").changes().await.paths(), ["x/f", "y/in/f"]);
}

#[tokio::test]
async fn attributes_that_overflow_together_with_those_of_a_layer_are_refused() {
    let lines = |name: &str| (0..600).map(|n| format!("* {name}{n}\n")).collect::<String>();
    let (_remote, _daemon, runner) = site_with(&[("a/b/.gitattributes", &lines("deep"))]);
    let step = runner.step("main").await;
    assert_eq!(refused(&step.sh("echo '* one' > .gitattributes").changes().await), []);
    fs::write(step.dir.join(".gitattributes"), lines("top")).unwrap();
    assert_eq!(refused(&step.changes().await), [("a/b/.gitattributes", Reason::Rules)]);
}

#[tokio::test]
async fn upper_directory_is_never_read_as_a_plain_checkout() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    let without_overlay = StoppedWorkspace::without_a_sandbox(step.own_dir.parent().unwrap());
    let outcome = step
        .checkout
        .changes(&without_overlay, CommitLimits::default(), &Selection::default())
        .await;
    assert!(matches!(outcome, Err(CollectError::WrongWorkspace)));
    assert!(step.changes().await.is_empty());
}
