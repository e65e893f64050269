//! Comparing a mirror with the refs that its remote lists, to see what still has to be downloaded.
//!
//! Nothing here talks to the server. When nothing is missing, the result is the [`Snapshot`].

use std::sync::Arc;

use git2::{ObjectType, Odb, Oid, Reference, Repository};

use super::fetched_tips;
use super::history::History;
use super::revision::{NameClash, Revision, RevisionKind};
use super::shown::{BaseRef, ShownHistory, TagRef};
use super::snapshot::Snapshot;
use super::target::{Purpose, RefLookup, Target};
use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::limits::{FULL_DEPTH, HISTORY_DEPTH};
use crate::objects::read_header;
use crate::remote::Refs;
use crate::store::MirrorStore;

const MAX_REFS_IN_A_DOWNLOAD: usize = 10_000;

/// What a mirror lacks.
pub(super) enum Missing {
    Nothing(Snapshot),
    /// The commit `tip`, or its history.
    Commits {
        refspec: String,
        tip: Oid,
        kind: RevisionKind,
        /// These are of the base branch, and the target's own are already there.
        is_base_beside_target: bool,
    },
    /// Branches and tags, any of which may lead to a commit that the server does not send by its id.
    OtherHistory {
        full_names: Vec<String>,
    },
    /// Annotated tags that were made after their commits had been fetched.
    Tags {
        full_names: Vec<String>,
        snapshot_without_them: Snapshot,
    },
}

/// What a fetch has to leave in the mirror.
pub(super) struct Goal<'a> {
    pub(super) target: &'a Target,
    pub(super) purpose: Purpose,
    /// The server has refused to send a commit that none of its refs is at.
    pub(super) server_refuses_unlisted: bool,
    /// The base branch is over the limit on a download, so the checkout does without it.
    pub(super) base_is_too_large: bool,
    pub(super) cancel: &'a CancelFlag,
}

impl Goal<'_> {
    /// How many generations of commits the mirror must have.
    pub(super) fn depth(&self) -> i32 {
        match self.purpose {
            Purpose::Checkout => self.target.mirror_depth,
            Purpose::Commits { depth } => depth,
        }
    }

    pub(super) fn find_missing(
        &self,
        store: &Arc<MirrorStore>,
        repo: &Repository,
        refs: &Refs,
    ) -> Result<Missing, CheckoutError> {
        let revision = Revision::resolve(self.target, refs);
        if revision.kind == RevisionKind::BaseBranch && self.target.lookup.needs_a_match() {
            return Err(self.target.not_found());
        }

        // A server that refuses an id still sends the base branch, which may hold that commit.
        let base = Revision::base_branch(self.target, refs);
        let to_fetch = if self.is_refused(&revision) { &base } else { &revision };
        if let Some(missing) = self.missing_commits(store, repo, to_fetch, false) {
            return Ok(missing);
        }

        let odb = repo.odb()?;
        if let Some(missing) = self.other_history(&odb, &revision, refs) {
            return Ok(missing);
        }
        let history = self.history(&odb, &revision)?;
        let mut shown = ShownHistory::default();
        let mut missing_tags = Vec::new();
        if matches!(self.purpose, Purpose::Checkout) {
            let to_base_ref = |(name, tip): (&str, Oid)| BaseRef { name: name.to_owned(), tip };
            let base_ref =
                base.branch.zip(base.tip).map(to_base_ref).filter(|_| !self.base_is_too_large);
            let lacks_base = base_ref.as_ref().is_some_and(|base| !history.contains(base.tip));
            if lacks_base && let Some(missing) = self.missing_commits(store, repo, &base, true) {
                return Ok(missing);
            }
            shown = ShownHistory::find(
                &odb,
                self.target,
                revision.tip,
                &history,
                base_ref,
                self.cancel,
            )?;
            for (full_name, tag) in &refs.tags {
                if !shown.commits.contains(&tag.target) {
                    continue;
                }
                if odb.exists(tag.id) {
                    shown.tags.push(TagRef {
                        full_name: full_name.clone(),
                        id: tag.id,
                        commit: tag.target,
                    });
                } else {
                    missing_tags.push(full_name.clone());
                }
            }
        }

        let name_clash = match revision.kind {
            RevisionKind::BaseBranch => NameClash::find(self.target.name.as_str(), refs, &history),
            _ => None,
        };
        let snapshot = Snapshot {
            store: store.clone(),
            packs: store.packs()?,
            kind: revision.kind,
            start_commit: revision.tip,
            start_branch: revision.branch.map(str::to_owned),
            base_branch: self.base_branch_name(&base, refs),
            name_clash,
            remote_is_empty: refs.branches.is_empty(),
            depth: self.depth(),
            history,
            shown,
        };
        if missing_tags.is_empty() {
            return Ok(Missing::Nothing(snapshot));
        }
        Ok(Missing::Tags { full_names: missing_tags, snapshot_without_them: snapshot })
    }

    /// It is not enough that the mirror has the revision's commit. That may have come as the oldest
    /// commit of another branch, without any history of its own.
    fn missing_commits(
        &self,
        store: &MirrorStore,
        repo: &Repository,
        revision: &Revision<'_>,
        is_base_beside_target: bool,
    ) -> Option<Missing> {
        let tip =
            revision.tip.filter(|tip| !fetched_tips::contains(store, repo, *tip, self.depth()))?;
        Some(Missing::Commits {
            refspec: revision.refspec.clone(),
            tip,
            kind: revision.kind,
            is_base_beside_target,
        })
    }

    /// Only the mirror of all history can take these, since they come with no limit on their depth.
    fn other_history(
        &self,
        odb: &Odb<'_>,
        revision: &Revision<'_>,
        refs: &Refs,
    ) -> Option<Missing> {
        let may_search = self.target.lookup == RefLookup::AnyRevision && self.depth() == FULL_DEPTH;
        if !may_search || !self.is_refused(revision) || odb.exists(revision.tip?) {
            return None;
        }
        let branches = refs.branches.iter().map(|(name, tip)| (format!("refs/heads/{name}"), *tip));
        let tags = refs.tags.iter().map(|(full_name, tag)| (full_name.clone(), tag.target));
        let lacked = branches
            .chain(tags)
            .filter(|(name, tip)| !odb.exists(*tip) && Reference::is_valid_name(name));
        let full_names: Vec<String> =
            lacked.map(|(name, _tip)| name).take(MAX_REFS_IN_A_DOWNLOAD).collect();
        (!full_names.is_empty()).then_some(Missing::OtherHistory { full_names })
    }

    fn is_refused(&self, revision: &Revision<'_>) -> bool {
        revision.kind == RevisionKind::UnlistedCommit && self.server_refuses_unlisted
    }

    fn history(&self, odb: &Odb<'_>, revision: &Revision<'_>) -> Result<History, CheckoutError> {
        let Some(tip) = revision.tip else { return Ok(History::default()) };
        if self.is_refused(revision) && !odb.exists(tip) {
            let connection = self.target.connection.name.clone();
            return Err(CheckoutError::NotServed { connection, id: tip.to_string() });
        }
        if read_header(odb, tip)?.kind != ObjectType::Commit {
            return Err(CheckoutError::NotACommit(self.target.name.to_string()));
        }
        History::walk(odb, tip, HISTORY_DEPTH, self.cancel)
    }

    /// The name of `base`, if that branch exists and can be called the target's base.
    fn base_branch_name(&self, base: &Revision<'_>, refs: &Refs) -> Option<String> {
        let base = base.branch?;
        if !refs.branches.contains_key(base) {
            return None;
        }
        // The connection's `base_branch` may be out of date. The remote's default branch must not
        // then be treated as if it had been branched off that one.
        let name = self.target.name.as_str();
        let is_default_branch = refs.head_branch.as_deref() == Some(name);
        if is_default_branch && name != base {
            return None;
        }
        Some(base.to_owned())
    }
}
