//! A push lands once or says that it did not, whatever else happens to the branch.

use std::sync::Arc;

use sandstep_checkout::PushError;
use sandstep_testkit::git::{HttpServer, Remote};
use tokio::task::JoinSet;

use crate::fixture::{ChangesExt, Runner, commits, connection, site};
use crate::remotes::over_http;

#[tokio::test]
async fn refusal_is_reported_with_the_servers_words() {
    let (remote, _daemon, runner) = site();
    remote.set_hook("pre-receive", "echo 'not on a Friday'; exit 1");
    let changes = runner.run("main", "echo x > new").await;
    let error = changes.push("A step").await.unwrap_err();
    assert!(matches!(error, PushError::Rejected { .. }) && !error.retryable());
    assert!(error.to_string().contains("not on a Friday"), "{error}");
    remote.remove_hook("pre-receive");
    assert_eq!(Some(changes.push("A step").await.unwrap().sha), remote.tip("main"));
}

#[tokio::test]
async fn overlapping_changes_conflict_and_others_are_rebased() {
    for (theirs, ours, conflict) in [
        ("a.txt", "echo x > a.txt", Some("a.txt")),
        ("a.txt", "rm a.txt", Some("a.txt")),
        ("new/file", "echo x > new", Some("new")),
        ("new", "mkdir new; echo x > new/file", Some("new")),
        ("dir/c.txt", "rm -r dir; echo x > dir", Some("dir")),
        (".gitattributes", "echo x > dir/b.txt", Some(".gitattributes")),
        ("dir/c.txt", "rm -r dir", None),
        ("dir/.gitattributes", "echo x > a.txt", None),
    ] {
        let (remote, _daemon, runner) = site();
        let changes = runner.run("main", ours).await;
        let tip = remote.commit("main", &[(theirs, "theirs\n")]);
        match (changes.push("A step").await, conflict) {
            (Err(PushError::Conflict { paths, .. }), Some(path)) => assert_eq!(paths, [path]),
            (Ok(pushed), None) => {
                assert!(pushed.rebased);
                assert_eq!(remote.git(&["rev-parse", "main^"]), tip);
            }
            (outcome, _) => panic!("{ours} against {theirs}: {outcome:?}"),
        }
        assert_eq!(remote.read("main", theirs), "theirs\n");
    }
}

#[tokio::test]
async fn removed_commit_comes_back_on_neither_an_old_nor_a_new_branch() {
    for branch in ["main", "auto/new"] {
        let (remote, _daemon, runner) = site();
        remote.commit("main", &[("leaked", "x\n")]);
        let changes = runner.run(branch, "echo x > new").await;
        remote.git(&["update-ref", "refs/heads/main", "main^"]);
        assert!(changes.push("A step").await.unwrap().rebased);
        assert_eq!(remote.files(branch), ["a.txt", "dir/b.txt", "new"]);
        assert_eq!(commits(&remote, branch), 2);
    }
}

#[tokio::test]
async fn branch_that_is_rewound_while_the_push_is_under_way_stays_rewound() {
    let (remote, _daemon, runner) = site();
    remote.commit("main", &[("leaked", "x\n")]);
    let rewind = "env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main main^";
    remote.set_hook("pre-receive", &format!("rm hooks/pre-receive; {rewind}"));
    assert!(runner.push("main", "echo x > new").await.rebased);
    assert_eq!(remote.files("main"), ["a.txt", "dir/b.txt", "new"]);
}

#[tokio::test]
async fn push_whose_answer_is_lost_lands_once() {
    let (remote, ..) = site();
    let server = HttpServer::http(&remote);
    let runner = Runner::new(over_http(&server));
    let changes = runner.run("main", "echo x > new").await;
    server.lose_next_push_answer();
    let pushed = changes.push_once("A step", "abc").await.unwrap();
    assert_eq!((Some(pushed.sha), pushed.earlier), (remote.tip("main"), false));
    assert_eq!(commits(&remote, "main"), 2);
}

#[tokio::test]
async fn push_that_landed_is_a_success_although_its_answer_reads_as_a_refusal() {
    let (remote, ..) = site();
    let server = HttpServer::http(&remote);
    let runner = Runner::new(over_http(&server));
    let changes = runner.run("main", "echo x > new").await;
    server.mislabel_next_push_answer();
    let pushed = changes.push("A step").await.unwrap();
    assert_eq!(Some(pushed.sha), remote.tip("main"));
    assert_eq!(commits(&remote, "main"), 2);
}

/// Makes the server answer the next push to `main` as GitHub does after a fault of its own. The
/// script `afterwards` runs on the server, with the pushed commit's id in `$commit`.
fn report_internal_error_once(remote: &Remote, afterwards: &str) {
    remote.git(&["config", "receive.procReceiveRefs", "refs/heads"]);
    let script = format!(
        "git config --unset receive.procReceiveRefs
         printf '000dversion=10000'
         printf '002cng refs/heads/main Internal Server Error0000'
         commit=$(grep -aoE '[0-9a-f]{{40}} refs' | cut -c1-40)
         {afterwards}"
    );
    remote.set_hook("proc-receive", &script);
}

#[tokio::test]
async fn push_that_meets_an_internal_server_error_lands_once() {
    for afterwards in ["true", "git update-ref refs/heads/main $commit"] {
        let (remote, _daemon, runner) = site();
        report_internal_error_once(&remote, afterwards);
        let pushed = runner.push("main", "echo x > new").await;
        assert_eq!(Some(pushed.sha), remote.tip("main"));
        assert_eq!(commits(&remote, "main"), 2);
    }
}

#[tokio::test]
async fn steps_of_three_runners_all_land_on_one_new_branch() {
    let (remote, _daemon, runner) = site();
    let mut pushes = JoinSet::new();
    let runners = [runner.other(), runner.other(), runner].map(Arc::new);
    for index in 0..12 {
        let changes = runners[index % 3].run("auto/1", &format!("echo x > {index}")).await;
        pushes.spawn(async move { changes.push("A step").await.unwrap() });
    }
    pushes.join_all().await;
    assert_eq!((commits(&remote, "auto/1"), remote.files("auto/1").len()), (13, 14));
}

#[tokio::test]
async fn checked_out_branch_of_a_local_repository_is_left_alone() {
    let (remote, ..) = site();
    let runner = Runner::new(connection(remote.work_tree().to_str().unwrap()));
    let outcome = runner.run("main", "echo x > new").await.push("A step").await;
    assert!(matches!(outcome, Err(PushError::CheckedOut(_))), "{outcome:?}");
    runner.push("auto/1", "echo x > new").await;
}
