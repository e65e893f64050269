//! Limits the rate of DNS queries or of new connections, which bounds how much of the runner's CPU
//! time one step can use. What exceeds the rate is delayed, never refused.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::limits::{MAX_BURST, MAX_RATE_PER_SECOND};

/// The time between two events at the steady rate.
const INTERVAL: Duration = Duration::from_nanos(1_000_000_000 / MAX_RATE_PER_SECOND as u64);

/// A leaky bucket.
pub struct RateLimiter {
    /// When the events counted so far would all have been served, at the steady rate.
    drained_at: Instant,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { drained_at: Instant::now() }
    }

    /// Counts one event now, and returns a future that waits until it may be served. The future
    /// does not borrow the limiter, so a lock around the limiter can be released before the wait.
    pub fn acquire(&mut self) -> impl Future<Output = ()> + use<> {
        let now = Instant::now();
        self.drained_at = self.drained_at.max(now) + INTERVAL;
        let backlog = self.drained_at - now;
        let delay = backlog.saturating_sub(INTERVAL * MAX_BURST);
        async move {
            if !delay.is_zero() {
                sleep_until(now + delay).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn burst_is_free_and_the_rest_keeps_to_the_rate() {
        let mut limiter = RateLimiter::new();
        let start = Instant::now();
        for (events, seconds) in [(MAX_BURST, 0), (3 * MAX_RATE_PER_SECOND, 3)] {
            for _ in 0..events {
                limiter.acquire().await;
            }
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
