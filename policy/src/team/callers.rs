//! Who may act for a team: its `caller_uids` and `caller_gids`.
//!
//! The runner gets a caller's ids from the kernel, as the peer of its socket, and never from the
//! request.

use serde::Serialize;

/// The users and groups that a team is limited to. If both lists are empty, nobody can call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Callers {
    /// A caller that has one of these uids is allowed.
    pub uids: Vec<u32>,
    /// A caller that is in one of these groups is allowed too.
    pub gids: Vec<u32>,
}

impl Callers {
    pub(super) fn allows(&self, uid: u32, groups: &[u32]) -> bool {
        self.uids.contains(&uid) || groups.iter().any(|gid| self.gids.contains(gid))
    }
}
