//! Landing a step's changes: fetch, commit on what was fetched, compare and swap, and again if
//! someone else got there first.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use git2::{ObjectType, Odb, Oid, Signature};
use tokio::sync::OwnedMutexGuard;

use super::apply::Plan;
use super::{Changes, Staged};
use crate::cancel::CancelFlag;
use crate::checkout::Origin;
use crate::collect::Edit;
use crate::landed::{self, CommitKey};
use crate::limits::PUSH_ATTEMPTS;
use crate::mirror::{Snapshot, StartKind};
use crate::objects::{self, Commit, OutgoingPack, PackEntries, PackWriter};
use crate::remote::{PushAnswer, RemoteClient};
use crate::repos::Target;
use crate::task::{blocking, lock, networking};
use crate::{CheckoutError, PushError, RemoteError, StorageError};

/// Failures to take with the branch standing still, where another try could go differently.
const SETBACKS: u32 = 3;

/// A commit that is on the remote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pushed {
    /// The commit's id, in hex.
    pub sha: String,
    /// The commit that its step ran on; `None` if the repository was empty.
    pub base: Option<String>,
    /// Whether its parent is another commit than that.
    pub rebased: bool,
    /// Whether an earlier try under the same key made the commit, so that nothing was pushed now.
    pub earlier: bool,
    /// The message of such an earlier commit, and otherwise empty.
    pub message: String,
    /// The paths that the commit changed, as [`Changes::paths`] gives them.
    pub paths: Vec<String>,
}

type Queue = tokio::sync::Mutex<()>;

/// A team, a URL and a branch.
type QueueKey = (String, String, String);

/// One queue for each branch that a team is pushing to, so that its steps do not race each other.
/// A turn is held across the network, so teams share none.
#[derive(Default)]
pub(crate) struct PushQueues(Mutex<HashMap<QueueKey, Weak<Queue>>>);

impl PushQueues {
    /// Waits until the pushes ahead have ended, and holds up later ones.
    pub(crate) async fn turn(&self, target: &Target) -> OwnedMutexGuard<()> {
        self.of(target).lock_owned().await
    }

    fn of(&self, target: &Target) -> Arc<Queue> {
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let Target { connection, branch, .. } = target;
        let key = (connection.team.clone(), connection.url.to_string(), branch.to_string());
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
    answer: Result<PushAnswer, RemoteError>,
}

impl Attempt {
    fn pushed(&self, changes: &Changes) -> Pushed {
        Pushed {
            sha: self.commit.to_string(),
            base: changes.0.origin.snapshot.tip.map(|tip| tip.to_string()),
            rebased: self.rebased,
            earlier: false,
            message: String::new(),
            paths: changes.paths(),
        }
    }
}

/// What every attempt of one push offers.
struct Offer {
    staged: Arc<Staged>,
    message: String,
    key: Option<CommitKey>,
    files: PackEntries,
    /// The place in the branch's queue, which lasts until the last attempt has ended.
    _turn: OwnedMutexGuard<()>,
}

pub(super) async fn run(
    changes: &Changes,
    message: &str,
    key: Option<&CommitKey>,
) -> Result<Pushed, PushError> {
    let staged = &changes.0;
    let (repos, target) = (&staged.origin.repos, &staged.origin.target);
    let packed = staged.clone();
    let offer = Arc::new(Offer {
        staged: staged.clone(),
        message: message.to_owned(),
        key: key.cloned(),
        files: blocking(move |cancel| pack_files(&packed, cancel)).await?,
        _turn: repos.pushes().turn(target).await,
    });
    let fetch = async || repos.fetch(target).await.map_err(fetch_failed);
    let mut unconfirmed: Vec<Attempt> = Vec::new();
    let (mut setbacks, mut rebuilt) = (0, false);

    // Mostly the branch is where the step found it, and the swap itself finds out if it is not.
    let hopeful = key.is_none() && staged.origin.snapshot.start == StartKind::Branch;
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
            let offer = offer.clone();
            let remote = remote.clone();
            networking(move |cancel| offer.attempt(&remote, rebuilt, cancel)).await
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
            Ok(PushAnswer::Accepted) => return Ok(attempt.pushed(changes)),
            Ok(PushAnswer::Moved) => None,
            Ok(PushAnswer::Rejected { status, printed }) => Some(rejected(target, status, printed)),
            Err(cause) => Some(remote_failed(target, cause.clone())),
        };
        let passing = match &attempt.answer {
            Ok(PushAnswer::Rejected { status, .. }) => is_lost_race(status),
            // Even a lasting fault may have come after the branch was moved, so that is checked.
            Err(cause) => cause.retryable(),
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

        let (now, failure) = match (fetch().await, failure) {
            (Ok(now), failure) => (now, failure),
            (Err(_), Some(failure)) if !passing => return Err(failure),
            (Err(error), _) => return Err(error),
        };
        let before = std::mem::replace(&mut remote, now);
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

/// Compresses the step's new files. The server has those that were only moved.
fn pack_files(staged: &Staged, cancel: &CancelFlag) -> Result<PackEntries, StorageError> {
    let edits = &staged.found.edits;
    let on_server: HashSet<Oid> = edits.iter().filter_map(Edit::old_content).collect();
    let mut pack = PackWriter::new(staged.origin.repos.context().spooler(u64::MAX, cancel));
    for id in edits.iter().filter_map(Edit::new_content).filter(|id| !on_server.contains(id)) {
        pack.add_blob(id, &staged.stage.content(id)?)?;
    }
    Ok(pack.finish()?)
}

impl Offer {
    /// With `rebuilt`, the mirror that the step was checked out from is damaged and is not read.
    fn attempt(
        &self,
        remote: &Snapshot,
        rebuilt: bool,
        cancel: &CancelFlag,
    ) -> Result<Attempt, PushError> {
        let Origin { repos, target, snapshot: seen } = &self.staged.origin;
        let mut stores = vec![&*remote.store];
        if !rebuilt && remote.store.dir() != seen.store.dir() {
            stores.push(&seen.store);
        }

        // A new branch starts where the step did, as long as the base still has that commit. If
        // not, starting there would bring back commits that someone has removed.
        let still_there = seen.tip.is_none_or(|tip| remote.history.contains(tip));
        let is_new = remote.start != StartKind::Branch;
        let parent = if is_new && still_there { seen.tip } else { remote.tip };
        if parent.is_none() && seen.tip.is_some() {
            let reason = "the branch and its base branch were deleted during the step".to_owned();
            return Err(PushError::Rejected { branch: target.branch.to_string(), reason });
        }
        let mut new_objects = PackWriter::new(repos.context().spooler(u64::MAX, cancel));
        let commit = self.commit(&objects::open(&stores)?, parent, &mut new_objects)?;
        let pack = OutgoingPack::new(&self.files, new_objects.finish()?)?;

        let answer = RemoteClient::new(repos.context(), &target.connection, cancel)
            .and_then(|client| client.push(&target.branch, branch_tip(remote), commit, &pack));
        Ok(Attempt { commit, rebased: parent != seen.tip, answer })
    }

    /// Commits the step's own edits, and nothing else of its tree, on `parent`.
    fn commit(
        &self,
        odb: &Odb<'_>,
        parent: Option<Oid>,
        pack: &mut PackWriter<'_>,
    ) -> Result<Oid, PushError> {
        let Origin { target, snapshot: seen, .. } = &self.staged.origin;
        let tree_of = |commit: Option<Oid>| {
            let tree = commit.map(|id| Commit::read(odb, id).map(|commit| commit.tree));
            tree.transpose().map_err(fetch_failed)
        };
        let plan = Plan::new(&self.staged.found.edits);
        let theirs = tree_of(parent)?;
        let paths = plan.conflicts(odb, tree_of(seen.tip)?, theirs).map_err(fetch_failed)?;
        if !paths.is_empty() {
            return Err(PushError::Conflict { branch: target.branch.to_string(), paths });
        }
        let tree = plan.apply(odb, theirs, pack).map_err(fetch_failed)?;
        let author = &target.connection.author;
        let author = Signature::now(&author.name, &author.email)?;
        let rebased_from = seen.tip.filter(|_| parent != seen.tip);
        let message = landed::commit_message(&self.message, self.key.as_ref(), rebased_from);
        Ok(pack.add_new(ObjectType::Commit, &Commit::encode(tree, parent, &author, &message))?)
    }
}

fn branch_tip(remote: &Snapshot) -> Option<Oid> {
    remote.tip.filter(|_| remote.start == StartKind::Branch)
}

/// Whether git's server could not lock the branch. The winner may not have moved it yet.
fn is_lost_race(status: &str) -> bool {
    ["failed to update ref", " lock"].iter().any(|phrase| status.contains(phrase))
}

fn rejected(target: &Target, status: &str, printed: &str) -> PushError {
    let branch = target.branch.as_str().to_owned();
    match printed {
        _ if status == "branch is currently checked out" => PushError::CheckedOut(branch),
        // How GitHub reports a fault of its own.
        _ if status == "Internal Server Error" => {
            remote_failed(target, RemoteError::Unreachable(status.to_owned()))
        }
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
        CheckoutError::Storage(error) => PushError::Storage(error),
        other => PushError::Fetch(other),
    }
}
