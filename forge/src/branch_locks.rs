//! Lets one operation at a time work on the pull request of a branch.
//!
//! A forge may check for an existing pull request and add the new one in two steps, so that two
//! requests at the same moment both succeed. This closes that gap within one runner.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandstep_policy::Branch;

use crate::client::Client;
use crate::error::ForgeError;

/// Waiting goes through the transport, and not a condition variable, so that it can be cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Has one entry for each operation that is running.
#[derive(Default)]
pub(crate) struct BranchLocks(Mutex<HashSet<String>>);

/// Holds a branch until it is dropped.
pub(crate) struct BranchLock<'a> {
    locks: &'a BranchLocks,
    key: String,
}

impl BranchLocks {
    pub(crate) fn lock(
        &self,
        client: &Client,
        branch: &Branch,
    ) -> Result<BranchLock<'_>, ForgeError> {
        let repository = client.forge.repository.to_lowercase();
        let key = format!("{} {repository} {branch}", client.forge.api_url);
        while !self.held().insert(key.clone()) {
            if !client.wait(POLL_INTERVAL)? {
                return Err(ForgeError::Busy);
            }
        }
        Ok(BranchLock { locks: self, key })
    }

    fn held(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for BranchLock<'_> {
    fn drop(&mut self) {
        self.locks.held().remove(&self.key);
    }
}
