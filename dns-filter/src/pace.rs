//! Slows a loop to a steady rate, which bounds the runner's time that one step can take.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::limits::{BURST, RATE};

const INTERVAL: Duration = Duration::from_nanos(1_000_000_000 / RATE as u64);

pub struct Pace {
    /// When the turns taken so far would have ended at the steady rate.
    paid_until: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { paid_until: Instant::now() }
    }

    /// Takes a turn, and returns what to wait for before using it.
    pub fn turn(&mut self) -> impl Future<Output = ()> + use<> {
        let now = Instant::now();
        self.paid_until = self.paid_until.max(now) + INTERVAL;
        let wait = (self.paid_until - now).saturating_sub(INTERVAL * BURST);
        async move {
            if !wait.is_zero() {
                sleep_until(now + wait).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn burst_is_free_and_the_rest_keeps_to_the_rate() {
        let (mut pace, start) = (Pace::new(), Instant::now());
        for (turns, seconds) in [(BURST, 0), (3 * RATE, 3)] {
            for _ in 0..turns {
                pace.turn().await;
            }
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
