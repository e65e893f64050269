//! One lock for each idempotency key that is being submitted right now.
//!
//! A submission holds its key's lock from looking the key up until its job is recorded. So two
//! requests with one key start one job, and requests with different keys do not wait for each other.
//!
//! Callers choose the keys, so a lock exists only while a submission holds it or waits for it. The
//! queue's budget for request bodies bounds the number of submissions, and with it this table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use crate::lock::lock;

#[derive(Default)]
pub struct KeyLocks {
    table: Mutex<HashMap<TeamKey, KeyLock>>,
}

/// Each team has its own space of keys.
#[derive(Clone, PartialEq, Eq, Hash)]
struct TeamKey {
    team: String,
    key: String,
}

#[derive(Default)]
struct KeyLock {
    mutex: Arc<tokio::sync::Mutex<()>>,
    /// The submissions that hold the mutex or wait for it.
    users: usize,
}

/// Holds one key's lock until it is dropped.
pub struct KeyGuard<'a> {
    locks: &'a KeyLocks,
    key: TeamKey,
    /// `None` while [`KeyLocks::lock`] still waits.
    held: Option<OwnedMutexGuard<()>>,
}

impl KeyLocks {
    /// Waits until no other submission of this team has this key.
    pub async fn lock(&self, team: &str, key: &str) -> KeyGuard<'_> {
        let key = TeamKey { team: team.to_owned(), key: key.to_owned() };
        let mutex = self.add_user(&key);
        // The guard is made before the wait, so that an abandoned wait also cleans up.
        let mut guard = KeyGuard { locks: self, key, held: None };
        guard.held = Some(mutex.lock_owned().await);
        guard
    }

    fn add_user(&self, key: &TeamKey) -> Arc<tokio::sync::Mutex<()>> {
        let mut table = lock(&self.table);
        let entry = table.entry(key.clone()).or_default();
        entry.users += 1;
        entry.mutex.clone()
    }

    fn remove_user(&self, key: &TeamKey) {
        let mut table = lock(&self.table);
        let Some(entry) = table.get_mut(key) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            table.remove(key);
        }
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        self.held = None;
        self.locks.remove_user(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_same_key_of_the_same_team_waits() {
        let locks = KeyLocks::default();
        let _held = locks.lock("web", "one").now_or_never().unwrap();
        assert!(locks.lock("web", "two").now_or_never().is_some());
        assert!(locks.lock("data", "one").now_or_never().is_some());
        assert!(locks.lock("web", "one").now_or_never().is_none());
    }

    #[test]
    fn a_key_has_one_holder_while_it_is_handed_on() {
        let locks = KeyLocks::default();
        let first = locks.lock("web", "one").now_or_never().unwrap();
        let mut waiting = pin!(locks.lock("web", "one"));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(first);
        assert!(locks.lock("web", "one").now_or_never().is_none());
        let second = waiting.now_or_never().unwrap();
        assert!(locks.lock("web", "one").now_or_never().is_none());
        drop(second);
        assert!(locks.lock("web", "one").now_or_never().is_some());
    }

    #[test]
    fn no_lock_is_left_after_a_release_or_an_abandoned_wait() {
        let locks = KeyLocks::default();
        let held = locks.lock("web", "one").now_or_never().unwrap();
        let mut waiting = Box::pin(locks.lock("web", "one"));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(held);
        assert_eq!(lock(&locks.table).len(), 1);
        drop(waiting);
        assert_eq!(lock(&locks.table).len(), 0);
    }
}
