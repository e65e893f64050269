//! Stops the steps that have an overlay when the kernel's own memory has grown too much.
//!
//! For each open directory of an overlay, the kernel keeps a list of the entries, and charges it to
//! no cgroup. A step that changes a large directory and opens it, again and again, gets a new list
//! each time. Nothing says whose memory that is, so this watches the host's total, and stops every
//! step that could be the cause.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::time::sleep;

use crate::blocking::run_blocking;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The kernel's memory may grow by the host's memory divided by this.
const HOST_SHARE_DIVISOR: u64 = 8;

/// The least memory that the kernel has had since a time when no step was being watched.
///
/// The steps share it. With one each, a step could take over the memory of another as its own start.
static LOWEST_KIB: Mutex<Weak<AtomicU64>> = Mutex::new(Weak::new());

/// Waits until the memory that the kernel cannot reclaim has grown too much, which may be never.
pub async fn wait_until_grown() {
    let lowest_kib = share_lowest();
    loop {
        sleep(POLL_INTERVAL).await;
        let Some(reading) = run_blocking(Reading::take).await else { continue };
        let before = lowest_kib.fetch_min(reading.unreclaimable_kib, Ordering::Relaxed);
        let growth = reading.unreclaimable_kib.saturating_sub(before);
        if growth > reading.total_kib / HOST_SHARE_DIVISOR {
            // If no step was the cause, the memory stays, and must not stop later steps too.
            *LOWEST_KIB.lock().unwrap_or_else(PoisonError::into_inner) = Weak::new();
            return;
        }
    }
}

/// Whether this host shows the figures. If not, it must have no overlays. It blocks.
pub fn can_watch_kernel_memory() -> bool {
    Reading::take().is_some()
}

fn share_lowest() -> Arc<AtomicU64> {
    let mut shared = LOWEST_KIB.lock().unwrap_or_else(PoisonError::into_inner);
    let lowest = shared.upgrade().unwrap_or_else(|| Arc::new(AtomicU64::new(u64::MAX)));
    *shared = Arc::downgrade(&lowest);
    lowest
}

struct Reading {
    total_kib: u64,
    unreclaimable_kib: u64,
}

impl Reading {
    fn take() -> Option<Self> {
        let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
        let kib = |name: &str| -> Option<u64> {
            let line = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()?.parse().ok()
        };
        Some(Self { total_kib: kib("MemTotal:")?, unreclaimable_kib: kib("SUnreclaim:")? })
    }
}
