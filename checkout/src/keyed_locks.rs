//! One async lock for each key. A lock exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use crate::task::lock;

/// Tokio's mutex serves those who wait for it in order.
type Lock = tokio::sync::Mutex<()>;

pub(crate) struct KeyedLocks<K>(Mutex<HashMap<K, Weak<Lock>>>);

impl<K> Default for KeyedLocks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> KeyedLocks<K> {
    pub(crate) fn get(&self, key: K) -> Arc<Lock> {
        let mut locks = lock(&self.0);
        locks.retain(|_, lock| lock.strong_count() > 0);
        if let Some(existing) = locks.get(&key).and_then(Weak::upgrade) {
            return existing;
        }
        let new = Arc::default();
        locks.insert(key, Arc::downgrade(&new));
        new
    }
}
