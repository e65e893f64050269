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

#[derive(Clone, Default)]
pub(crate) struct ShownHistory {
    pub(crate) commits: Arc<HashSet<Oid>>,
    /// The commits whose parents are left out. They become the checkout's `.git/shallow`.
    pub(crate) boundary: BTreeSet<Oid>,
    /// `None` if the remote has no base branch.
    pub(crate) base: Option<BaseRef>,
    /// The tags that point to `commits`.
    pub(crate) tags: Vec<TagRef>,
    /// Where each line of the base branch's commits first meets the commit's own history.
    pub(crate) common: Vec<Oid>,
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
        let common = of_base.commits().filter(|id| own.contains(*id)).collect();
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
            common,
            needs_more_depth,
        })
    }

    /// The commits that a merge into the base branch may compare the commit with. If the history is too
    /// short to tell, the base branch's tip is among them. This blocks.
    pub(crate) fn possible_merge_bases(
        &self,
        odb: &Odb<'_>,
        cancel: &CancelFlag,
    ) -> Result<Vec<Oid>, CheckoutError> {
        // As in git, a common commit does not count if it is an ancestor of another.
        let mut ancestors = HashSet::new();
        let mut unread = self.common.clone();
        while let Some(id) = unread.pop() {
            cancel.check()?;
            let parents = Commit::read(odb, id)?.parents.into_iter();
            unread.extend(parents.filter(|id| self.commits.contains(id) && ancestors.insert(*id)));
        }
        let mut bases = self.common.clone();
        bases.retain(|id| !ancestors.contains(id));
        if self.needs_more_depth || bases.is_empty() {
            bases.extend(self.base.as_ref().map(|base| base.tip));
        }
        Ok(bases)
    }
}
