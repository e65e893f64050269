//! Waiting on a condition, so that no test depends on how fast the machine is.

use std::time::{Duration, Instant};

/// Turns a hang into a failure. It measures nothing, so it is generous enough for a busy machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `probe` gives `Ok`. If it never does, panics with the last `Err`.
#[track_caller]
pub fn wait_for<T>(probe: impl FnMut() -> Result<T, String>) -> T {
    match poll(probe) {
        Ok(value) => value,
        Err(state) => panic!("gave up waiting: {state}"),
    }
}

/// Waits until the system's clock is past `deadline_ms`, in milliseconds since 1970. Sandstep
/// stores a run's deadlines by that clock.
#[track_caller]
pub fn wait_until_past(deadline_ms: i64) {
    wait_for(|| {
        let remaining_ms = deadline_ms - jiff::Timestamp::now().as_millisecond();
        if remaining_ms < 0 { Ok(()) } else { Err(format!("{remaining_ms} ms remain")) }
    });
}

/// For a test in which one of Sandstep's own timeouts must expire, but only after something else
/// has happened. No test can pause that clock, and a busy machine may be too slow for any one limit.
///
/// `attempt` gets the limit to set, in seconds, starting with `first_seconds`. It returns `Err` only
/// if the limit expired too early for the test to mean anything, and then gets a longer one.
#[track_caller]
pub fn with_growing_limit<T>(
    first_seconds: u64,
    mut attempt: impl FnMut(u64) -> Result<T, String>,
) -> T {
    const MAX_SECONDS: u64 = 50;
    let mut seconds = first_seconds;
    loop {
        match attempt(seconds) {
            Ok(value) => return value,
            Err(state) if seconds >= MAX_SECONDS => panic!("{seconds} s were not enough: {state}"),
            Err(_) => seconds = MAX_SECONDS.min(seconds * 4),
        }
    }
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    let mut pause = Duration::from_millis(5);
    loop {
        match probe() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
