//! How many activities are under way, and whether the runner has served or lost any. The worker
//! reads this to decide how many steps to take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Shared by the activities of one worker group.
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

    /// Records whether the runner gave a step an outcome.
    pub(super) fn report(&self, served: bool) {
        let flag = if served { &self.served } else { &self.lost };
        flag.store(true, Ordering::Relaxed);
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
