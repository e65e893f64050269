//! Old objects that git accepts, and that stricter readers do not, block neither checkout nor push.

use std::fs;

use sandstep_testkit::git::Remote;

use crate::fixture::{ChangesExt, site};

const WELL_FORMED: &str = "A <a@example.com> 1 +0000";

fn store(remote: &Remote, kind: &str, content: &[u8]) -> String {
    fs::write(remote.path().join("crafted"), content).unwrap();
    remote.git(&["hash-object", "-w", "--literally", "-t", kind, "crafted"])
}

/// Puts a commit with these lines after its parent's on top of `main`.
fn commit(remote: &Remote, tree: &str, people: &str) -> String {
    let parent = remote.tip("main").unwrap();
    let content = format!("tree {tree}\nparent {parent}\n{people}\nImported\n");
    let id = store(remote, "commit", content.as_bytes());
    remote.git(&["update-ref", "refs/heads/main", &id]);
    id
}

#[tokio::test]
async fn malformed_commit_at_or_near_the_tip_blocks_nothing() {
    for people in [
        format!("author importer 1 +0000\ncommitter {WELL_FORMED}\n"),
        format!("author {WELL_FORMED}\ncommitter importer 1 +0000\n"),
        "author A <a@example.com> never +0000\ncommitter A <a@example.com> never +0000\n".into(),
        format!("author {WELL_FORMED}\ncommitter A <a@example.com> 99999999999999999999 +0000\n"),
        "author A <a@example.com> 1 +051800\ncommitter A <a@example.com> 1 EST\n".into(),
        format!("committer {WELL_FORMED}\n"),
    ] {
        let (remote, _daemon, runner) = site();
        let tip = commit(&remote, &remote.git(&["rev-parse", "main^{tree}"]), &people);
        let step = runner.try_step("auto/1").await.expect(&people);
        assert_eq!(step.checkout.commit().as_ref(), Some(&tip));
        let mirrors = runner.list("mirrors");

        let changes = step.sh("echo 1 > one").changes().await;
        let first = changes.push_once("A step", "ab").await.expect(&people);
        assert_eq!(remote.git(&["rev-parse", "auto/1^"]), tip);
        let again = changes.push_once("A step", "ab").await.expect(&people);
        assert_eq!((again.sha, again.paths), (first.sha, first.paths));

        let changes = runner.run("main", "echo 2 > two").await;
        commit(&remote, &remote.git(&["rev-parse", "main^{tree}"]), &people);
        assert!(changes.push("A step").await.expect(&people).rebased);
        runner.push("main", "echo 3 > three").await;
        assert_eq!(remote.files("main"), ["a.txt", "dir/b.txt", "three", "two"]);
        assert_eq!(runner.list("mirrors"), mirrors, "the mirror was rebuilt for {people}");
    }
}

#[tokio::test]
async fn malformed_tag_blocks_nothing() {
    let (remote, _daemon, runner) = site();
    let tip = remote.tip("main").unwrap();
    let tag = format!("object {tip}\ntype commit\ntag old\ntagger importer 1 +0000\n\nOld\n");
    remote.git(&["update-ref", "refs/tags/old", &store(&remote, "tag", tag.as_bytes())]);
    assert_eq!(runner.step("main").await.git(&["tag"]), "old");
    runner.push("main", "echo x > new").await;
}

#[tokio::test]
async fn tree_with_odd_modes_and_order_is_read_and_changed_as_in_git() {
    let (remote, _daemon, runner) = site();
    let blob = remote.git(&["rev-parse", "main:a.txt"]);
    let dir = remote.git(&["rev-parse", "main:dir"]);
    let mut tree = Vec::new();
    for (mode, name, id) in [
        ("040000", "padded", &dir),
        ("100664", "writable", &blob),
        ("120777", "link", &blob),
        ("0100644", "file", &blob),
        ("100644", "a-last", &blob),
    ] {
        tree.extend(format!("{mode} {name}\0").bytes());
        tree.extend((0..40).step_by(2).map(|at| u8::from_str_radix(&id[at..at + 2], 16).unwrap()));
    }
    let people = format!("author {WELL_FORMED}\ncommitter {WELL_FORMED}\n");
    commit(&remote, &store(&remote, "tree", &tree), &people);

    let step = runner.step("main").await;
    assert!(step.dir.join("link").is_symlink());
    step.sh("rm a-last; echo x > padded/new").changes().await.push("A step").await.unwrap();
    assert_eq!(remote.files("main"), ["file", "link", "padded/b.txt", "padded/new", "writable"]);
}
