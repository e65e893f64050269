//! Pushing a step's changes with retries, so that they land on their branch at most once. Only
//! `Approved::push` calls this.
//!
//! Each round commits on the tip that was last fetched, and asks the server to move the branch from
//! that tip. If the server does not confirm it, a new fetch shows what happened: the commit landed
//! all the same, or someone else moved the branch first, or the server really refused.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, PendingPush, SentCommit};
use super::collected::Changes;
use super::lfs::upload_and_replace;
use super::new_commit::NewCommit;
use crate::branch_tip::BranchTip;
use crate::error::{PushError, RemoteError, StorageError};
use crate::keys::{CommitKey, Pushed, find_earlier_commit};
use crate::limits::MAX_PUSH_ATTEMPTS;
use crate::mirror::{Snapshot, Target};
use crate::remote::PushAnswer;
use crate::state::CheckoutSource;
use crate::task::run_on_network_thread;

/// A push gives up after this many retryable failures in a row, if the branch has not moved.
const MAX_FAILURES_IN_A_ROW: u32 = 3;

/// The longest wait after the first round. It doubles with each round, up to [`MAX_DOUBLINGS`]
/// times.
const FIRST_BACKOFF_MS: u64 = 10;
const MAX_DOUBLINGS: u32 = 5;

/// GitHub reports a fault of its own as a rejection with this reason.
const SERVER_FAULT_STATUS: &str = "Internal Server Error";

/// With a `start_refusal`, the push may only add to a branch that exists.
pub(super) async fn push<F: Future<Output = bool>>(
    changes: &Changes,
    commit: &NewCommit,
    start_refusal: Option<String>,
    is_wanted: impl Fn() -> F,
) -> Result<Pushed, PushError> {
    let mut changes = changes.clone();
    if changes.source.extras.lfs {
        changes = run_on_network_thread(move |cancel| upload_and_replace(&changes, cancel)).await?;
    }
    let changes = &changes;
    let key = commit.key.as_ref();
    let CheckoutSource { state, target, snapshot: checked_out, .. } = &changes.source;
    let pending = Arc::new(PendingPush::prepare(changes, commit, start_refusal).await?);
    // The branch is usually still where the step found it, and the server will say if it is not.
    // But a search for a key, and the choice of where a new branch starts, both need a new fetch.
    let skips_first_fetch = key.is_none()
        && checked_out.branch_tip().is_some()
        && check_tip(commit, target, checked_out).is_ok();
    let latest = if skips_first_fetch { checked_out.clone() } else { state.fetch(target).await? };
    let mut rounds = Rounds {
        changes,
        pending,
        latest,
        unconfirmed: Vec::new(),
        failures_in_a_row: 0,
        has_rebuilt_mirror: false,
    };

    for round in 0..MAX_PUSH_ATTEMPTS {
        if let Some(key) = key
            && let Some(pushed) = rounds.find_commit_with_key(key).await?
        {
            return Ok(pushed);
        }
        // The server moves the branch only from this tip, so the check cannot be overtaken.
        check_tip(commit, target, &rounds.latest)?;
        if !is_wanted().await {
            return Err(PushError::Unwanted { may_still_land: !rounds.unconfirmed.is_empty() });
        }
        let Some(Attempt { commit, answer }) = rounds.attempt().await? else { continue };
        let failure = match answer {
            Ok(PushAnswer::Accepted) => return Ok(rounds.pushed(commit)),
            Ok(PushAnswer::Moved) => None,
            Ok(PushAnswer::Rejected { status, .. }) if status == SERVER_FAULT_STATUS => {
                // The fault may have come after the server had moved the branch.
                rounds.unconfirmed.push(commit);
                Some(Failure::remote(target, RemoteError::Unreachable(status)))
            }
            Ok(PushAnswer::Rejected { status, printed }) => {
                Some(Failure::rejected(target, &status, &printed))
            }
            Err(cause) => {
                // Even a permanent error may have come after the server had moved the branch.
                rounds.unconfirmed.push(commit);
                Some(Failure::remote(target, cause))
            }
        };

        // Waiting helps when another push is competing with this one. An attempt that skipped the
        // fetch more likely failed because the branch moved while the step ran.
        let skipped_fetch = skips_first_fetch && round == 0;
        let is_retryable = failure.as_ref().is_none_or(|failure| failure.retryable);
        if is_retryable && !skipped_fetch {
            back_off(round).await;
        }
        if let Some(pushed) = rounds.fetch_after(failure).await? {
            return Ok(pushed);
        }
    }
    Err(PushError::Contended(target.name.to_string()))
}

fn check_tip(commit: &NewCommit, target: &Target, remote: &Snapshot) -> Result<(), PushError> {
    let found = BranchTip(remote.branch_tip());
    match commit.expected_tip {
        Some(expected) if expected != found => {
            Err(PushError::Moved { branch: target.name.to_string(), expected, found })
        }
        _ => Ok(()),
    }
}

/// What one push remembers from round to round.
struct Rounds<'a> {
    changes: &'a Changes,
    pending: Arc<PendingPush>,
    /// The remote, as it was last seen.
    latest: Arc<Snapshot>,
    /// Commits that were sent without a clear answer. Any of them may have landed.
    unconfirmed: Vec<SentCommit>,
    failures_in_a_row: u32,
    has_rebuilt_mirror: bool,
}

impl Rounds<'_> {
    async fn find_commit_with_key(&mut self, key: &CommitKey) -> Result<Option<Pushed>, PushError> {
        let CheckoutSource { state, target, .. } = &self.changes.source;
        let Some(found) = find_earlier_commit(state, target, &mut self.latest, key).await? else {
            return Ok(None);
        };
        // The commit may be from this very push, in a round whose answer was lost.
        match self.unconfirmed.iter().find(|sent| sent.id.to_string() == found.sha) {
            Some(sent) => Ok(Some(self.pushed(*sent))),
            None => {
                let has_other_changes = !self.changes.are_those_of(&found, &self.latest).await?;
                Ok(Some(Pushed { has_other_changes, ..found }))
            }
        }
    }

    /// Returns `None` if nothing was sent because the mirror was damaged, and has been rebuilt.
    async fn attempt(&mut self) -> Result<Option<Attempt>, PushError> {
        let pending = self.pending.clone();
        let latest = self.latest.clone();
        let has_rebuilt_mirror = self.has_rebuilt_mirror;
        let attempt = run_on_network_thread(move |cancel| {
            pending.attempt(&latest, has_rebuilt_mirror, cancel)
        });
        match attempt.await {
            Ok(attempt) => Ok(Some(attempt)),
            Err(PushError::Storage(error @ StorageError::Git(_))) if !has_rebuilt_mirror => {
                let CheckoutSource { state, target, .. } = &self.changes.source;
                state.retire_mirror(target, &self.latest, &error).await?;
                self.latest = state.fetch(target).await?;
                self.has_rebuilt_mirror = true;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Fetches after an attempt that was not accepted. `failure` is `None` if the server only said
    /// that the branch had moved.
    ///
    /// Returns the commit if it landed all the same, and `None` if another round is worth trying.
    async fn fetch_after(&mut self, failure: Option<Failure>) -> Result<Option<Pushed>, PushError> {
        let CheckoutSource { state, target, .. } = &self.changes.source;
        let fetched = match state.fetch(target).await {
            Ok(fetched) => fetched,
            Err(fetch_error) => {
                return Err(match failure {
                    Some(failure) if !failure.retryable => failure.error,
                    _ => fetch_error.into(),
                });
            }
        };
        let previous = mem::replace(&mut self.latest, fetched);

        // A commit that has landed must not be made a second time.
        let landed = self.unconfirmed.iter().find(|sent| self.latest.history.contains(sent.id));
        if let Some(landed) = landed {
            return Ok(Some(self.pushed(*landed)));
        }

        // Each server has its own words for a push that lost a race with another push. So if the
        // branch has moved, any failure is taken for a lost race, and another round follows.
        let branch_has_moved = previous.branch_tip() != self.latest.branch_tip();
        match failure {
            Some(failure) if !branch_has_moved => {
                self.failures_in_a_row += 1;
                if !failure.retryable || self.failures_in_a_row == MAX_FAILURES_IN_A_ROW {
                    return Err(failure.error);
                }
            }
            _ => self.failures_in_a_row = 0,
        }
        Ok(None)
    }

    fn pushed(&self, commit: SentCommit) -> Pushed {
        Pushed {
            sha: commit.id.to_string(),
            base: self.changes.source.commit(),
            parent: commit.parent.map(|id| id.to_string()),
            rebased: commit.rebased,
            earlier: false,
            has_other_changes: false,
            message: String::new(),
            paths: self.changes.paths(),
        }
    }
}

/// Why an attempt was not accepted.
struct Failure {
    /// What to report if the push gives up.
    error: PushError,
    /// Whether another round is worth trying, even if the branch has not moved.
    retryable: bool,
}

impl Failure {
    /// `status` is the server's reason, and `printed` is what its hooks printed.
    fn rejected(target: &Target, status: &str, printed: &str) -> Self {
        let branch = target.name.to_string();
        let error = if status == "branch is currently checked out" {
            PushError::CheckedOut(branch)
        } else if printed.is_empty() {
            PushError::Rejected { branch, reason: status.to_owned() }
        } else {
            PushError::Rejected { branch, reason: format!("{status} ({printed})") }
        };
        // Git gives these reasons when another push has locked the branch. That push may not have
        // moved the branch yet, so a fetch would not show the race.
        let lost_a_race = status.contains("failed to update ref") || status.contains(" lock");
        Self { error, retryable: lost_a_race }
    }

    /// The conversation with the server failed, or the server itself did.
    fn remote(target: &Target, cause: RemoteError) -> Self {
        let retryable = cause.retryable();
        let connection = target.connection.name.clone();
        Self { error: PushError::Remote { connection, cause }, retryable }
    }
}

/// Waits for a random time, so that two runners do not keep colliding.
async fn back_off(round: u32) {
    let max_ms = FIRST_BACKOFF_MS << round.min(MAX_DOUBLINGS);
    tokio::time::sleep(Duration::from_millis(fastrand::u64(max_ms / 2..max_ms))).await;
}
