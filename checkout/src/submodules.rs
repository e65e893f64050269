//! Fetches the submodules of a commit, and theirs in turn.
//!
//! A URL in a `.gitmodules` is never dialled. The policy finds the team's connection that it stands
//! for, and the submodule's commit is fetched into that connection's own mirror.

use std::collections::BTreeMap;
use std::sync::Arc;

use bstr::ByteSlice;
use futures_util::{StreamExt, TryStreamExt, stream};
use git2::Oid;
use sandstep_policy::{Branch, Policy};
use sandstep_protocol::History;

use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::extras::Submodule;
use crate::gitmodules::urls_by_path;
use crate::limits::{
    MAX_GITMODULES_BYTES, MAX_PATH_BYTES, MAX_PATH_DEPTH, MAX_SUBMODULE_DEPTH, MAX_SUBMODULES,
};
use crate::merge_base::{At, fetch_for_checkout};
use crate::mirror::{RefLookup, Target};
use crate::objects::{Blobs, CommitPaths, GitMode};
use crate::paths::join;
use crate::refusal::Reason;
use crate::state::GitState;
use crate::task::run_blocking;

const GITMODULES: &[u8] = b".gitmodules";
const PARALLEL_FETCHES: usize = 8;

/// A repository of the checkout, with its path from the root.
type Placed = (Vec<u8>, Submodule);

/// A submodule that the policy allows, and that has yet to be fetched.
struct Wanted {
    path: Vec<u8>,
    commit: Oid,
    target: Target,
}

/// Finds the submodules of one level.
struct Search<'a> {
    context: &'a Context,
    policy: &'a Policy,
    history: Option<History>,
    cancel: &'a CancelFlag,
    /// How many more submodules the checkout may have.
    room: usize,
    wanted: Vec<Wanted>,
}

/// Returns the submodules of `root` at any depth, by their path.
pub(crate) async fn fetch_submodules(
    state: &Arc<GitState>,
    policy: &Arc<Policy>,
    history: Option<History>,
    root: Submodule,
) -> Result<BTreeMap<Vec<u8>, Submodule>, CheckoutError> {
    let mut all = BTreeMap::new();
    let mut parents = vec![(Vec::new(), root)];
    for depth in 1.. {
        let context = state.context.clone();
        let policy = policy.clone();
        let room = MAX_SUBMODULES - all.len();
        let wanted = run_blocking(move |cancel| {
            let mut search = Search {
                context: &context,
                policy: &policy,
                history,
                cancel,
                room,
                wanted: Vec::new(),
            };
            parents.iter().try_for_each(|parent| search.add_children_of(parent))?;
            Ok::<_, CheckoutError>(search.wanted)
        });
        let wanted = wanted.await?;
        if wanted.is_empty() {
            break;
        }
        if depth > MAX_SUBMODULE_DEPTH {
            let limit = MAX_SUBMODULE_DEPTH as u64;
            return Err(CheckoutError::TooLarge { limit, unit: "submodules inside each other" });
        }

        let fetches: Vec<_> = wanted.into_iter().map(|wanted| fetch(state, wanted)).collect();
        parents = stream::iter(fetches).buffered(PARALLEL_FETCHES).try_collect().await?;
        all.extend(parents.iter().cloned());
    }
    Ok(all)
}

impl Search<'_> {
    fn add_children_of(&mut self, (dir, parent): &Placed) -> Result<(), CheckoutError> {
        let blobs = Blobs::open(&parent.snapshot.store, self.context.mirror_spooler(self.cancel))?;
        let mut in_commit = CommitPaths::new(&blobs.odb, parent.snapshot.start_commit)?;
        let file = in_commit.find(GITMODULES)?.version;
        let Some(file) = file.filter(|file| file.mode.is_regular_file()) else { return Ok(()) };
        let refused = |reason| CheckoutError::refused(&join(dir, GITMODULES), reason);
        let size = blobs.size(file.id)?;
        if size > MAX_GITMODULES_BYTES {
            let cause = format!("it is over {} MiB", MAX_GITMODULES_BYTES >> 20);
            return Err(refused(Reason::Gitmodules(cause)));
        }
        let urls = urls_by_path(&blobs.content(file.id)?.read_range(0..size)?).map_err(refused)?;

        let is_within_limits = |path: &[u8]| {
            path.len() <= MAX_PATH_BYTES && path.split_str("/").count() <= MAX_PATH_DEPTH + 1
        };
        for (own_path, url) in urls.iter().filter(|(path, _url)| is_within_limits(path)) {
            self.cancel.check()?;
            // An entry that was left behind when its submodule was removed counts for nothing.
            let entry = in_commit.find(own_path)?.version;
            if let Some(entry) = entry.filter(|entry| entry.mode == GitMode::Submodule) {
                self.add(parent, join(dir, own_path), url, entry.id)?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        parent: &Submodule,
        path: Vec<u8>,
        url: &str,
        commit: Oid,
    ) -> Result<(), CheckoutError> {
        if self.wanted.len() == self.room {
            return Err(CheckoutError::TooLarge {
                limit: MAX_SUBMODULES as u64,
                unit: "submodules",
            });
        }
        let connection = self.policy.admit_submodule(&parent.target.connection, url);
        let connection = connection
            .map_err(|cause| CheckoutError::SubmoduleRefused { path: to_text(&path), cause })?;
        let name = Branch::parse(&commit.to_string()).map_err(|_| parent.target.not_found())?;
        let target = Target::new(connection, &name, RefLookup::AnyRevision, self.history);
        self.wanted.push(Wanted { path, commit, target });
        Ok(())
    }
}

async fn fetch(state: &Arc<GitState>, wanted: Wanted) -> Result<Placed, CheckoutError> {
    let Wanted { path, commit, target: asked } = wanted;
    if let Some((target, snapshot)) = state.recent_submodules.find(&asked, commit) {
        return Ok((path, Submodule { target, snapshot }));
    }
    let in_submodule = |cause| match cause {
        CheckoutError::Storage(_) => cause,
        cause => CheckoutError::Submodule { path: to_text(&path), cause: Box::new(cause) },
    };
    let (target, snapshot) =
        fetch_for_checkout(state, asked.clone(), At::Tip).await.map_err(in_submodule)?;
    // The id may be that of a tag, which a lookup follows to its commit.
    if snapshot.start_commit != Some(commit) {
        return Err(in_submodule(CheckoutError::NotACommit(commit.to_string())));
    }
    state.recent_submodules.keep(&asked, &target, snapshot.clone());
    Ok((path, Submodule { target, snapshot }))
}

fn to_text(path: &[u8]) -> String {
    path.to_str_lossy().into_owned()
}
