//! A file of any size goes into a patch that `git apply` takes, and comes out of a mirror whole.

use sandstep_policy::SecretMatcher;

use crate::fixture::{sh, site, tree};

#[tokio::test]
async fn large_and_many_lined_files_go_into_a_patch_as_binary_hunks() {
    let (remote, _daemon, runner) = site();
    remote.commit_with("main", |work| sh(work, "seq 300000 > edited; seq 300001 > deleted"));
    let script =
        "echo more >> edited; rm deleted; yes '' | head -c 500000 > lines; echo 1 >> a.txt";
    let step = runner.step("main").await;
    let copy = runner.step("main").await;
    let changes = step.sh(script).changes().await;

    changes.write_patch(&copy.dir.join(".git/patch"), &SecretMatcher::default()).await.unwrap();
    let patch = copy.read(".git/patch");
    assert_eq!(patch.matches("GIT binary patch").count(), 3);
    assert!(patch.contains("\n one\n+1\n"));
    copy.git(&["apply", ".git/patch"]);
    assert_eq!(copy.tree_by_git(), step.tree_by_git());
}

#[tokio::test]
async fn large_file_that_is_stored_as_a_chain_of_deltas_is_checked_out_whole() {
    let (remote, _daemon, runner) = site();
    remote.commit_with("main", |work| sh(work, "seq 400000 > large"));
    for round in 1..4 {
        let thin_out = format!("sed -i '/^{round}.*000$/d; {round}i inserted' large");
        remote.commit_with("main", |work| sh(work, &thin_out));
    }
    remote.git(&["repack", "-adfq"]);
    // The second round adds a delta whose base came with an earlier fetch.
    for _ in 0..2 {
        let step = runner.step("main").await;
        step.sh("git fsck --strict; git verify-pack .git/objects/pack/*.idx; rm .git/index");
        assert_eq!(step.tree_by_git(), tree(&remote, "main"));
        remote.commit_with("main", |work| sh(work, "sed -i 7d large"));
    }
}

#[tokio::test]
async fn fetched_pack_gets_the_index_that_git_would_write() {
    let (remote, _daemon, runner) = site();
    for by_offset in ["true", "false"] {
        for round in 0..12 {
            let edit = format!("seq {round} 3 9000 > {}; seq 5000 {round}000 >> a.txt", round % 3);
            remote.commit_with("main", |work| sh(work, &edit));
        }
        remote.git(&["-c", &format!("repack.useDeltaBaseOffset={by_offset}"), "repack", "-adfq"]);
        runner.step("main").await.sh("for pack in .git/objects/pack/*.pack; do
                 git index-pack -o .git/by-git.idx $pack
                 cmp .git/by-git.idx ${pack%.pack}.idx
                 rm -f .git/by-git.idx
             done
             git verify-pack -s .git/objects/pack/*.idx | grep -q 'chain length = 2'");
    }
}
