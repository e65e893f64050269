//! Changes are approved only if they pass every rule of the team.

use sandstep_checkout::{CollectError, CommitLimits, NewCommit, NotApproved, Selection};
use sandstep_policy::SecretMatcher;
use sandstep_sandbox::StoppedWorkspace;

use crate::fixture::{site, team};

/// The step starts out breaking every rule, and mends one at a time.
#[tokio::test]
async fn rules_are_checked_in_order_with_secrets_first() {
    let (remote, _daemon, runner) = site();
    let secrets = SecretMatcher::new(&[b"hunter2".to_vec()]).unwrap();
    let other_branch = team("push_branches = ['auto/**']\nprotected_paths = ['dir/**']");
    let this_branch = team("push_branches = ['main']\nprotected_paths = ['dir/**']");
    let step = runner.step("main").await;

    let changes = step.sh("echo hunter2 > key; echo > dir/new; git init -q inner").changes().await;
    let outcome = changes.approve(&other_branch, &secrets).await;
    assert!(matches!(outcome, Err(NotApproved::Secret(path)) if path == "key"));

    let changes = step.sh("rm key").changes().await;
    assert!(matches!(changes.approve(&other_branch, &secrets).await, Err(NotApproved::Branch(_))));
    assert!(matches!(
        changes.approve(&this_branch, &secrets).await,
        Err(NotApproved::ProtectedPath(_))
    ));

    let changes = step.sh("rm dir/new").changes().await;
    assert!(matches!(
        changes.approve(&this_branch, &secrets).await,
        Err(NotApproved::UncommittablePaths(_))
    ));

    let changes = step.sh("rm -r inner").changes().await;
    assert!(matches!(changes.approve(&this_branch, &secrets).await, Err(NotApproved::Empty)));

    let changes = step.sh("echo > new").changes().await;
    let approved = changes.approve(&this_branch, &secrets).await.unwrap();
    assert_eq!(Some(approved.push(&NewCommit::default()).await.unwrap().sha), remote.tip("main"));
}

#[tokio::test]
async fn changes_are_read_only_from_the_workspace_that_was_stopped() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("echo x > new");

    let another = tempfile::tempdir().unwrap();
    let another = StoppedWorkspace::without_a_sandbox(another.path());
    let refused =
        step.checkout.changes(&another, CommitLimits::default(), &Selection::default()).await;
    assert!(matches!(refused, Err(CollectError::WrongWorkspace)));
    assert_eq!(step.changes().await.paths(), ["new"]);
}
