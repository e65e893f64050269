//! What a step is given, and what of its work goes into the commit.

use std::os::unix::fs::MetadataExt;

use sandstep_checkout::{CheckoutError, CollectError, CommitLimits, NotApproved, Owner, Reason};
use sandstep_policy::Branch;
use sandstep_testkit::git::{GitDaemon, Remote};

use crate::fixture::{ChangesExt, Runner, commits, connection, refused, sh, site, site_with, tree};

#[tokio::test]
async fn checkout_is_a_clean_repository_with_fifty_commits_and_their_tags() {
    let (remote, _daemon, runner) = site();
    remote.git(&["tag", "too-old", "main"]);
    remote.add_history("main", 60);
    remote.git(&["tag", "light", "main~3"]);
    runner.step("main").await;
    remote.git(&["tag", "-a", "-m", "Made after the first fetch", "v1", "main~5"]);

    let step = runner.step("auto/new").await;
    assert_eq!(step.git(&["status", "--porcelain", "--branch"]), "## auto/new");
    assert_eq!(step.git(&["rev-list", "--count", "HEAD"]), "50");
    assert_eq!(step.git(&["tag"]), "light\nv1");
    step.git(&["fsck", "--strict"]);
    let changes = step.changes().await;
    assert!(matches!(changes.objection().await, Some(NotApproved::Empty)));
    assert_eq!(remote.tip("auto/new"), None);
}

#[tokio::test]
async fn edit_that_keeps_size_and_time_is_found() {
    let (_remote, _daemon, runner) = site();
    let script = "cp -p a.txt .git/was; echo eno > a.txt; touch -r .git/was a.txt";
    assert_eq!(runner.run("main", script).await.paths(), ["a.txt"]);
    assert!(runner.run("main", "echo one > a.txt; touch dir/b.txt").await.is_empty());
}

#[tokio::test]
async fn swapped_directories_are_found() {
    let (_remote, _daemon, runner) = site_with(&[("x/f", "one\n"), ("y/f", "two\n")]);
    assert_eq!(runner.run("main", "mv x z; mv y x; mv z y").await.paths(), ["x/f", "y/f"]);
}

#[tokio::test]
async fn checkout_is_given_to_the_steps_user() {
    let (_remote, _daemon, runner) = site();
    // Only root can give files away; anyone else can give them to themselves.
    let own = runner.state().metadata().unwrap();
    let is_root = own.uid() == 0;
    let uid = if is_root { 4321 } else { own.uid() };
    let gid = if is_root { 4321 } else { own.gid() };
    let step = runner.try_step_as("main", Some(Owner { uid, gid })).await.unwrap();
    step.sh(&format!("test -z \"$(find . ! -uid {uid} -o ! -gid {gid})\""));
    assert!(step.changes().await.is_empty());
}

#[tokio::test]
async fn tracked_file_counts_even_where_it_is_ignored() {
    let (_remote, _daemon, runner) = site_with(&[(".gitignore", "out/\n"), ("out/kept", "1\n")]);
    let script = "echo 2 > out/kept; echo 2 > out/new; git add -f out/new";
    assert_eq!(runner.run("main", script).await.paths(), ["out/kept"]);
}

#[tokio::test]
async fn only_a_utf8_byte_order_mark_is_dropped_from_rules() {
    let (_remote, _daemon, runner) = site();
    for (mark, count) in [(r"\357\273\277", 1), (r"\377\376", 2)] {
        let script = format!("printf '{mark}new' > .gitignore; echo > new");
        assert_eq!(runner.run("main", &script).await.paths().len(), count);
    }
}

#[tokio::test]
async fn commits_made_by_the_step_become_one() {
    let (remote, _daemon, runner) = site();
    let script = "for n in 1 2; do echo $n > $n; git add .; git commit -qm $n; done";
    assert_eq!(runner.push("main", script).await.paths, ["1", "2"]);
    assert_eq!(commits(&remote, "main"), 2);
}

#[tokio::test]
async fn files_are_converted_on_the_way_out_and_back() {
    let (remote, _daemon, runner) = site_with(&[("a.bat", "1\n")]);
    remote.commit("main", &[(".gitattributes", "*.bat eol=crlf\n")]);
    let step = runner.step("main").await;
    assert_eq!(step.read("a.bat"), "1\r\n");
    assert!(step.changes().await.is_empty());
    step.sh(r"printf '2\r\n' >> a.bat").changes().await.push("A step").await.unwrap();
    assert_eq!(remote.read("main", "a.bat"), "1\n2\n");
}

#[tokio::test]
async fn submodule_is_kept_and_an_edit_inside_it_is_refused() {
    let (remote, _daemon, runner) = site();
    remote.commit_with("main", |work| {
        sh(work, "git init -q lib; git -C lib commit -q --allow-empty -m Inner");
    });
    let step = runner.step("main").await;
    assert_eq!(step.checkout.left_out().submodules, ["lib"]);
    let changes = step.sh("echo x > lib/file; echo x > a.txt").changes().await;
    assert_eq!(refused(&changes), [("lib", Reason::Submodule)]);
    assert!(matches!(changes.objection().await, Some(NotApproved::UncommittablePaths(_))));

    step.sh("rm lib/file").changes().await.push("A step").await.unwrap();
    assert_eq!(tree(&remote, "main"), step.tree_by_git());
    assert!(remote.git(&["ls-tree", "main", "lib"]).starts_with("160000"));
}

#[tokio::test]
async fn real_content_is_not_committed_in_place_of_an_lfs_pointer() {
    let pointer = format!("version 1\noid sha256:{}\nsize 9\n", "0".repeat(64));
    let (_remote, _daemon, runner) =
        site_with(&[(".gitattributes", "*.bin filter=lfs -text\n"), ("big.bin", &pointer)]);
    let step = runner.step("main").await;
    assert_eq!(step.checkout.left_out().lfs, ["big.bin"]);
    let changes = step.sh("cp big.bin copy.bin; echo real > big.bin").changes().await;
    assert_eq!(refused(&changes), [("big.bin", Reason::Lfs)]);
    assert_eq!(changes.paths(), ["copy.bin"]);
}

#[tokio::test]
async fn attributes_that_are_not_committed_do_not_lift_a_refusal() {
    let (_remote, _daemon, runner) =
        site_with(&[(".gitattributes", "*.key filter=git-crypt\n"), ("dir/a.txt", "one\n")]);
    let step = runner.step("main").await;
    step.sh("echo plain > dir/a.key; echo '* -filter' > dir/.gitattributes");
    assert_eq!(step.changes().await.paths(), ["dir/.gitattributes", "dir/a.key"]);

    let changes = step.sh("echo '.git*' > .gitignore").changes().await;
    assert_eq!(refused(&changes), [("dir/a.key", Reason::Encrypted("git-crypt".into()))]);
    assert!(changes.paths().is_empty());
}

#[tokio::test]
async fn nested_repository_is_refused_unless_it_is_ignored() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    let changes = step.sh("git init -q inner; echo x > inner/f").changes().await;
    assert_eq!(refused(&changes), [("inner", Reason::NestedRepository)]);
    assert_eq!(refused(&step.sh("echo inner > .gitignore").changes().await), []);
}

#[tokio::test]
async fn commit_limits_hold_to_the_file_and_the_byte() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("echo 1234 > a.txt; echo 1234 > new; rm dir/b.txt");
    let within = async |files, bytes| step.try_changes(CommitLimits { files, bytes }).await;
    assert!(within(3, 10).await.is_ok());
    assert!(matches!(within(2, 10).await, Err(CollectError::TooManyFiles(2))));
    assert!(matches!(within(3, 9).await, Err(CollectError::TooManyBytes(9))));
}

#[tokio::test]
async fn empty_repository_gets_its_first_commit() {
    let remote = Remote::empty();
    let daemon = GitDaemon::serve(&remote);
    Runner::new(connection(&daemon.url())).push("main", "echo x > first").await;
    assert_eq!(remote.files("main"), ["first"]);
}

#[tokio::test]
async fn new_branch_starts_from_the_base_branch_which_must_exist() {
    let (remote, daemon, _) = site();
    let mut connection = connection(&daemon.url());
    connection.base_branch = Some(Branch::parse("develop").unwrap());
    let runner = Runner::new(connection);
    assert!(matches!(runner.try_step("auto/1").await, Err(CheckoutError::NoBase { .. })));
    let base = remote.commit("develop", &[("c.txt", "three\n")]);
    assert_eq!(runner.step("auto/1").await.checkout.commit(), Some(base));
}
