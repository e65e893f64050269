//! What only a plain checkout has: spare checkouts, and a root that the step can replace.

use sandstep_checkout::{CollectError, CommitLimits, Settings};

use crate::fixture::{Runner, connection, sh, site};

#[tokio::test]
async fn spare_is_brought_to_the_tip_also_after_a_force_push() {
    let (remote, daemon, _) = site();
    let runner = Runner::with(connection(&daemon.url()), Settings::default());
    let first = remote.tip("main").unwrap();
    runner.step("main").await;
    for script in [
        "echo changed > a.txt; chmod +x dir/b.txt; ln -s a.txt link",
        "rm -r dir a.txt; echo x > dir; mkdir a.txt; echo x > a.txt/f",
        "echo '* eol=crlf' > .gitattributes",
        &format!("git reset -q --hard {first}; echo rewritten > new"),
    ] {
        runner.wait_for_spares(2);
        let tip = remote.commit_with("main", |work| sh(work, script));
        let step = runner.step("main").await;
        let fresh = runner.other();
        assert_eq!(step.git(&["rev-parse", "HEAD"]), tip);
        assert_eq!(step.git(&["status", "--porcelain"]), "");
        let expected = fresh.step("main").await.dir;
        step.sh(&format!("git fsck; diff -r --no-dereference -x .git . {}", expected.display()));
        assert!(step.changes().await.is_empty());
    }
}

/// The files of a spare checkout are old enough for their times to be trusted, so most of them are
/// never read.
#[tokio::test]
async fn changes_deep_in_a_spare_are_found() {
    let (remote, daemon, _) = site();
    let fill =
        "for d in 1 2 3; do mkdir -p $d/in; for f in $(seq 200); do echo $d > $d/in/$f; done; done";
    remote.commit_with("main", |work| sh(work, fill));
    let runner = Runner::with(connection(&daemon.url()), Settings::default());
    runner.step("main").await;
    for (script, count) in [
        ("cp -p 1/in/7 .git/was; echo 9 > 1/in/7; touch -r .git/was 1/in/7", 1),
        ("touch 2/in/new; touch -r 3/in 2/in; rm 3/in/1; chmod +x 1/in/1", 3),
        ("mv 1 0; mv 2 1; mv 0 2", 400),
        ("mv 3/in .git/in; ln -s ../.git/in 3/in", 201),
    ] {
        runner.wait_for_spares(2);
        assert_eq!(runner.run("main", script).await.paths().len(), count, "{script}");
    }
}

#[tokio::test]
async fn checkout_that_became_a_link_is_not_read() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh(r#"mv "$PWD" "$PWD.moved"; ln -s "$PWD.moved" "$PWD""#);
    let outcome = step.try_changes(CommitLimits::default()).await;
    assert!(matches!(outcome, Err(CollectError::Replaced)));
}
