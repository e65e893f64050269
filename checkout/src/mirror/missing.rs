//! Comparing a mirror with the refs that its remote lists, to see what still has to be downloaded.
//!
//! Nothing here talks to the server. When nothing is missing, the result is the [`Snapshot`].

use std::sync::Arc;

use git2::{ObjectType, Odb, Oid, Repository};

use super::fetched_tips;
use super::history::History;
use super::revision::{NameClash, Revision, RevisionKind};
use super::snapshot::{Snapshot, TagRef};
use super::target::{RefLookup, Target};
use crate::error::CheckoutError;
use crate::objects::read_header;
use crate::remote::Refs;
use crate::store::MirrorStore;

/// What a mirror lacks.
pub(super) enum Missing {
    Nothing(Snapshot),
    /// The commit `tip`, or its history.
    Commits {
        refspec: String,
        tip: Oid,
        kind: RevisionKind,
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
    /// How many commits of history.
    pub(super) depth: i32,
    /// The server has refused to send a commit that none of its refs is at.
    pub(super) server_refuses_unlisted: bool,
}

impl Goal<'_> {
    pub(super) fn find_missing(
        &self,
        store: &Arc<MirrorStore>,
        repo: &Repository,
        refs: &Refs,
    ) -> Result<Missing, CheckoutError> {
        let revision = Revision::resolve(self.target, refs);
        if revision.kind == RevisionKind::BaseBranch && self.target.lookup == RefLookup::Revision {
            return Err(self.target.not_found());
        }

        // A server that refuses an id still sends the base branch, which may hold that commit.
        let base = Revision::base_branch(self.target, refs);
        let to_fetch = if self.is_refused(&revision) { &base } else { &revision };
        // It is not enough that the mirror has the commit. It may have come as the oldest commit
        // of another branch, without any history of its own.
        if let Some(tip) = to_fetch.tip
            && !fetched_tips::contains(store, repo, tip, self.depth)
        {
            let refspec = to_fetch.refspec.clone();
            return Ok(Missing::Commits { refspec, tip, kind: to_fetch.kind });
        }

        let odb = repo.odb()?;
        let history = self.history(&odb, &revision)?;
        let mut tags = Vec::new();
        let mut missing_tags = Vec::new();
        for (full_name, tag) in &refs.tags {
            if !history.contains(tag.target) {
                continue;
            }
            if odb.exists(tag.id) {
                tags.push(TagRef { full_name: full_name.clone(), id: tag.id });
            } else {
                missing_tags.push(full_name.clone());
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
            depth: self.depth,
            history,
            tags,
        };
        if missing_tags.is_empty() {
            return Ok(Missing::Nothing(snapshot));
        }
        Ok(Missing::Tags { full_names: missing_tags, snapshot_without_them: snapshot })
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
        History::walk(odb, tip)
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
