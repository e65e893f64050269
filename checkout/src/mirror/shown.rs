//! The history that git has inside a checkout: that of its commit, the base branch, and their tags.
//!
//! Tools compare a branch with its base by their merge base. So the history of the commit is as deep as
//! the request asks, or deeper if it takes that to reach where the base branch parted from it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use git2::{Odb, Oid};

use super::history::History;
use super::target::Target;
use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::limits::HISTORY_DEPTH;
use crate::objects::Commit;

#[derive(Default)]
pub(crate) struct ShownHistory {
    pub(crate) commits: Arc<HashSet<Oid>>,
    /// The commits whose parents are left out. They become the checkout's `.git/shallow`.
    pub(crate) boundary: BTreeSet<Oid>,
    /// `None` if the remote has no base branch.
    pub(crate) base: Option<BaseRef>,
    /// The tags that point to `commits`.
    pub(crate) tags: Vec<TagRef>,
    /// The commit and the base branch have a common ancestor among `commits`.
    pub(crate) has_merge_base: bool,
    /// The true merge base may lie further back than the mirror goes.
    pub(crate) needs_more_depth: bool,
}

#[derive(Clone)]
pub(crate) struct BaseRef {
    /// The short name.
    pub(crate) name: String,
    pub(crate) tip: Oid,
}

#[derive(Clone)]
pub(crate) struct TagRef {
    /// The name, with `refs/tags/`.
    pub(crate) full_name: String,
    pub(crate) id: Oid,
    pub(crate) commit: Oid,
}

impl ShownHistory {
    /// `recent` is the history of `tip` to the usual depth. The tags are left to the caller. This blocks.
    pub(super) fn find(
        odb: &Odb<'_>,
        target: &Target,
        tip: Option<Oid>,
        recent: &History,
        base: Option<BaseRef>,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let Some(tip) = tip else { return Ok(Self::default()) };
        let mut deeper = None;
        let has_base = base.as_ref().is_none_or(|base| recent.contains(base.tip));
        if target.mirror_depth > HISTORY_DEPTH && (target.shown_depth > HISTORY_DEPTH || !has_base)
        {
            deeper = Some(History::walk(odb, tip, target.mirror_depth, cancel)?);
        }
        let own = deeper.as_ref().unwrap_or(recent);

        // The base branch is followed only as far as the commits that both have.
        let of_base = match &base {
            Some(base) => History::walk_until(odb, base.tip, target.mirror_depth, cancel, |id| {
                own.contains(id)
            })?,
            None => History::default(),
        };
        let furthest_common = of_base.commits().filter_map(|id| own.distance(id)).max();
        let has_merge_base = furthest_common.is_some();
        // A line of commits that was cut before it met the other side may lead to a later merge base.
        let mut needs_more_depth = !of_base.boundary.is_empty();
        if base.as_ref().is_some_and(|base| !own.contains(base.tip)) {
            let only_own = History::walk_until(odb, tip, target.mirror_depth, cancel, |id| {
                of_base.contains(id)
            })?;
            needs_more_depth |= !only_own.boundary.is_empty();
        }

        let last_generation = furthest_common.unwrap_or(0).max(target.shown_depth - 1);
        let is_shown =
            |id: &Oid| own.distance(*id).is_some_and(|distance| distance <= last_generation);
        let commits: HashSet<Oid> =
            own.commits().filter(is_shown).chain(of_base.commits()).collect();

        // Only at the end of one of the two walks can a parent be missing.
        let oldest = own.commits().filter(|id| own.distance(*id) == Some(last_generation));
        let ends = oldest.chain(own.boundary.iter().chain(&of_base.boundary).copied());
        let mut boundary = BTreeSet::new();
        for id in ends.filter(|id| commits.contains(id)) {
            if !Commit::read(odb, id)?.parents.iter().all(|parent| commits.contains(parent)) {
                boundary.insert(id);
            }
        }
        Ok(Self {
            commits: commits.into(),
            boundary,
            base,
            tags: Vec::new(),
            has_merge_base,
            needs_more_depth,
        })
    }
}
