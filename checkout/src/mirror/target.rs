//! What a request asks to have checked out.

use std::sync::Arc;

use sandstep_policy::{Branch, Connection};
use sandstep_protocol::History;

use crate::error::{CheckoutError, RemoteError};
use crate::limits::{FULL_DEPTH, HISTORY_DEPTH, MIRROR_DEPTHS};
use crate::store::MirrorId;

/// What the name in a request may stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefLookup {
    /// A branch to push to. If it does not exist yet, it starts from the base branch.
    BranchOrNew,
    /// A commit's full id, a branch or a tag. It must exist.
    Revision,
    /// A branch, a commit's full id or a tag. If there is none, the base branch is used.
    RevisionOrBase,
    /// As `Revision`, but a commit that the server does not send by its id is looked for in all history.
    AnyRevision,
    /// The full name of a ref, without the `refs/` at its start. It must exist.
    FullRef,
}

impl RefLookup {
    pub(super) fn needs_a_match(self) -> bool {
        !matches!(self, Self::BranchOrNew | Self::RevisionOrBase)
    }
}

/// What a fetch is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A step gets a checkout, whose `.git` also needs the base branch and the tags.
    Checkout,
    /// Only the target's own commits are read, to this depth.
    Commits { depth: i32 },
}

impl Purpose {
    /// The same purpose, for the mirror that `target` uses.
    pub(crate) fn in_mirror_of(self, target: &Target) -> Self {
        match self {
            Self::Checkout => self,
            Self::Commits { .. } => Self::Commits { depth: target.mirror_depth },
        }
    }
}

/// A name on a connection's remote.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) connection: Arc<Connection>,
    /// The name from the request. Despite its type, it may be a tag or a commit's id, if `lookup`
    /// allows that. A push goes to the branch of this name.
    pub(crate) name: Branch,
    pub(crate) lookup: RefLookup,
    /// How many generations of commits a checkout shows.
    pub(crate) shown_depth: i32,
    /// Which of the connection's mirrors is used, by the depth to which that is fetched.
    pub(crate) mirror_depth: i32,
}

impl Target {
    /// A connection has one mirror for each of three depths. So a deep fetch holds no lock that other steps
    /// wait for, and adds nothing to the packs that they are given.
    pub(crate) fn new(
        connection: &Arc<Connection>,
        name: &Branch,
        lookup: RefLookup,
        history: Option<History>,
    ) -> Self {
        let shown_depth = match history {
            None => HISTORY_DEPTH,
            Some(History::Depth(depth)) => depth.get().try_into().unwrap_or(FULL_DEPTH),
            Some(History::Full) => FULL_DEPTH,
        };
        let is_enough = |depth: &i32| *depth >= shown_depth;
        let mirror_depth = MIRROR_DEPTHS.into_iter().find(is_enough).unwrap_or(FULL_DEPTH);
        Self {
            connection: connection.clone(),
            name: name.clone(),
            lookup,
            shown_depth,
            mirror_depth,
        }
    }

    pub(crate) fn mirror_id(&self) -> MirrorId {
        MirrorId::for_connection(&self.connection, self.mirror_depth)
    }

    /// The purpose of a fetch that is for no checkout.
    pub(crate) fn commits_only(&self) -> Purpose {
        Purpose::Commits { depth: self.mirror_depth }
    }

    /// The error for a name that stands for nothing.
    pub(crate) fn not_found(&self) -> CheckoutError {
        let connection = self.connection.name.clone();
        let prefix = if self.lookup == RefLookup::FullRef { "refs/" } else { "" };
        CheckoutError::NoRevision { connection, name: format!("{prefix}{}", self.name) }
    }

    /// The error for a failure to talk to the remote.
    pub(super) fn fetch_failed(&self, cause: RemoteError) -> CheckoutError {
        CheckoutError::Remote { connection: self.connection.name.clone(), cause }
    }
}
