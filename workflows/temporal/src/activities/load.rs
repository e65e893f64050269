//! What activities tell the part of the worker that decides how many to take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Shared by the activities of one shift.
#[derive(Clone, Default)]
pub struct Load {
    /// Each activity under way holds a weak reference.
    present: Arc<()>,
    lost: Arc<AtomicBool>,
    served: Arc<AtomicBool>,
}

impl Load {
    /// Counts an activity until the result is dropped.
    pub(super) fn enter(&self) -> impl Send + use<> {
        Arc::downgrade(&self.present)
    }

    /// Notes whether the runner saw a step through.
    pub(super) fn report(&self, served: bool) {
        if served { &self.served } else { &self.lost }.store(true, Ordering::Relaxed);
    }

    pub fn under_way(&self) -> usize {
        Arc::weak_count(&self.present)
    }

    pub fn has_lost_a_step(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    pub fn has_served_a_step(&self) -> bool {
        self.served.load(Ordering::Relaxed)
    }
}
