//! Live output, from a job to the callers who follow it.
//!
//! A slow caller slows the step down, as a pipe would. One that stalls misses output and is told
//! how much, so no caller can hold a step up for long or make the runner buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use sandstep_protocol::Event;
use serde::Serialize;
use tokio::sync::mpsc;

const QUEUED_LINES: usize = 16;
const PATIENCE: Duration = Duration::from_secs(2);

/// The job's end.
#[derive(Clone)]
pub struct Outlet {
    lines: mpsc::Sender<Bytes>,
    missed: Arc<AtomicU64>,
}

/// The caller's end.
pub struct Follower {
    lines: mpsc::Receiver<Bytes>,
    missed: Arc<AtomicU64>,
}

pub fn pair() -> (Outlet, Follower) {
    let ((sender, lines), missed) = (mpsc::channel(QUEUED_LINES), Arc::<AtomicU64>::default());
    (Outlet { lines: sender, missed: missed.clone() }, Follower { lines, missed })
}

/// One line of a stream.
pub fn line(event: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(event).unwrap_or_default();
    line.push(b'\n');
    line.into()
}

impl Outlet {
    /// Passes on a line that carries `output` bytes of the step's.
    pub async fn send(&self, line: Bytes, output: u64) {
        if self.lines.send_timeout(line, PATIENCE).await.is_err() {
            self.missed.fetch_add(output, Relaxed);
        }
    }

    /// If the follower has stalled, counts `output` as missed, so that nobody need encode it.
    pub fn skips(&self, output: u64) -> bool {
        let more = |missed| (missed > 0).then_some(missed + output);
        self.missed.fetch_update(Relaxed, Relaxed, more).is_ok()
    }

    pub fn is_closed(&self) -> bool {
        self.lines.is_closed()
    }
}

impl Follower {
    /// The next line, or `None` when the job has ended.
    pub async fn next(&mut self) -> Option<Bytes> {
        if self.lines.is_empty()
            && let bytes @ 1.. = self.missed.swap(0, Relaxed)
        {
            return Some(line(&Event::Dropped { bytes }));
        }
        self.lines.recv().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_follower_is_told_what_it_missed_and_then_catches_up() {
        let (outlet, mut follower) = pair();
        for _ in 0..QUEUED_LINES + 3 {
            outlet.send("early\n".into(), 10).await;
        }
        for _ in 0..QUEUED_LINES {
            assert_eq!(follower.next().await.unwrap(), "early\n");
        }
        assert_eq!(follower.next().await.unwrap(), "{\"type\":\"dropped\",\"bytes\":30}\n");
        outlet.send("late\n".into(), 10).await;
        drop(outlet);
        assert_eq!(follower.next().await.unwrap(), "late\n");
        assert_eq!(follower.next().await, None);
    }
}
