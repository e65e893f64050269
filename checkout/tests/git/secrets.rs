//! Secrets are found in changes, and kept out of patches.

use std::fs;

use sandstep_checkout::Changes;
use sandstep_policy::SecretMatcher;

use crate::fixture::{ChangesExt, Step, site_with};

fn needles() -> SecretMatcher {
    SecretMatcher::new(&[b"hunter2".to_vec(), b"two\nlines".to_vec(), Vec::new()]).unwrap()
}

#[tokio::test]
async fn needle_is_found_wherever_a_commit_would_hold_it() {
    let (_remote, _daemon, runner) = site_with(&[("old", "hunter2\n")]);
    for (script, found) in [
        ("echo x > a; echo hunter2 > b; echo hunter2 > c", Some("b")),
        (r"printf '\0two\nlines' > binary", Some("binary")),
        ("head -c 65533 /dev/zero > long; echo hunter2 >> long", Some("long")),
        ("ln -s /hunter2 link", Some("link")),
        ("mkdir x-hunter2; echo > x-hunter2/f", Some("x-***/f")),
        ("cp old copy", Some("copy")),
        ("echo hunter3 > old", None),
        ("rm old", None),
        ("chmod +x old", None),
        ("mv old moved; echo more >> moved", None),
        ("echo hunter2 >> old", Some("old")),
        ("echo password=hunter2 > old", Some("old")),
        ("echo hunter2 > out; echo out > .gitignore", None),
    ] {
        let changes = runner.run("main", script).await;
        assert_eq!(changes.path_with_secret(&needles()).await.as_deref(), found, "{script}");
        assert_eq!(changes.path_with_secret(&SecretMatcher::default()).await, None);
    }
}

/// Saves the masked patch as `.git/patch` in `step`, and returns it.
async fn masked_patch(changes: &Changes, step: &Step) -> String {
    changes.write_patch(&step.dir.join(".git/patch"), &needles()).await.unwrap();
    let patch = step.read(".git/patch");
    assert!(!patch.contains("hunter2") && !patch.contains("lines"), "{patch}");
    patch
}

#[tokio::test]
async fn masked_patch_applies_and_gives_masked_files() {
    let (remote, _daemon, runner) = site_with(&[("a.txt", "one\n")]);
    let script = r"printf 'two\nlines\n' >> a.txt; printf '\0hunter2' > binary
                   ln -s hunter2 link; echo 1 > hunter2; mkdir '***'; echo 2 > '***/f'";
    let changes = runner.run("main", script).await;
    let copy = runner.step("main").await;
    masked_patch(&changes, &copy).await;
    copy.git(&["apply", ".git/patch"]);
    let contents = ["a.txt", "binary", "***~3", "***/f"].map(|path| copy.read(path));
    assert_eq!(contents, ["one\n***\n", "\0***", "1\n", "2\n"]);
    assert_eq!(fs::read_link(copy.dir.join("link")).unwrap().to_str(), Some("***"));

    changes.push("A step").await.unwrap();
    assert_eq!(remote.read("main", "binary"), "\0hunter2", "the changes themselves are not masked");
}

#[tokio::test]
async fn patch_shows_no_secret_of_the_old_files_and_still_applies() {
    let near = "context hunter2\ngone hunter2\n";
    let far = "hunter2 heading\n1\n2\n3\n4\ngone\n";
    let (_remote, _daemon, runner) =
        site_with(&[("near", near), ("far", far), ("binary", "\0hunter2")]);
    let step = runner.step("main").await;
    let copy = runner.step("main").await;
    let changes = step.sh("sed -i /gone/d near far; rm binary").changes().await;
    let patch = masked_patch(&changes, &copy).await;
    assert!(patch.contains(" 4\n-gone\n"), "{patch}");
    assert_eq!(patch.matches("\nliteral ").count(), 2, "a hunk holds an old file: {patch}");
    copy.git(&["apply", ".git/patch"]);
    assert_eq!(copy.tree_by_git(), step.tree_by_git());
}

#[tokio::test]
async fn secret_that_an_encoding_would_disguise_is_found_and_left_out_of_the_patch() {
    let attributes =
        "wide working-tree-encoding=UTF-16LE\nnarrow working-tree-encoding=SHIFT-JIS\n";
    let (_remote, _daemon, runner) =
        site_with(&[(".gitattributes", attributes), ("narrow", "image: hunter2\n")]);
    // These eight bytes are stored as four CJK characters, and every clone turns them back.
    let changes = runner.run("main", "echo hunter2 > wide").await;
    assert_eq!(changes.path_with_secret(&needles()).await.as_deref(), Some("wide"));
    let other = runner.step("main").await;
    masked_patch(&changes, &other).await;
    other.sh("git apply .git/patch");
    assert!(!other.read("wide").contains("hunter2"));

    let honest = runner.run("main", "echo hunter3 > wide; echo more >> narrow").await;
    assert_eq!(honest.path_with_secret(&needles()).await, None);
}
