//! Remembers which of a sandbox's processes are helpers.
//!
//! Like init, a helper hides its descriptors from other processes of its user, and so from a runner
//! that is not root. The measurement of a workspace must not take that for a step's hiding of files.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

/// The host's process ids of helpers, some of which may have ended.
#[derive(Default)]
pub struct HelperPids(Mutex<HashSet<u32>>);

impl HelperPids {
    pub fn add(&self, pid: u32) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(pid);
    }

    /// Returns the processes that `list` gives, without the helpers. Helpers that are not among them
    /// are forgotten, since their ids can be used again.
    pub fn others(&self, list: impl FnOnce() -> Vec<u32>) -> Vec<u32> {
        let known_before = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut pids = list();
        let mut helpers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        helpers.retain(|pid| pids.contains(pid) || !known_before.contains(pid));
        pids.retain(|pid| !helpers.contains(pid));
        pids
    }
}
