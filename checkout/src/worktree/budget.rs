//! The limits on the size of one checkout, shared by the threads that write it.
//!
//! They are enforced while the files are written, because a few small trees can refer to each other
//! so often that they describe billions of files.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::error::CheckoutError;
use crate::limits::MAX_CHECKOUT_ENTRIES;

pub(super) struct Budget {
    pub(super) max_bytes: u64,
    bytes: AtomicU64,
    entries: AtomicUsize,
}

impl Budget {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, bytes: AtomicU64::new(0), entries: AtomicUsize::new(0) }
    }

    pub(super) fn spend_bytes(&self, bytes: u64) -> Result<(), CheckoutError> {
        let before = self.bytes.fetch_add(bytes, Ordering::Relaxed);
        if before.saturating_add(bytes) > self.max_bytes {
            return Err(self.too_many_bytes());
        }
        Ok(())
    }

    pub(super) fn spend_entries(&self, entries: usize) -> Result<(), CheckoutError> {
        let before = self.entries.fetch_add(entries, Ordering::Relaxed);
        if before + entries > MAX_CHECKOUT_ENTRIES {
            let limit = MAX_CHECKOUT_ENTRIES as u64;
            return Err(CheckoutError::TooLarge { limit, unit: "files" });
        }
        Ok(())
    }

    pub(super) fn too_many_bytes(&self) -> CheckoutError {
        CheckoutError::TooLarge { limit: self.max_bytes, unit: "bytes" }
    }
}
