//! The policy's limits on caches, copied out so that they can be sent to a blocking thread.

use std::collections::HashMap;
use std::time::Duration;

use sandstep_policy::Policy;

/// How large caches may be, and how long they are kept.
#[derive(Clone)]
pub struct CacheLimits {
    /// The most disk space that one copy may take once it is unpacked.
    pub max_copy_bytes: u64,
    /// The most disk space that the files of all copies may take together.
    pub(super) max_total_bytes: u64,
    /// The same for the copies of one team, if it sets `max_caches_bytes`.
    pub(super) team_bytes: HashMap<String, u64>,
    /// A copy that has not been used for this long is removed.
    pub(super) max_idle_time: Duration,
}

impl From<&Policy> for CacheLimits {
    fn from(policy: &Policy) -> Self {
        let limits = policy.limits();
        let max_total_bytes = limits.all_caches_bytes;
        // A copy is unpacked into a step's workspace, so it has to fit there too.
        let max_copy_bytes = limits.cache_bytes.min(max_total_bytes).min(limits.workspace_bytes);
        let caps =
            policy.teams().filter_map(|team| Some((team.share().caches_bytes?, team.name())));
        let team_bytes = caps.map(|(bytes, name)| (name.to_owned(), bytes)).collect();
        Self { max_copy_bytes, max_total_bytes, team_bytes, max_idle_time: policy.retention().age }
    }
}
