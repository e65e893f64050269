//! Why a team may not do something. The messages go to the caller, and name the key to change.

use crate::size::MemoryLimit;

/// A caller may not act for a team. The message hides the team's name from that caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "uid {uid} may not act for this connection's team; add it, or one of its groups, to the \
     team's caller_uids or caller_gids"
)]
pub struct CallerRefusal {
    pub(super) uid: u32,
}

/// A step named a secret that its team does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("team {team:?} has no secret {name:?}; add it to the team's secrets in the policy")]
pub struct SecretRefusal {
    pub(super) team: String,
    pub(super) name: String,
}

/// A step named a credential that its team does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("team {team:?} has no credential {name:?}; add it to the team's credentials in the policy")]
pub struct CredentialRefusal {
    pub(super) team: String,
    pub(super) name: String,
}

/// A step asked for a cache, and its team may keep none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("team {team:?} may keep no cache; leave \"cache\" out, or give the team caches = true")]
pub struct CacheRefusal {
    pub(super) team: String,
}

/// A step asked for more memory than its team may have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "memory {requested} is more than team {team:?} may use; \
     ask for {max} or less, or raise max_memory in the policy"
)]
pub struct MemoryRefusal {
    pub(super) team: String,
    pub(super) requested: MemoryLimit,
    pub(super) max: MemoryLimit,
}
