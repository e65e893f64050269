//! Mirrors, spare checkouts and layers make a step quicker and change nothing that it sees.

use std::fs;
use std::sync::Arc;

use sandstep_checkout::{CheckoutError, Repos, Settings};
use sandstep_policy::Connection;
use sandstep_testkit::git::{GitDaemon, Remote};
use sandstep_testkit::wait_for;
use tokio::task::JoinSet;

use crate::fixture::{ChangesExt, Runner, connection, no_spares, sh, site};

fn with_spares(daemon: &GitDaemon) -> Runner {
    Runner::with(connection(&daemon.url()), Settings::default())
}

/// Commits 100 kB that do not compress, in place of any that were committed before.
fn add_noise(remote: &Remote) {
    remote.commit_with("main", |work| sh(work, "head -c 100000 /dev/urandom > noise"));
}

fn wait_for_mirrors(runner: &Runner, count: usize) {
    wait_for(|| match runner.list("mirrors") {
        mirrors if mirrors.len() == count => Ok(()),
        mirrors => Err(format!("{mirrors:?}")),
    });
}

#[tokio::test]
async fn steps_in_quick_succession_each_get_a_whole_tree() {
    let (remote, daemon, _) = site();
    let fill = "for d in $(seq 20); do mkdir -p $d/in; for f in $(seq 30); do
                echo $d $f > $d/in/$f; done; done; echo '2* eol=crlf' > .gitattributes";
    remote.commit_with("main", |work| sh(work, fill));
    let runner = with_spares(&daemon);
    let mut steps = Vec::new();
    for _ in 0..6 {
        steps.push(runner.step("main").await);
    }
    for step in steps {
        assert_eq!(step.git(&["ls-files"]).lines().count(), 603);
        assert_eq!(step.git(&["status", "--porcelain"]), "");
        assert_eq!(step.read("20/in/29"), "20 29\r\n");
        assert!(step.changes().await.is_empty());
    }
}

#[tokio::test]
async fn nothing_passes_from_one_checkout_to_the_next() {
    let (_remote, daemon, _) = site();
    let runner = with_spares(&daemon);
    let first = runner.step("main").await;
    first.sh("test -z \"$(find . -type f -links +1)\"; echo unpushed > new; echo x >> a.txt");
    let blob = first.git(&["hash-object", "new"]);
    let _unpushed = first.changes().await;
    first.sh("echo x > .git/hooks/x; for f in .git/objects/pack/*; do chmod +w $f; : > $f; done");
    for _ in 0..3 {
        let next = runner.step("main").await;
        assert_eq!(next.git(&["status", "--porcelain", "--ignored"]), "");
        next.sh(&format!("git fsck; test ! -e .git/hooks/x; ! git cat-file -e {blob}"));
    }
}

#[tokio::test]
async fn steps_that_arrive_together_share_fetches() {
    let (remote, daemon, runner) = site();
    let runner = Arc::new(runner);
    let mut steps = JoinSet::new();
    for index in 0..12 {
        let runner = runner.clone();
        steps.spawn(async move { runner.step(&format!("auto/{index}")).await.checkout.commit() });
    }
    assert_eq!(steps.join_all().await, vec![remote.tip("main"); 12]);
    assert!(daemon.connections() <= 2, "{}", daemon.connections());
    let tip = remote.commit("main", &[("new", "x\n")]);
    assert_eq!(runner.step("main").await.checkout.commit(), Some(tip));
}

#[tokio::test]
async fn pushed_commit_is_not_downloaded_again_but_a_refused_one_is_never_kept() {
    let (remote, _daemon, runner) = site();
    let pushed = runner.push("main", "mv dir moved; echo pushed > new").await;
    // The server could no longer send this commit's files.
    let blob = remote.git(&["rev-parse", "main:new"]);
    let object = remote.path().join("objects").join(&blob[..2]).join(&blob[2..]);
    fs::rename(&object, remote.path().join("hidden")).unwrap();
    let step = runner.step("main").await;
    assert_eq!(step.checkout.commit(), Some(pushed.sha));
    assert_eq!(step.read("new"), "pushed\n");
    step.git(&["fsck", "--strict"]);
    fs::rename(remote.path().join("hidden"), &object).unwrap();

    remote.set_hook("pre-receive", "exit 1");
    step.sh("echo refused > new").changes().await.push("A step").await.unwrap_err();
    let blob = step.git(&["hash-object", "new"]);
    runner.step("main").await.sh(&format!("! git cat-file -e {blob}"));

    let tip = remote.tip("main").unwrap();
    remote.remove_hook("pre-receive");
    remote.add_history("main", 1);
    let step = runner.step("main").await;
    assert_eq!(step.git(&["rev-parse", "HEAD~"]), tip);
    step.git(&["fsck", "--strict"]);
}

#[tokio::test]
async fn damaged_mirror_is_rebuilt_for_a_checkout_and_for_a_push() {
    let (remote, _daemon, runner) = site();
    for damage in [
        "for f in objects/pack/*.pack; do truncate -s 40 $f; done",
        "for f in objects/pack/*.idx; do echo junk > $f; done",
        "for f in objects/pack/*.pack; do
         dd if=/dev/zero of=$f bs=1 seek=12 count=$(($(wc -c < $f) - 32)) conv=notrunc; done",
        "rm objects/pack/*",
        "echo junk > shallow",
        "echo '[' > config",
        "for f in refs/tips/*; do echo junk > $f; done",
        "rm -r \"$PWD\"",
    ] {
        let spoil = || {
            let kept = runner.list("mirrors").into_iter();
            for mirror in kept.filter(|mirror| mirror.join("sandstep-keep").exists()) {
                sh(&mirror, &format!("chmod -R u+w .; {damage}"));
            }
        };
        runner.step("main").await;
        spoil();
        let step = runner.try_step("main").await.expect(damage);
        step.sh("git fsck");
        let changes = step.sh("echo x >> a.txt").changes().await;
        spoil();
        assert_eq!(Some(changes.push("A step").await.expect(damage).sha), remote.tip("main"));
    }
}

#[tokio::test]
async fn restart_keeps_mirrors_and_clears_the_rest() {
    let (_remote, _daemon, mut runner) = site();
    runner.step("main").await;
    let mirrors = runner.list("mirrors");
    for junk in ["scratch/left", "mirrors/left"] {
        fs::create_dir(runner.state().join(junk)).unwrap();
    }
    runner.repos = Repos::open(&runner.state(), no_spares()).unwrap();
    runner.step("main").await;
    assert_eq!((runner.list("mirrors"), runner.list("scratch")), (mirrors, Vec::new()));
}

#[tokio::test]
async fn least_recently_used_mirror_makes_room_and_its_step_can_still_push() {
    let (remote, daemon, _) = site();
    add_noise(&remote);
    let settings = Settings { mirrors_bytes: 250_000, ..Settings::default() };
    let mut runner = Runner::with(connection(&daemon.url()), settings);
    let changes = runner.run("main", "echo x > new").await;
    for name in ["second", "third", "fourth"] {
        runner.connection = Arc::new(Connection { name: name.into(), ..connection(&daemon.url()) });
        runner.step("main").await;
        assert_eq!(runner.spares(), 0);
    }
    changes.push("A step").await.unwrap();
    drop(changes);
    wait_for_mirrors(&runner, 2);
}

#[tokio::test]
async fn mirror_in_use_does_not_grow_without_end() {
    let (remote, daemon, _) = site();
    let settings = Settings { mirrors_bytes: 250_000, ..no_spares() };
    let runner = Runner::with(connection(&daemon.url()), settings);
    let first = remote.tip("main");
    for _ in 0..7 {
        remote.git(&["update-ref", "refs/heads/main", first.as_ref().unwrap()]);
        add_noise(&remote);
        runner.step("main").await;
        wait_for_mirrors(&runner, 1);
        let packs = runner.list(runner.list("mirrors")[0].join("objects/pack"));
        assert!(packs.iter().map(|pack| pack.metadata().unwrap().len()).sum::<u64>() < 350_000);
    }
}

#[tokio::test]
async fn repository_over_the_size_limit_is_refused_as_a_download_and_as_files() {
    for script in ["head -c 300000 /dev/urandom > big", "head -c 300000 /dev/zero > big"] {
        let (remote, daemon, _) = site();
        let settings = Settings { checkout_bytes: 200_000, ..no_spares() };
        let runner = Runner::with(connection(&daemon.url()), settings);
        remote.commit_with("large", |work| sh(work, script));
        assert!(matches!(runner.try_step("large").await, Err(CheckoutError::TooLarge { .. })));
        runner.step("main").await;
    }
}

#[tokio::test]
async fn old_version_of_a_file_does_not_count_towards_the_size_of_a_checkout() {
    let (remote, daemon, _) = site();
    remote.commit_with("main", |work| sh(work, "head -c 300000 /dev/zero > big"));
    remote.commit("main", &[("big", "small again\n")]);
    let settings = Settings { checkout_bytes: 200_000, ..no_spares() };
    Runner::with(connection(&daemon.url()), settings).step("main").await;
}
