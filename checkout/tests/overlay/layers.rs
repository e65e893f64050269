//! Layers are shared, thin and bounded, and change nothing that a step sees.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sandstep_checkout::{Owner, Repos, Settings};
use sandstep_policy::Connection;
use sandstep_testkit::wait_for;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::fixture::{Runner, Step, connection, sh, site};

/// The names of a step's layers, with the topmost first.
fn layers(step: &Step) -> Vec<String> {
    step.checkout.lower_layers().unwrap().names
}

/// The regular files that a layer or an upper directory holds itself, outside `.git`.
fn own_files(dir: &Path) -> String {
    let find = "find . -path ./.git -prune -o -type f -print | sort | xargs";
    let output = Command::new("sh").args(["-c", find]).current_dir(dir).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn wait_for_layers(runner: &Runner, is_wanted: impl Fn(usize) -> bool) {
    wait_for(|| match runner.list("layers") {
        layers if is_wanted(layers.len()) => Ok(()),
        layers => Err(format!("{layers:?}")),
    });
}

/// Fails unless git takes each file for unchanged without reading it, and libgit2 agrees.
#[track_caller]
fn assert_index_matches(step: &Step) {
    // Unlike `git status`, this reports every file whose stat data differs from the index.
    assert_eq!(step.git(&["diff-files", "--name-only"]), "");
    assert_eq!(step.git(&["status", "--porcelain", "--ignored"]), "");
    assert!(!step.own_dir.join(".git/index").exists(), "git rewrote the index");
    let index = git2::Index::open(&step.dir.join(".git/index")).unwrap();
    assert_eq!(index.len(), step.git(&["ls-tree", "-r", "HEAD"]).lines().count());
}

#[tokio::test]
async fn steps_that_arrive_together_share_one_layer() {
    let (_remote, _daemon, runner) = site();
    let runner = Arc::new(runner);
    let mut steps = JoinSet::new();
    for index in 0..8 {
        let runner = runner.clone();
        steps.spawn(async move { runner.step(&format!("auto/{index}")).await });
    }
    let steps = steps.join_all().await;
    assert_eq!(runner.list("layers").len(), 1);
    for step in &steps {
        assert_eq!(own_files(&step.own_dir), "");
        assert_index_matches(step);
    }
}

#[tokio::test]
async fn new_commit_is_a_thin_layer_also_when_branches_take_turns() {
    let (remote, _daemon, runner) = site();
    remote.git(&["branch", "other", "main"]);
    let bottom = layers(&runner.step("main").await);
    for round in 0..3 {
        for branch in ["main", "other"] {
            let file = format!("dir/{branch}{round}");
            remote.commit(branch, &[(&file, "new\n")]);
            let step = runner.step(branch).await;
            let layers = layers(&step);
            assert_eq!(layers.last(), bottom.last());
            let top = runner.state().join("layers").join(&layers[0]);
            assert_eq!(own_files(&top), format!("./{file}"));
            assert_index_matches(&step);
        }
    }
}

#[tokio::test]
async fn pushed_commit_gets_its_layer_before_a_step_asks_for_it() {
    let (_remote, _daemon, runner) = site();
    runner.push("main", "echo x > new").await;
    wait_for_layers(&runner, |count| count == 2);
    assert_eq!(runner.step("main").await.read("new"), "x\n");
    assert_eq!(runner.list("layers").len(), 2);
}

#[tokio::test]
async fn thin_layer_hides_all_that_the_new_commit_lacks() {
    let (remote, _daemon, runner) = site();
    let first = remote.tip("main").unwrap();
    runner.step("main").await;
    for script in [
        "echo changed > a.txt; chmod +x dir/b.txt; ln -s a.txt link",
        "rm -r dir a.txt; echo x > dir; mkdir a.txt; echo x > a.txt/f; echo x > a.txt/g",
        "echo '* eol=crlf' > .gitattributes; rm a.txt/g dir; mkdir dir; echo x > dir/c",
        "git rm -qr a.txt; git init -q a.txt; git -C a.txt commit -q --allow-empty -m Inner",
        &format!("rm -rf a.txt; git reset -q --hard {first}; echo rewritten > new"),
    ] {
        remote.commit_with("main", |work| sh(work, script));
        let step = runner.step("main").await;
        assert!(layers(&step).len() > 1);
        assert_index_matches(&step);
        let other_runner = runner.other();
        let whole = other_runner.step("main").await;
        step.sh(&format!("git fsck; diff -r --no-dereference -x .git . {}", whole.dir.display()));
    }
}

#[tokio::test]
async fn flattening_keeps_the_bottom_layer_and_does_not_disturb_a_running_step() {
    let (remote, _daemon, runner) = site();
    remote.commit_with("main", |work| sh(work, "head -c 3000000 /dev/zero > large"));
    let bottom = layers(&runner.step("main").await);
    for round in 0..6 {
        remote.commit("main", &[(&format!("dir/{round}"), "new\n")]);
        runner.step("main").await;
    }
    remote.commit("main", &[("a.txt", "fills the stack\n")]);
    let running = runner.step("main").await;
    assert_eq!(layers(&running).len(), 8);
    let flattened = async { while layers(&runner.step("main").await).len() == 8 {} };
    timeout(Duration::from_secs(60), flattened).await.expect("the stack is flattened");
    let flat = runner.step("main").await;
    assert_eq!(layers(&flat)[1..], bottom);
    assert_index_matches(&flat);
    assert_index_matches(&running);

    drop(running);
    wait_for_layers(&runner, |count| count == 2);
}

#[tokio::test]
async fn layers_are_not_shared_between_connections_or_users() {
    let (_remote, daemon, mut runner) = site();
    let first = runner.step("main").await;
    assert_eq!(layers(&runner.step("main").await), layers(&first));

    let owner = Owner { uid: 4321, gid: 4321 };
    let other_user = runner.try_step_as("main", Some(owner)).await.unwrap();
    assert_eq!(other_user.dir.join("a.txt").metadata().unwrap().uid(), 4321);
    runner.connection = Arc::new(Connection { name: "other".into(), ..connection(&daemon.url()) });
    let other_connection = runner.step("main").await;
    for step in [other_user, other_connection] {
        assert!(!layers(&step).contains(&layers(&first)[0]));
    }
}

#[tokio::test]
async fn packs_of_a_replaced_mirror_leave_the_checkout() {
    let (remote, _daemon, runner) = site();
    let first = remote.tip("main").unwrap();
    let removed = remote.commit("main", &[("leak", "x\n")]);
    runner.step("main").await;
    remote.git(&["update-ref", "refs/heads/main", &first]);
    runner.step("main").await.sh(&format!("git cat-file -e {removed}"));

    fs::remove_dir_all(&runner.list("mirrors")[0]).unwrap();
    runner.step("main").await.sh(&format!("git fsck; ! git cat-file -e {removed}"));
}

#[tokio::test]
async fn layers_over_the_disk_limit_go_but_only_once_their_sandbox_has() {
    let (remote, daemon, _) = site();
    remote.commit_with("main", |work| sh(work, "head -c 400000 /dev/zero > large"));
    let settings = Settings { mirrors_bytes: 1_200_000, ..Settings::default() };
    let mut runner = Runner::with(connection(&daemon.url()), settings);
    let held_by_a_sandbox = runner.step("main").await.checkout.lower_layers().unwrap();
    for name in ["second", "third", "fourth"] {
        runner.connection = Arc::new(Connection { name: name.into(), ..connection(&daemon.url()) });
        runner.step("main").await;
    }
    wait_for_layers(&runner, |count| count == 3);
    let held = runner.state().join("layers").join(&held_by_a_sandbox.names[0]);
    assert_eq!(own_files(&held), "./a.txt ./dir/b.txt ./large");

    drop(held_by_a_sandbox);
    wait_for_layers(&runner, |count| count == 2);
    assert!(!held.exists());
}

#[tokio::test]
async fn stack_that_is_too_large_to_keep_is_shared_while_it_is_in_use() {
    let (remote, daemon, _) = site();
    remote.commit_with("main", |work| sh(work, "head -c 400000 /dev/zero > large"));
    let settings = Settings { mirrors_bytes: 300_000, ..Settings::default() };
    let runner = Runner::with(connection(&daemon.url()), settings);

    let first = runner.step("main").await;
    let second = runner.step("main").await;
    assert_eq!(layers(&first), layers(&second));

    drop((first, second));
    wait_for_layers(&runner, |count| count == 0);
}

#[tokio::test]
async fn only_so_many_branches_keep_a_stack() {
    let (remote, _daemon, runner) = site();
    runner.step("main").await;
    for index in 0..18 {
        let branch = format!("topic{index}");
        remote.git(&["branch", &branch, "main"]);
        remote.commit(&branch, &[(&branch, "new\n")]);
        runner.step(&branch).await;
    }
    // Sixteen thin layers are left, over the one that they share.
    wait_for_layers(&runner, |count| count == 16 + 1);
}

#[tokio::test]
async fn restart_clears_the_layers() {
    let (_remote, _daemon, runner) = site();
    fs::create_dir_all(runner.state().join("layers/left/dir")).unwrap();
    Repos::open(&runner.state(), Settings::default()).unwrap();
    assert!(runner.list("layers").is_empty());
}
