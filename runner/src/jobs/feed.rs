//! A job's phases and output, on their way from the step to the callers who follow the job.
//!
//! `step` writes output here after masking it. The amount is up to the step, so it goes only to
//! the step's log, and each `follower` reads it from there at its own pace. A slow follower
//! therefore costs no memory, and one that joins late still gets the earlier output.
//!
//! A log that has reached its size limit overwrites its older output. Before it does, the step
//! waits for the *submitter*, the caller whose request started the job, as it would wait for a
//! full pipe. It waits for no other follower; those are told how much they missed.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use sandstep_protocol::{Phase, Stream};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::lock::lock;
use crate::store::LogWriter;

/// A submitter that reads nothing for this long is not waited for again until it has caught up.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How many switches between stdout and stderr are remembered. For older output, each stream is
/// still whole and in order, but the two are not interleaved as they were written.
const MAX_BURSTS: usize = 512;

/// A position in each stream, indexed by `Stream as usize`.
pub type Offsets = [u64; 2];

#[derive(Default)]
pub struct Feed {
    /// Never locked during I/O, so async code may lock it.
    state: Mutex<State>,
    /// Held during a write, so that the two streams are logged in the order in which their output
    /// arrived, and not in the order in which two threads happen to finish.
    writing: tokio::sync::Mutex<()>,
    /// Followers other than the submitter take this before they read a log. However many there
    /// are, they then use one thread, and at most one of them is ahead of the step.
    pub(super) joiner_reading: tokio::sync::Mutex<()>,
    /// Wakes the followers when there is a new phase, more output, or the end.
    changed: watch::Sender<()>,
    /// Wakes a write that waits for the submitter.
    submitter_moved: Notify,
}

#[derive(Default)]
pub(super) struct State {
    logs: [Option<LogWriter>; 2],
    /// The order in which the two streams were written.
    pub bursts: VecDeque<Burst>,
    pub phases: Vec<PhaseStart>,
    /// The latest word on the image that the job is waiting for. The next phase ends it.
    pub progress: Option<String>,
    /// The attempt at a push that waits for a follower to confirm it.
    pub attempt_to_confirm: Option<u64>,
    pub ended: bool,
    /// Present while writes wait for the submitter.
    submitter: Option<Submitter>,
}

/// Output on one stream with none on the other in between.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    pub stream: Stream,
    /// The offset in that stream at which the burst ends.
    pub end: u64,
}

pub(super) struct PhaseStart {
    pub phase: Phase,
    /// How much had been written when the phase began.
    pub written: Offsets,
}

#[derive(Default)]
struct Submitter {
    read: Offsets,
    stalled: bool,
}

impl State {
    /// How much has been written to each stream.
    fn written(&self) -> Offsets {
        self.logs.each_ref().map(|log| log.as_ref().map_or(0, LogWriter::total_bytes))
    }

    /// How much `log` can take before it overwrites output that the submitter has not read.
    fn room_in(&self, log: &LogWriter, stream: Stream) -> u64 {
        match &self.submitter {
            Some(submitter) if !submitter.stalled => {
                log.bytes_until_overwriting(submitter.read[stream as usize])
            }
            _ => u64::MAX,
        }
    }

    fn add_burst(&mut self, burst: Burst) {
        match self.bursts.back_mut() {
            Some(last) if last.stream == burst.stream => last.end = burst.end,
            _ => self.bursts.push_back(burst),
        }
        if self.bursts.len() > MAX_BURSTS {
            self.bursts.pop_front();
        }
    }
}

/// The side that the job uses.
impl Feed {
    /// Sets the log that takes `stream`. Until then, output on that stream is discarded.
    pub fn open_log(&self, stream: Stream, log: LogWriter) {
        self.state().logs[stream as usize] = Some(log);
    }

    /// Adds output to a stream. This waits while the log is full of output that the submitter has
    /// not read, but for at most [`STALL_TIMEOUT`] without progress.
    pub async fn write(&self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // This comes before the attempt, so that a move right after the attempt is not missed.
            let submitter_moved = self.submitter_moved.notified();
            let written = self.write_what_fits(stream, bytes).await?;
            bytes = &bytes[written..];
            if written > 0 {
                continue;
            }
            let timed_out = timeout(STALL_TIMEOUT, submitter_moved).await.is_err();
            if timed_out && let Some(submitter) = &mut self.state().submitter {
                submitter.stalled = true;
            }
        }
        Ok(())
    }

    /// Writes as much as the submitter has left room for, and returns how much that was.
    async fn write_what_fits(&self, stream: Stream, bytes: &[u8]) -> io::Result<usize> {
        let _writing = self.writing.lock().await;
        let Some(log) = self.log(stream) else { return Ok(bytes.len()) };
        let room = self.state().room_in(&log, stream);
        let count = room.min(bytes.len() as u64) as usize;
        if count == 0 {
            return Ok(0);
        }

        log.write(&bytes[..count]).await?;
        self.state().add_burst(Burst { stream, end: log.total_bytes() });
        self.changed.send_replace(());
        Ok(count)
    }

    /// Puts a stream's log in its stored form, after the last write. Followers can go on reading.
    pub async fn close_log(&self, stream: Stream) -> io::Result<()> {
        match self.log(stream) {
            Some(log) => log.close().await,
            None => Ok(()),
        }
    }

    /// From now on no write waits for the submitter, which may then miss output.
    pub fn stop_waiting_for_submitter(&self) {
        self.state().submitter = None;
        self.submitter_moved.notify_waiters();
    }

    /// How much has been written to both streams, including what the logs have overwritten.
    pub fn output_bytes(&self) -> u64 {
        self.state().written().iter().sum()
    }

    pub(super) fn announce_phase(&self, phase: Phase) {
        let mut state = self.state();
        let written = state.written();
        state.phases.push(PhaseStart { phase, written });
        state.progress = None;
        self.changed.send_replace(());
    }

    /// Tells the followers how far the job's image has come.
    pub fn announce_progress(&self, message: String) {
        self.state().progress = Some(message);
        self.changed.send_replace(());
    }

    pub(super) fn announce_attempt_to_confirm(&self, attempt: Option<u64>) {
        self.state().attempt_to_confirm = attempt;
        self.changed.send_replace(());
    }

    pub(super) async fn until_nobody_follows(&self) {
        self.changed.closed().await;
    }

    /// Tells the followers that nothing more will come.
    pub fn end(&self) {
        self.state().ended = true;
        self.changed.send_replace(());
    }

    /// The log of one stream, if it has been opened.
    pub fn log(&self, stream: Stream) -> Option<LogWriter> {
        self.state().logs[stream as usize].clone()
    }
}

/// The side that followers use.
impl Feed {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(super) fn start_waiting_for_submitter(&self) {
        self.state().submitter = Some(Submitter::default());
    }

    /// Notes how far the submitter has read, which may make room for a waiting write.
    pub(super) fn submitter_has_read(&self, read: Offsets) {
        let mut state = self.state();
        let caught_up = read == state.written();
        let Some(submitter) = &mut state.submitter else { return };
        submitter.read = read;
        if caught_up {
            submitter.stalled = false;
        }
        self.submitter_moved.notify_waiters();
    }
}
