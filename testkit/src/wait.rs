//! Waiting on a condition.

use std::time::{Duration, Instant};

/// Turns a hang into a failure. It measures nothing, so it is generous enough for a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives `Ok`. If it never does, panics with the last `Err`.
#[track_caller]
pub fn wait_for<T>(probe: impl FnMut() -> Result<T, String>) -> T {
    match poll(probe) {
        Ok(value) => value,
        Err(state) => panic!("gave up waiting: {state}"),
    }
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        match probe() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
