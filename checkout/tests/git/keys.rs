//! At most one commit lands under one key.

use sandstep_checkout::{CheckoutError, CommitKey, InvalidCommitKey, PushError};
use sandstep_testkit::git::{HttpServer, git};

use crate::fixture::{ChangesExt, Runner, commits, connection, site};
use crate::remotes::over_http;

const KEY: &str = "0123456789abcdef";
/// The limit that `docs/git.md` gives.
const MAX_SEARCHED_COMMITS: usize = 10_000;

#[tokio::test]
async fn retry_on_another_runner_gets_the_first_commit() {
    let (remote, _daemon, runner) = site();
    let changes = runner.run("main", "echo 1 > new; rm a.txt; ln -s new a.txt").await;
    let first = changes.push_once("A step", KEY).await.unwrap();
    let trailer = remote.git(&["log", "-1", "--format=%s|%(trailers)", "main"]);
    assert_eq!((trailer, first.earlier), (format!("A step|Sandstep-Key: {KEY}"), false));

    let other = runner.other();
    let retry = other.run("main", "echo 2 > more").await;
    let second = retry.push_once("A step", KEY).await.unwrap();
    assert_eq!((second.earlier, second.sha, second.paths), (true, first.sha, first.paths));
    assert_eq!(commits(&remote, "main"), 2);
    assert!(!retry.push_once("A step", &KEY[..8]).await.unwrap().earlier);
}

#[tokio::test]
async fn tries_that_race_land_one_commit() {
    let (remote, _daemon, runner) = site();
    let other = runner.other();
    let one = runner.run("new", "echo > 1").await;
    let two = other.run("new", "echo > 2").await;
    let (one, two) = tokio::join!(one.push_once("A step", KEY), two.push_once("A step", KEY));
    let one = one.unwrap();
    let two = two.unwrap();
    assert!(one.sha == two.sha && one.earlier != two.earlier);
    assert_eq!(commits(&remote, "new"), 2);
}

#[tokio::test]
async fn key_is_looked_for_again_after_a_lost_race() {
    let (remote, _daemon, runner) = site();
    let first = runner.run("side", "echo > 1").await.push_once("A step", KEY).await.unwrap();
    let overtake = "env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main side";
    remote.set_hook("pre-receive", &format!("rm hooks/pre-receive; {overtake}"));
    let second = runner.run("main", "echo > 2").await.push_once("A step", KEY).await.unwrap();
    assert_eq!((second.earlier, Some(second.sha)), (true, remote.tip("main")));
    assert_eq!(Some(first.sha), remote.tip("main"));
}

#[tokio::test]
async fn retry_that_changes_nothing_can_report_the_commit() {
    let (_remote, _daemon, runner) = site();
    assert_eq!(runner.earlier_commit("main", KEY).await, None);
    let first = runner.run("main", "echo > new").await.push_once("A step", KEY).await.unwrap();

    let landed = runner.earlier_commit("main", KEY).await.unwrap();
    assert_eq!((&landed.sha, &landed.paths, landed.earlier), (&first.sha, &first.paths, true));
    assert_eq!(runner.other().earlier_commit("main", KEY).await, Some(landed));
    assert_eq!(runner.earlier_commit("main", "ff").await, None);
}

#[tokio::test]
async fn commit_is_found_at_and_beyond_the_shallow_boundary() {
    let (remote, _daemon, runner) = site();
    let server = HttpServer::http(&remote);
    let first = runner.run("main", "echo > 1").await.push_once("A step", KEY).await.unwrap();
    for added in [49, 1, 400] {
        remote.add_history("main", added);
        for fresh in [runner.other(), Runner::new(over_http(&server))] {
            let found = fresh.run("main", "echo > 2").await.push_once("A step", KEY).await.unwrap();
            assert_eq!((&found.sha, &found.paths), (&first.sha, &first.paths));
        }
    }
    assert!(!runner.run("main", "echo > 2").await.push_once("A step", "ff").await.unwrap().earlier);
    assert_eq!(runner.step("main").await.git(&["rev-list", "--count", "HEAD"]), "50");
}

#[tokio::test]
async fn search_that_cannot_finish_pushes_nothing() {
    let (remote, _daemon, runner) = site();
    remote.add_empty_commits("main", MAX_SEARCHED_COMMITS, 0);
    let changes = runner.run("main", "echo > new").await;
    let tip = remote.tip("main");
    let outcome = changes.push_once("A step", KEY).await;
    assert!(matches!(outcome, Err(PushError::Fetch(CheckoutError::TooBusy(_)))), "{outcome:?}");
    assert_eq!(remote.tip("main"), tip);
    changes.push("A step").await.unwrap();
}

#[tokio::test]
async fn old_history_is_not_fetched_for_the_search() {
    let (remote, _daemon, runner) = site();
    remote.add_empty_commits("main", 100, 48);
    assert!(!runner.run("main", "echo > 1").await.push_once("A step", KEY).await.unwrap().earlier);
    let mirror = git2::Repository::open_bare(&runner.list("mirrors")[0]).unwrap();
    let has = |revision| {
        let id = remote.git(&["rev-parse", revision]).parse().unwrap();
        mirror.odb().unwrap().exists(id)
    };
    assert!(has("main~50") && !has("main~51"));
}

#[tokio::test]
async fn server_that_is_itself_shallow_ends_the_search() {
    let (remote, ..) = site();
    remote.add_history("main", 9);
    let dir = tempfile::tempdir().unwrap();
    let url = format!("file://{}", remote.url());
    git(dir.path(), &["clone", "-q", "--bare", "--depth=2", &url, "."]);
    let runner = Runner::new(connection(dir.path().to_str().unwrap()));
    assert!(!runner.run("main", "echo > 1").await.push_once("A step", KEY).await.unwrap().earlier);
}

#[tokio::test]
async fn text_that_imitates_the_trailer_does_not_stop_a_push() {
    let (remote, _daemon, runner) = site();
    let fake = format!("Sandstep-Key: {KEY}");
    let messages = [fake.clone(), format!("x\n\n{fake}"), format!("x\r\n\r\nSand\0{}", &fake[4..])];
    for (index, message) in messages.iter().enumerate() {
        runner.run("main", "echo x >> a.txt").await.push(message).await.unwrap();
        let keyed = runner.run("main", "echo x >> a.txt").await;
        keyed.push_once(message, &index.to_string()).await.unwrap();
    }
    let subject = remote.git(&["commit-tree", "-p", "main", "-m", &fake, "main^{tree}"]);
    remote.git(&["update-ref", "refs/heads/main", &subject]);

    let changes = runner.run("main", "echo > new").await;
    assert!(matches!(CommitKey::parse("ff\nSandstep-Key: ee"), Err(InvalidCommitKey)));
    assert!(!changes.push_once("", KEY).await.unwrap().earlier);
    assert!(changes.push_once("", KEY).await.unwrap().earlier);
}
