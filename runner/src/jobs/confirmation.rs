//! Lets a caller have the last word before its job pushes.
//!
//! A job can outlive whoever wanted it: its worker may die, and the run behind it may then be
//! cancelled, with nobody left to tell the runner. So a job with `confirmPush` asks those who follow
//! it before each attempt at a push, and takes silence for a no.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::feed::Feed;

/// The team's other pushes to the branch wait meanwhile, so this is short.
pub const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Confirmation {
    is_required: AtomicBool,
    /// The latest attempt that the job has asked about.
    asked: AtomicU64,
    /// The latest attempt that was confirmed.
    confirmed: watch::Sender<u64>,
}

impl Confirmation {
    /// From now on, the job pushes only with its caller's consent.
    pub fn require(&self) {
        self.is_required.store(true, Ordering::SeqCst);
    }

    pub fn is_required(&self) -> bool {
        self.is_required.load(Ordering::SeqCst)
    }

    /// Only the attempt that the job is asking about can be confirmed. Consent that was given in
    /// advance would say nothing about the moment of the push.
    pub fn confirm(&self, attempt: u64) {
        if attempt == self.asked.load(Ordering::SeqCst) {
            self.confirmed.send_replace(attempt);
        }
    }

    /// Asks the followers of `feed` about one more attempt, and says whether it was confirmed. If
    /// there are none, or the last one hangs up, nobody is left to wait for.
    pub async fn ask(&self, feed: &Feed) -> bool {
        let mut confirmed = self.confirmed.subscribe();
        let attempt = self.asked.fetch_add(1, Ordering::SeqCst) + 1;
        feed.announce_attempt_to_confirm(Some(attempt));
        let is_confirmed = tokio::select! {
            biased;
            _ = confirmed.wait_for(|latest| *latest == attempt) => true,
            () = feed.until_nobody_follows() => false,
            () = sleep(CONFIRMATION_TIMEOUT) => false,
        };
        feed.announce_attempt_to_confirm(None);
        is_confirmed
    }
}
