//! Landing a step's changes: fetch, commit on what was fetched, compare and swap, and again if
//! someone else got there first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use git2::{Oid, Repository, Signature};
use tokio::sync::OwnedMutexGuard;

use super::apply::Plan;
use super::stage::tree_of;
use super::{Changes, Staged};
use crate::landed::{self, CommitKey};
use crate::limits::{PUSH_ATTEMPTS, large_file_turn};
use crate::mirror::Snapshot;
use crate::remote::{Answer, Link};
use crate::repos::Target;
use crate::task::{Cancel, blocking, lock};
use crate::{CheckoutError, PushError, RemoteError, StorageError};

/// Failures to take with the branch standing still, where another try could go differently.
const SETBACKS: u32 = 3;

/// A commit that is on the remote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pushed {
    /// The commit's id, in hex.
    pub sha: String,
    /// Whether its parent is another commit than the one that the step saw. Of an earlier commit
    /// that is not known, and this is false.
    pub rebased: bool,
    /// Whether an earlier try under the same key made the commit, so that nothing was pushed now.
    pub earlier: bool,
    /// The message of such an earlier commit, and otherwise empty.
    pub message: String,
    /// The paths that the commit changed, as [`Changes::paths`] gives them.
    pub paths: Vec<String>,
}

type Queue = tokio::sync::Mutex<()>;

/// One queue for each URL and branch that is being pushed to, so that we do not race ourselves.
#[derive(Default)]
pub(crate) struct PushQueues(Mutex<HashMap<(String, String), Weak<Queue>>>);

impl PushQueues {
    /// Waits until the pushes ahead have ended, and holds up later ones.
    pub(crate) async fn turn(&self, target: &Target) -> OwnedMutexGuard<()> {
        self.of(target).lock_owned().await
    }

    fn of(&self, target: &Target) -> Arc<Queue> {
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let key = (target.connection.url.clone(), target.branch.as_str().to_owned());
        let slot = queues.entry(key).or_default();
        let queue = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&queue);
        queue
    }
}

/// A commit that was offered to the server, and what came of it.
struct Attempt {
    commit: Oid,
    rebased: bool,
    answer: Result<Answer, RemoteError>,
}

impl Attempt {
    fn pushed(&self, changes: &Changes) -> Pushed {
        let (sha, paths) = (self.commit.to_string(), changes.paths());
        Pushed { sha, rebased: self.rebased, earlier: false, message: String::new(), paths }
    }
}

pub(super) async fn run(
    changes: &Changes,
    message: &str,
    key: Option<&CommitKey>,
) -> Result<Pushed, PushError> {
    let staged = &changes.0;
    let (repos, target) = (&staged.origin.repos, &staged.origin.target);
    let turn = Arc::new(repos.pushes().turn(target).await);
    let message: Arc<str> = landed::commit_message(message, key).into();
    let fetch = async || repos.fetch(target).await.map_err(fetch_failed);
    let mut unconfirmed: Vec<Attempt> = Vec::new();
    let (mut setbacks, mut rebuilt) = (0, false);

    // Mostly the branch is where the step found it, and the swap itself finds out if it is not.
    let hopeful = key.is_none() && staged.origin.snapshot.branch_exists;
    let mut remote = if hopeful { staged.origin.snapshot.clone() } else { fetch().await? };
    for round in 0..PUSH_ATTEMPTS {
        if let Some(key) = key {
            let found = landed::find(repos, target, &mut remote, key).await;
            if let Some(earlier) = found.map_err(fetch_failed)? {
                let ours = unconfirmed.iter().find(|sent| sent.commit.to_string() == earlier.sha);
                return Ok(ours.map_or(earlier, |sent| sent.pushed(changes)));
            }
        }
        let offered = {
            let (staged, remote) = (staged.clone(), remote.clone());
            let (turn, message) = (turn.clone(), message.clone());
            blocking(move |cancel| {
                let _turn = turn;
                offer(&staged, &remote, rebuilt, &message, cancel)
            })
            .await
        };
        let attempt = match offered {
            Err(PushError::Storage(error @ StorageError::Git(_))) if !rebuilt => {
                tracing::warn!(connection = target.connection.name, %error, "rebuilding a mirror");
                remote.store.retire();
                (remote, rebuilt) = (fetch().await?, true);
                continue;
            }
            offered => offered?,
        };
        let failure = match &attempt.answer {
            Ok(Answer::Accepted) => return Ok(attempt.pushed(changes)),
            Ok(Answer::Moved) => None,
            Ok(Answer::Rejected { status, printed }) => Some(rejected(target, status, printed)),
            Err(cause) => Some(remote_failed(target, cause.clone())),
        };
        let passing = match &attempt.answer {
            Ok(Answer::Rejected { status, .. }) => is_lost_race(status),
            Err(cause) if !cause.retryable() => return Err(remote_failed(target, cause.clone())),
            _ => true,
        };
        if attempt.answer.is_err() {
            unconfirmed.push(attempt);
        }
        if passing && !(hopeful && round == 0) {
            // At random, so that two runners do not keep colliding.
            let most = 10 << round.min(5);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(most / 2..most))).await;
        }

        let before = std::mem::replace(&mut remote, fetch().await?);
        // A push whose answer was lost may have landed, and must not be made twice.
        if let Some(landed) = unconfirmed.iter().find(|sent| remote.history.contains(sent.commit)) {
            return Ok(landed.pushed(changes));
        }
        // Servers word a lost race as they like, so any refusal is one if the branch has moved.
        if let Some(failure) = failure.filter(|_| branch_tip(&before) == branch_tip(&remote)) {
            setbacks += 1;
            if !passing || setbacks == SETBACKS {
                return Err(failure);
            }
        } else {
            setbacks = 0;
        }
    }
    Err(PushError::Contended(target.branch.as_str().to_owned()))
}

/// With `rebuilt`, the mirror that the step was checked out from is damaged and is not read.
fn offer(
    staged: &Staged,
    remote: &Snapshot,
    rebuilt: bool,
    message: &str,
    cancel: &Cancel,
) -> Result<Attempt, PushError> {
    let (origin, target) = (&staged.origin, &staged.origin.target);
    let mut stores = vec![&*remote.store];
    if !rebuilt && remote.store.dir() != origin.snapshot.store.dir() {
        stores.push(&origin.snapshot.store);
    }
    let repo = staged.stage.open_to_push(&stores)?;

    // A new branch starts where the step did, as long as the base still has that commit. If not,
    // starting there would bring back commits that someone has removed.
    let still_there = origin.snapshot.tip.is_none_or(|tip| remote.history.contains(tip));
    let parent = if !remote.branch_exists && still_there { &*origin.snapshot } else { remote };
    if parent.tip.is_none() && origin.snapshot.tip.is_some() {
        let reason = "the branch and its base branch were deleted during the step".to_owned();
        return Err(PushError::Rejected { branch: target.branch.as_str().to_owned(), reason });
    }
    let commit = commit(&repo, staged, parent, message)?;

    let _turn = large_file_turn(staged.found.largest);
    let answer = Link::new(origin.repos.home(), &target.connection, cancel)
        .and_then(|link| link.push(&repo, &target.branch, branch_tip(remote), commit));
    Ok(Attempt { commit, rebased: parent.tip != origin.snapshot.tip, answer })
}

/// Commits the step's own edits, and nothing else of its tree, on `parent`.
fn commit(
    repo: &Repository,
    staged: &Staged,
    parent: &Snapshot,
    message: &str,
) -> Result<Oid, PushError> {
    let Target { connection, branch } = &staged.origin.target;
    let plan = Plan::new(&staged.found.edits);
    let (base, theirs) = (tree_of(repo, &staged.origin.snapshot)?, tree_of(repo, parent)?);
    let paths = plan.conflicts(repo, base.as_ref(), theirs.as_ref())?;
    if !paths.is_empty() {
        return Err(PushError::Conflict { branch: branch.as_str().to_owned(), paths });
    }
    let tree = plan.apply(repo, theirs.as_ref())?;
    let parent = parent.tip.map(|tip| repo.find_commit(tip)).transpose()?;
    let author = Signature::now(&connection.author.name, &connection.author.email)?;
    Ok(repo.commit(None, &author, &author, message, &tree, &Vec::from_iter(&parent))?)
}

fn branch_tip(remote: &Snapshot) -> Option<Oid> {
    remote.tip.filter(|_| remote.branch_exists)
}

/// Whether git's server could not lock the branch. The winner may not have moved it yet.
fn is_lost_race(status: &str) -> bool {
    ["failed to update ref", "lock"].iter().any(|phrase| status.contains(phrase))
}

fn rejected(target: &Target, status: &str, printed: &str) -> PushError {
    let branch = target.branch.as_str().to_owned();
    match printed {
        _ if status == "branch is currently checked out" => PushError::CheckedOut(branch),
        "" => PushError::Rejected { branch, reason: status.to_owned() },
        _ => PushError::Rejected { branch, reason: format!("{status} ({printed})") },
    }
}

fn remote_failed(target: &Target, cause: RemoteError) -> PushError {
    PushError::Remote { connection: target.connection.name.clone(), cause }
}

fn fetch_failed(error: CheckoutError) -> PushError {
    match error {
        CheckoutError::Remote { connection, cause } => PushError::Remote { connection, cause },
        other => PushError::Fetch(other),
    }
}
