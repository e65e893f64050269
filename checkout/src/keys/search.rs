//! Searching a branch for the commit that carries a key.
//!
//! A whole history is too much to fetch for each push, so the search goes by age. Every commit on
//! top of the one that is looked for was made after it. So following each line of history until it
//! is older than [`KEY_LIFETIME`] finds that commit, however deep it lies. On most branches, this
//! reads no more commits than the mirror already has.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use git2::{Odb, Oid};

use super::message::{CommitKey, rebased_from};
use super::pushed::Pushed;
use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::limits::{HISTORY_DEPTH, KEY_LIFETIME, MAX_KEY_SEARCH_COMMITS};
use crate::mirror::{Snapshot, Target};
use crate::objects::{Commit, changed_paths, open_odb};
use crate::state::GitState;
use crate::task::run_blocking;

/// Each further fetch goes this many times as deep as the last.
const DEEPENING_FACTOR: i32 = 8;
const MAX_FETCH_DEPTH: i32 = MAX_KEY_SEARCH_COMMITS as i32 + HISTORY_DEPTH;

enum Outcome {
    Found(Pushed),
    NotThere,
    /// The mirror's history ends before the search does.
    NeedsMoreHistory,
    TooManyCommits,
}

/// Looks for `key` in the history of `snapshot`.
///
/// If that takes a deeper fetch, `snapshot` is replaced with the result. So the answer always holds
/// for the tip that the caller is left with.
pub(crate) async fn find_earlier_commit(
    state: &Arc<GitState>,
    target: &Target,
    snapshot: &mut Arc<Snapshot>,
    key: &CommitKey,
) -> Result<Option<Pushed>, CheckoutError> {
    loop {
        let outcome = {
            let snapshot = snapshot.clone();
            let key = key.clone();
            run_blocking(move |cancel| search(&snapshot, &key, cancel)).await?
        };
        match outcome {
            Outcome::Found(pushed) => return Ok(Some(pushed)),
            Outcome::NotThere => return Ok(None),
            Outcome::NeedsMoreHistory if snapshot.depth < MAX_FETCH_DEPTH => {
                let depth = MAX_FETCH_DEPTH.min(snapshot.depth * DEEPENING_FACTOR);
                *snapshot = state.fetch_to_depth(target, depth).await?;
            }
            Outcome::NeedsMoreHistory | Outcome::TooManyCommits => {
                return Err(CheckoutError::TooBusy(target.name.to_string()));
            }
        }
    }
}

/// Walks back from the tip, one generation of parents at a time.
fn search(
    snapshot: &Snapshot,
    key: &CommitKey,
    cancel: &CancelFlag,
) -> Result<Outcome, CheckoutError> {
    let odb = open_odb(&[&snapshot.store])?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let oldest_recent_time = now.saturating_sub(KEY_LIFETIME).as_secs();

    let mut generation = Vec::from_iter(snapshot.start_commit);
    let mut seen = HashSet::new();
    let mut depth = 0;
    let mut recent_commits = 0;
    let mut needs_more_history = false;
    while !generation.is_empty() {
        depth += 1;
        for id in mem::take(&mut generation) {
            cancel.check()?;
            let commit = Commit::read(&odb, id)?;
            let has_key = key.is_in(&commit);
            // A commit with an unreadable time is old: neither the runner nor today's git makes
            // one.
            let is_recent = commit.time.is_some_and(|time| time >= oldest_recent_time);
            if !has_key && !is_recent && depth >= HISTORY_DEPTH {
                continue;
            }

            let mut fetched_parents = commit.parents.clone();
            fetched_parents.retain(|parent| odb.exists(*parent));
            // If a parent is missing at a lesser depth than was asked for, the server lacks it too.
            let could_fetch_more =
                fetched_parents.len() < commit.parents.len() && depth >= snapshot.depth;
            if has_key {
                // The parent is needed to tell which paths the commit changed.
                if could_fetch_more {
                    return Ok(Outcome::NeedsMoreHistory);
                }
                let parent = fetched_parents.first().copied();
                return Ok(Outcome::Found(describe(&odb, id, &commit, parent)?));
            }
            needs_more_history |= could_fetch_more;

            if is_recent {
                recent_commits += 1;
            }
            if recent_commits > MAX_KEY_SEARCH_COMMITS {
                return Ok(Outcome::TooManyCommits);
            }
            for parent in fetched_parents {
                if seen.insert(parent) {
                    generation.push(parent);
                }
            }
        }
    }
    Ok(if needs_more_history { Outcome::NeedsMoreHistory } else { Outcome::NotThere })
}

/// The answer that the earlier push of `commit` gave.
fn describe(
    odb: &Odb<'_>,
    id: Oid,
    commit: &Commit,
    fetched_parent: Option<Oid>,
) -> Result<Pushed, CheckoutError> {
    let paths = changed_paths(odb, Commit::tree_of(odb, fetched_parent)?, Some(commit.tree))?;
    let rebased_from = rebased_from(commit);
    let base = rebased_from.or(commit.parents.first().copied());
    Ok(Pushed {
        sha: id.to_string(),
        base: base.map(|id| id.to_string()),
        parent: commit.parents.first().map(Oid::to_string),
        rebased: rebased_from.is_some(),
        earlier: true,
        has_other_changes: false,
        message: commit.message.to_str_lossy().into_owned(),
        paths: paths.iter().map(|path| path.to_str_lossy().into_owned()).collect(),
    })
}
