//! Trees that a step, or an earlier commit, has made to mislead the runner.

use std::fs;

use sandstep_checkout::{CheckoutError, Reason};
use sandstep_sandbox::remove_tree;
use sandstep_testkit::git::Remote;

use crate::fixture::{ChangesExt, refused, sh, site};

#[tokio::test]
async fn nothing_planted_in_dot_git_is_obeyed() {
    let (remote, _daemon, runner) = site();
    let decoy = Remote::empty();
    let step = runner.step("main").await;
    let marker = runner.state().with_file_name("ran");
    let decoy_url = decoy.url();
    step.sh(&format!(
        "git config filter.x.clean 'touch {0}; cat'
         git config core.fsmonitor 'touch {0}; false'
         git config remote.origin.pushurl {decoy_url}
         echo '*' > .git/info/exclude
         echo '* filter=x' > .gitattributes
         echo changed > a.txt",
        marker.display()
    ));
    step.changes().await.push("A step").await.unwrap();
    assert_eq!(remote.files("main"), [".gitattributes", "a.txt", "dir/b.txt"]);
    assert!(!marker.exists());
    assert_eq!(decoy.tip("main"), None);

    step.tree_by_git();
    assert!(marker.exists(), "git itself obeys what was planted");
}

#[tokio::test]
async fn links_are_not_followed_for_content_rules_or_removal() {
    let (remote, _daemon, runner) = site();
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("b.txt"), "*\n").unwrap();
    let step = runner.step("main").await;
    let path = outside.path().display();
    step.sh(&format!("rm -r dir; ln -s {path} dir; ln -s {path}/b.txt .gitignore; echo x > new"));
    step.changes().await.push("A step").await.unwrap();
    assert_eq!(remote.files("main"), [".gitignore", "a.txt", "dir", "new"]);
    assert_eq!(remote.read("main", "dir"), path.to_string());
    let own_dir = step.own_dir.clone();
    drop(step);
    remove_tree(&own_dir).unwrap();
    assert!(outside.path().join("b.txt").exists() && !own_dir.exists());
}

#[tokio::test]
async fn other_spellings_of_dot_git_are_refused() {
    let (_remote, _daemon, runner) = site();
    for name in [".GIT", ".git.", ".git ", "GIT~1", ".g\u{200c}it", ".git::$DATA", r"x\.git"] {
        let changes =
            runner.run("main", &format!("mkdir '{name}'; echo x > '{name}/config'")).await;
        assert_eq!(refused(&changes), [(name, Reason::ReservedName)]);
    }
    let changes = runner.run("main", "ln -s a.txt .gitmodules").await;
    assert_eq!(refused(&changes), [(".gitmodules", Reason::ReservedName)]);
    runner.push("main", "mkdir .github; echo x > .github/config; echo > .gitmodules").await;
}

#[tokio::test]
async fn pipes_are_never_opened() {
    let (_remote, _daemon, runner) = site();
    let script = "mkfifo .gitignore .gitattributes new; rm a.txt; mkfifo a.txt; echo x > dir/b.txt";
    let changes = runner.run("main", script).await;
    assert_eq!(refused(&changes), [("a.txt", Reason::SpecialFile)]);
    assert_eq!(changes.paths(), ["dir/b.txt"]);
}

#[tokio::test]
async fn unreadable_files_are_not_taken_for_deleted() {
    let (_remote, _daemon, runner) = site();
    let changes = runner.run("main", "echo x > dir/c; chmod 0 dir/c dir/b.txt dir .").await;
    assert_eq!(changes.paths(), ["dir/c"]);
}

#[tokio::test]
async fn oversized_files_paths_and_rules_are_refused_by_name() {
    let (_remote, _daemon, runner) = site();
    let script = "truncate -s 1T sparse; mkdir big stars; truncate -s 1T big/.gitattributes
                  echo '**/a/**/a/**/a/**/a/**/a' > stars/.gitignore; echo x > fine";
    let changes = runner.run("main", script).await;
    let expected = [
        ("big/.gitattributes", Reason::Rules),
        ("sparse", Reason::TooLarge),
        ("stars/.gitignore", Reason::Rules),
    ];
    assert_eq!(refused(&changes), expected);
    assert_eq!(changes.paths(), ["fine"]);

    let deep = |depth| format!("mkdir -p {0}; echo x > {0}f", "d/".repeat(depth));
    assert_eq!(refused(&runner.run("main", &deep(300)).await)[0].1, Reason::TooDeep);
    runner.push("main", &deep(128)).await;
    assert!(runner.step("main").await.changes().await.is_empty());
}

#[tokio::test]
async fn patterns_made_to_backtrack_do_not_hang_the_walk() {
    let (_remote, _daemon, runner) = site();
    let name = "a".repeat(200);
    let patterns = ["*a", "*?", "*[a]", r"*\a", "**a"].map(|unit| unit.repeat(30));
    let rules: String = patterns.iter().map(|p| format!("{p}b\n/{p}b/x\n**/{p}/b\n")).collect();
    let script = format!("printf %s '{rules}' > .gitignore; mkdir {name}; echo > {name}/{name}");
    assert_eq!(runner.run("main", &script).await.paths().len(), 2);
}

#[tokio::test]
async fn longest_link_does_not_spoil_the_branch_for_later_steps() {
    let (_remote, _daemon, runner) = site();
    runner.push("main", &format!("ln -s {} link", "x".repeat(4095))).await;
    assert!(runner.step("main").await.dir.join("link").is_symlink());
}

/// Points `main` at a tree of these `(mode, name, id)` entries, which git would not make.
fn craft(remote: &Remote, entries: &[(&str, &str, &str)]) {
    let mut tree = Vec::new();
    for (mode, name, id) in entries {
        tree.extend(format!("{mode} {name}\0").bytes());
        tree.extend((0..40).step_by(2).map(|at| u8::from_str_radix(&id[at..at + 2], 16).unwrap()));
    }
    fs::write(remote.path().join("crafted"), tree).unwrap();
    let tree = remote.git(&["hash-object", "-w", "--literally", "-t", "tree", "crafted"]);
    let commit = remote.git(&["commit-tree", "-m", "Crafted", &tree]);
    remote.git(&["update-ref", "refs/heads/main", &commit]);
}

#[tokio::test]
async fn crafted_commit_cannot_write_outside_the_checkout() {
    let (remote, _daemon, runner) = site();
    let [blob, dir] = ["main:a.txt", "main:dir"].map(|name| remote.git(&["rev-parse", name]));
    for entries in [
        &[("40000", "..", &*dir)][..],
        &[("40000", ".git", &dir)],
        &[("100644", "../escaped", &blob)],
        &[("120000", "x", &blob), ("40000", "x", &dir)],
    ] {
        craft(&remote, entries);
        let error = runner.failure().await;
        assert!(matches!(error, CheckoutError::Refused(_)), "{entries:?}: {error}");
    }
    craft(&remote, &[("40000", "x", &dir)]);
    assert_eq!(runner.step("main").await.read("x/b.txt"), "two\n");
}

#[tokio::test]
async fn tree_of_any_depth_is_removed() {
    let dir = tempfile::tempdir().unwrap();
    sh(dir.path(), &format!("mkdir -p top/{}; chmod 0 top/d/d top", "d/".repeat(1500)));
    remove_tree(&dir.path().join("top")).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn rule_files_with_too_many_rules_or_attributes_are_refused_by_name() {
    let (_remote, _daemon, runner) = site();
    let script = "mkdir ignores attributes names fine
                  yes a | head -n 400000 > ignores/.gitignore
                  yes 'a b' | head -n 200000 > attributes/.gitattributes
                  seq 20000 | sed 's/^/* name/' > names/.gitattributes
                  seq 10000 | sed 's/$/ filter=lfs diff=lfs merge=lfs -text/' > fine/.gitattributes
                  seq 30000 > fine/.gitignore";
    let changes = runner.run("main", script).await;
    let expected = [
        ("attributes/.gitattributes", Reason::Rules),
        ("ignores/.gitignore", Reason::Rules),
        ("names/.gitattributes", Reason::Rules),
    ];
    assert_eq!(refused(&changes), expected);
    assert_eq!(changes.paths(), ["fine/.gitattributes", "fine/.gitignore"]);
}
