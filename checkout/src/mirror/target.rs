//! What a request asks to have checked out.

use std::sync::Arc;

use sandstep_policy::{Branch, Connection};

use crate::error::{CheckoutError, RemoteError};

/// What the name in a request may stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefLookup {
    /// A branch to push to. If it does not exist yet, it starts from the base branch.
    BranchOrNew,
    /// A commit's full id, a branch or a tag. It must exist.
    Revision,
    /// A branch, a commit's full id or a tag. If there is none, the base branch is used.
    RevisionOrBase,
}

/// A name on a connection's remote.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) connection: Arc<Connection>,
    /// The name from the request. Despite its type, it may be a tag or a commit's id, if `lookup`
    /// allows that. A push goes to the branch of this name.
    pub(crate) name: Branch,
    pub(crate) lookup: RefLookup,
}

impl Target {
    /// The error for a name that stands for nothing.
    pub(super) fn not_found(&self) -> CheckoutError {
        let connection = self.connection.name.clone();
        CheckoutError::NoRevision { connection, name: self.name.to_string() }
    }

    /// The error for a failure to talk to the remote.
    pub(super) fn fetch_failed(&self, cause: RemoteError) -> CheckoutError {
        CheckoutError::Remote { connection: self.connection.name.clone(), cause }
    }
}
