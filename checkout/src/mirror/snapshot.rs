//! The result of a fetch: one branch, tag or commit of a remote, as it was at one moment.

use std::sync::Arc;

use git2::Oid;

use super::history::History;
use super::revision::{NameClash, RevisionKind};
use super::shown::ShownHistory;
use super::target::{RefLookup, Target};
use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::limits::HISTORY_DEPTH;
use crate::objects::open_odb;
use crate::store::{MirrorStore, StoredPack};

/// Everything that is needed to check a [`Target`] out, or to commit on top of it.
pub(crate) struct Snapshot {
    /// Holds the objects.
    pub(crate) store: Arc<MirrorStore>,
    /// The packs that the store had at that moment.
    pub(crate) packs: Vec<StoredPack>,
    /// What the target's name turned out to be.
    pub(crate) kind: RevisionKind,
    /// The commit that a step starts from. For a branch that does not exist yet, this is the tip of
    /// the base branch. `None` if not even the base branch exists.
    pub(crate) start_commit: Option<Oid>,
    /// The short name of the branch that `start_commit` came from. `None` for a tag or an id.
    pub(crate) start_branch: Option<String>,
    /// The connection's base branch, or else the branch that the remote's `HEAD` names.
    pub(crate) base_branch: Option<String>,
    /// What else the target's name means. This is set only with [`RevisionKind::BaseBranch`].
    pub(super) name_clash: Option<NameClash>,
    pub(super) remote_is_empty: bool,
    /// How many commits of history the server was asked for. This can be more than `history` has.
    pub(crate) depth: i32,
    /// The latest commits of `start_commit`, to the usual depth whatever a checkout shows.
    pub(crate) history: History,
    /// What a checkout's `.git` has. It is empty unless the fetch was for a checkout.
    pub(crate) shown: ShownHistory,
}

impl Snapshot {
    /// The commit that the target's own branch is at. `None` if the remote has no such branch,
    /// although `start_commit` may then be set. A push expects the server to have this value.
    pub(crate) fn branch_tip(&self) -> Option<Oid> {
        if self.kind == RevisionKind::Branch { self.start_commit } else { None }
    }

    /// What a step that started from `commit` would have had. The mirror must have that commit.
    /// This is for reading the commit and for pushing on top of it, and has no history to check out.
    pub(crate) fn rewound_to(&self, commit: Option<Oid>) -> Self {
        Self {
            store: self.store.clone(),
            packs: self.packs.clone(),
            start_commit: commit,
            start_branch: self.start_branch.clone(),
            base_branch: self.base_branch.clone(),
            history: History::default(),
            shown: ShownHistory::default(),
            ..*self
        }
    }

    /// Does what [`Self::rewound_to`] does, but with the commit's history. It is not taken for the tip
    /// of any branch. This blocks.
    pub(crate) fn with_history_of(
        &self,
        target: &Target,
        commit: Option<Oid>,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let odb = open_odb(&[&self.store])?;
        let history = commit
            .map(|commit| History::walk(&odb, commit, HISTORY_DEPTH, cancel))
            .transpose()?
            .unwrap_or_default();
        let mut shown =
            ShownHistory::find(&odb, target, commit, &history, self.shown.base.clone(), cancel)?;
        shown.tags = self
            .shown
            .tags
            .iter()
            .filter(|tag| shown.commits.contains(&tag.commit))
            .cloned()
            .collect();
        let kind = RevisionKind::BaseBranch;
        Ok(Self { kind, start_branch: None, history, shown, ..self.rewound_to(commit) })
    }

    /// The same commit and history, as the start of a step whose changes go to the target of `branch`.
    /// It is not taken for the tip of that branch.
    pub(crate) fn as_start_of(&self, branch: &Self) -> Self {
        Self {
            kind: RevisionKind::BaseBranch,
            start_branch: None,
            base_branch: branch.base_branch.clone(),
            history: self.history.clone(),
            shown: self.shown.clone(),
            ..self.rewound_to(self.start_commit)
        }
    }

    /// The mirror's packs that a checkout's `.git` gets copies of.
    pub(crate) fn packs_for(&self, target: &Target) -> &[StoredPack] {
        if target.connection.isolate_history { &[] } else { &self.packs }
    }

    /// Refuses to check out the base branch under the name of a tag or a commit. Also refuses an
    /// empty checkout, unless the remote has no branches at all.
    pub(crate) fn check_usable(&self, target: &Target) -> Result<(), CheckoutError> {
        if let Some(clash) = self.name_clash {
            if target.lookup != RefLookup::BranchOrNew {
                return Err(target.not_found());
            }
            let meaning = match clash {
                NameClash::Tag => "a tag",
                NameClash::Commit => "a commit's id",
            };
            return Err(CheckoutError::NotABranch { name: target.name.to_string(), meaning });
        }
        if self.start_commit.is_some() || self.remote_is_empty {
            return Ok(());
        }
        let base = match &target.connection.base_branch {
            Some(base) => format!("branch {:?}", base.as_str()),
            None => "default branch".to_owned(),
        };
        let connection = target.connection.name.clone();
        Err(CheckoutError::NoBase { connection, branch: target.name.to_string(), base })
    }
}
