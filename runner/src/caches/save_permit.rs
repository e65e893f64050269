//! Keeps a running step from undoing the clearing of its cache.
//!
//! An operator clears a cache that may be poisoned. A step that restored it earlier still has it
//! in its `HOME`, and would save it again when it ends. So a step gets a [`SavePermit`] before it
//! restores, clearing revokes the permit, and saving checks it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sandstep_state::caches::{CacheFilter, CacheKey};

/// A running step's right to save its cache.
pub struct SavePermit {
    pub(super) key: CacheKey,
    revoked: AtomicBool,
}

impl SavePermit {
    /// Whether the cache has been cleared since the permit was issued.
    pub(super) fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed)
    }
}

/// The permits that running steps hold.
#[derive(Default)]
pub(super) struct SavePermits {
    issued: Mutex<Vec<Weak<SavePermit>>>,
}

impl SavePermits {
    pub fn issue(&self, key: CacheKey) -> Arc<SavePermit> {
        let permit = Arc::new(SavePermit { key, revoked: AtomicBool::new(false) });
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        issued.retain(|earlier| earlier.strong_count() > 0);
        issued.push(Arc::downgrade(&permit));
        permit
    }

    pub fn revoke(&self, filter: &CacheFilter) {
        let issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        for permit in issued.iter().filter_map(Weak::upgrade) {
            if filter.matches(&permit.key) {
                permit.revoked.store(true, Ordering::Relaxed);
            }
        }
    }
}
