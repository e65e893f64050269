//! Fetches what a checkout needs, from a deeper mirror if its merge base with the base branch takes that.
//!
//! Most steps never ask git for the merge base. So none is refused because that history is too large or
//! too slow to fetch, and such a fetch is not tried again at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::error::CheckoutError;
use crate::limits::{DEEP_HISTORY_DEPTH, FULL_DEPTH, HISTORY_DEPTH};
use crate::mirror::{Purpose, RefLookup, Snapshot, Target};
use crate::state::GitState;
use crate::task::lock;

const DEEPENING_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_hours(1);

/// Which commit of a target to check out.
#[derive(Clone, Copy)]
pub(crate) enum At<'a> {
    Tip,
    /// Its id in hex. `None` stands for no files at all.
    Commit(Option<&'a str>),
}

/// Returns the snapshot, and the target with the mirror that it came from.
pub(crate) async fn fetch_for_checkout(
    state: &Arc<GitState>,
    target: Target,
    at: At<'_>,
) -> Result<(Target, Arc<Snapshot>), CheckoutError> {
    let snapshot = match fetch(state, &target, at).await {
        Err(CheckoutError::NotServed { .. }) if target.lookup == RefLookup::AnyRevision => {
            return search_all_history(state, target, at).await;
        }
        fetched => fetched?,
    };
    if !snapshot.shown.needs_more_depth || target.mirror_depth != HISTORY_DEPTH {
        return Ok((target, snapshot));
    }
    let deeper = Target { mirror_depth: DEEP_HISTORY_DEPTH, ..target.clone() };
    let failed_at = lock(&state.failed_deepenings).get(&deeper.mirror_id()).copied();
    if failed_at.is_some_and(|time| time.elapsed() < RETRY_AFTER) {
        return Ok((target, snapshot));
    }
    match timeout(DEEPENING_TIMEOUT, fetch(state, &deeper, at)).await {
        Ok(Ok(deep)) if !deep.shown.common.is_empty() => return Ok((deeper, deep)),
        Ok(Ok(_unrelated)) => {}
        Ok(Err(error)) if error.retryable() => return Err(error),
        Ok(Err(_)) | Err(_) => {
            let connection = &target.connection.name;
            tracing::warn!(
                connection,
                "for an hour, steps get no merge base that is further back than usual"
            );
            lock(&state.failed_deepenings).insert(deeper.mirror_id(), Instant::now());
        }
    }
    Ok((target, snapshot))
}

/// For a commit that the server sends only as a part of the history of its refs.
async fn search_all_history(
    state: &Arc<GitState>,
    target: Target,
    at: At<'_>,
) -> Result<(Target, Arc<Snapshot>), CheckoutError> {
    let target = Target { mirror_depth: FULL_DEPTH, ..target };
    match fetch(state, &target, at).await {
        Err(CheckoutError::NotServed { .. }) => Err(target.not_found()),
        fetched => Ok((target, fetched?)),
    }
}

async fn fetch(
    state: &Arc<GitState>,
    target: &Target,
    at: At<'_>,
) -> Result<Arc<Snapshot>, CheckoutError> {
    match at {
        At::Tip => state.fetch_for(target, Purpose::Checkout).await,
        At::Commit(commit) => state.fetch_as_of(target, commit, Purpose::Checkout).await,
    }
}
