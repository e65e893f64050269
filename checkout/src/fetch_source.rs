//! Fetches all that a request's checkout is made from: its commit, and its submodules.

use std::sync::Arc;

use crate::error::CheckoutError;
use crate::extras::{Extras, Submodule};
use crate::merge_base::{At, fetch_for_checkout};
use crate::mirror::{RevisionKind, Snapshot, Target};
use crate::request::{CheckoutRequest, GitRef, Start};
use crate::settings::{CheckoutKind, Owner};
use crate::state::{CheckoutSource, GitState, Origin};
use crate::submodules::fetch_submodules;

pub(crate) async fn fetch_source(
    state: &Arc<GitState>,
    request: &CheckoutRequest,
    kind: CheckoutKind,
    owner: Option<Owner>,
) -> Result<CheckoutSource, CheckoutError> {
    let CheckoutRequest { connection, name, lookup, start, contents } = request;
    let target = Target::new(connection, name, *lookup, contents.history);
    let (target, snapshot, origin) = match start {
        Start::Tip => {
            let (target, snapshot) = fetch_for_checkout(state, target, At::Tip).await?;
            snapshot.check_usable(&target)?;
            (target, snapshot, Origin::Branch)
        }
        Start::Commit(commit) => {
            let (target, snapshot) =
                fetch_for_checkout(state, target, At::Commit(commit.as_deref())).await?;
            (target, snapshot, Origin::Branch)
        }
        Start::Revision(revision) => fetch_revision(state, target, revision).await?,
    };

    let mut extras = Extras { lfs: contents.lfs, ..Extras::default() };
    if let Some(policy) = &contents.submodules {
        let root = Submodule { target: target.clone(), snapshot: snapshot.clone() };
        extras.submodules = fetch_submodules(state, policy, contents.history, root).await?.into();
    }
    Ok(CheckoutSource { state: state.clone(), target, snapshot, origin, extras, kind, owner })
}

/// Returns `revision` as the start of a step on `branch`, and `branch` with the mirror that has it.
async fn fetch_revision(
    state: &Arc<GitState>,
    branch: Target,
    revision: &GitRef,
) -> Result<(Target, Arc<Snapshot>, Origin), CheckoutError> {
    let target = Target { name: revision.name.clone(), lookup: revision.lookup, ..branch.clone() };
    let (target, snapshot) = fetch_for_checkout(state, target, At::Tip).await?;

    let branch = Target { mirror_depth: target.mirror_depth, ..branch };
    let of_branch = state.fetch(&branch).await?;
    of_branch.check_usable(&branch)?;

    let origin = match snapshot.kind {
        RevisionKind::Branch | RevisionKind::ListedCommit => Origin::BranchOrTag,
        _ => Origin::Elsewhere,
    };
    Ok((branch, Arc::new(snapshot.as_start_of(&of_branch)), origin))
}
