//! One caller's position in a job's `feed`. It yields the job's phases and output as JSON lines.
//!
//! A caller may read as slowly as it likes. So a follower reads one line's worth from the log at a
//! time, and holds no lock while it waits for its caller.

use std::sync::Arc;

use bytes::Bytes;
use sandstep_protocol::{Event, Phase, Stream};
use tokio::sync::watch;

use super::feed::{Burst, Feed, Offsets};
use super::lines::{LineEncoder, MAX_LINE_OUTPUT_BYTES, bytes_that_fit, json_line};
use crate::store::{LogRead, STREAMS};

/// How a caller came to follow a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its request started the job. The step waits for it before overwriting output.
    Submitter,
    /// It repeated the job's idempotency key, or watches the job. The step never waits for it.
    Joiner,
}

pub struct Follower {
    feed: Arc<Feed>,
    feed_changed: watch::Receiver<()>,
    role: Role,
    /// How much of each stream has been sent, or reported as missed.
    read: Offsets,
    phases_sent: usize,
    progress_sent: Option<String>,
    attempt_sent: Option<u64>,
    encoders: [LineEncoder; 2],
}

/// What a follower has to do next.
enum Next {
    SendPhase(Phase),
    SendProgress(String),
    AskToConfirm(u64),
    ReadOutput(Burst),
    Wait,
    End,
}

impl Follower {
    /// Follows the job from its start.
    pub fn new(feed: Arc<Feed>, role: Role) -> Self {
        if role == Role::Submitter {
            feed.start_waiting_for_submitter();
        }
        Self {
            feed_changed: feed.subscribe(),
            feed,
            role,
            read: [0; 2],
            phases_sent: 0,
            progress_sent: None,
            attempt_sent: None,
            encoders: LineEncoder::for_each_stream(None),
        }
    }

    /// Follows the job from these offsets, and says after each piece of output where that ends.
    pub fn resuming(feed: Arc<Feed>, start: Offsets) -> Self {
        let mut follower = Self::new(feed, Role::Joiner);
        follower.read = start;
        follower.encoders = LineEncoder::for_each_stream(Some(start));
        follower
    }

    /// The next line, or `None` when the job has ended and all lines have been sent.
    pub async fn next_line(&mut self) -> Option<Bytes> {
        loop {
            self.feed_changed.mark_unchanged();
            match self.what_is_next() {
                Next::SendPhase(phase) => {
                    self.phases_sent += 1;
                    return Some(json_line(&Event::Phase { phase }));
                }
                Next::SendProgress(message) => {
                    self.progress_sent = Some(message.clone());
                    return Some(json_line(&Event::Progress { message }));
                }
                Next::AskToConfirm(attempt) => {
                    self.attempt_sent = Some(attempt);
                    return Some(json_line(&Event::ConfirmPush { attempt }));
                }
                Next::ReadOutput(burst) => {
                    let line = self.read_output(burst).await;
                    if self.role == Role::Submitter {
                        self.feed.submitter_has_read(self.read);
                    }
                    if line.is_some() {
                        return line;
                    }
                }
                Next::Wait => self.feed_changed.changed().await.ok()?,
                Next::End => return self.encoders.iter_mut().find_map(LineEncoder::flush),
            }
        }
    }

    fn what_is_next(&self) -> Next {
        let state = self.feed.state();
        // A phase is sent after all the output that was written before it began.
        if let Some(start) = state.phases.get(self.phases_sent)
            && STREAMS.iter().all(|&stream| self.offset(stream) >= start.written[stream as usize])
        {
            return Next::SendPhase(start.phase);
        }
        if let Some(message) = &state.progress
            && state.progress != self.progress_sent
        {
            return Next::SendProgress(message.clone());
        }
        if let Some(attempt) = state.attempt_to_confirm
            && state.attempt_to_confirm != self.attempt_sent
        {
            return Next::AskToConfirm(attempt);
        }
        match state.bursts.iter().find(|burst| burst.end > self.offset(burst.stream)) {
            Some(unread) => Next::ReadOutput(*unread),
            None if state.ended => Next::End,
            None => Next::Wait,
        }
    }

    /// Reads the next piece of `burst`. Gives no line if that piece only begins a character.
    async fn read_output(&mut self, burst: Burst) -> Option<Bytes> {
        let feed = self.feed.clone();
        let _joiner_reading = match self.role {
            Role::Submitter => None,
            Role::Joiner => Some(feed.joiner_reading.lock().await),
        };
        let stream = burst.stream;
        // A stream has a burst only once it has a log.
        let log = feed.log(stream)?;
        let start = self.offset(stream);
        let end = burst.end.min(start + MAX_LINE_OUTPUT_BYTES);
        match log.read(start..end).await {
            Ok(LogRead::Overwritten(bytes)) => Some(self.skip(stream, bytes)),
            Ok(LogRead::Bytes(bytes)) => {
                let count = bytes_that_fit(&bytes);
                self.read[stream as usize] += count as u64;
                self.encoders[stream as usize].output(&bytes[..count])
            }
            Err(error) => {
                tracing::warn!(%error, "a caller misses output that cannot be read back");
                Some(self.skip(stream, log.total_bytes() - start))
            }
        }
    }

    /// Moves past output that cannot be sent, and gives the line that reports it.
    fn skip(&mut self, stream: Stream, bytes: u64) -> Bytes {
        self.read[stream as usize] += bytes;
        self.encoders[stream as usize].gap(bytes)
    }

    fn offset(&self, stream: Stream) -> u64 {
        self.read[stream as usize]
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.role == Role::Submitter {
            self.feed.stop_waiting_for_submitter();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tempfile::TempDir;

    use super::*;
    use crate::jobs::feed::STALL_TIMEOUT;
    use crate::store::LogWriter;

    /// A feed whose logs hold 40 bytes each.
    fn feed() -> (Arc<Feed>, TempDir) {
        let directory = TempDir::new().unwrap();
        let feed = Arc::<Feed>::default();
        for stream in STREAMS {
            let path = directory.path().join(format!("{stream:?}"));
            feed.open_log(stream, LogWriter::new(path, directory.path().into(), 40));
        }
        (feed, directory)
    }

    /// All that a follower hears, with each gap as its size in brackets.
    async fn heard(mut follower: Follower) -> String {
        let mut text = String::new();
        while let Some(line) = follower.next_line().await {
            match serde_json::from_slice(&line).unwrap() {
                Event::Stdout { data } | Event::Stderr { data } => text += &data,
                Event::Dropped { bytes } => text += &format!("[{bytes}]"),
                other => text += &format!("{other:?}"),
            }
        }
        text
    }

    #[tokio::test(start_paused = true)]
    async fn the_submitter_hears_everything_in_order_however_small_the_log_is() {
        let mut rng = fastrand::Rng::with_seed(4);
        let (feed, _directory) = feed();
        let submitter = Follower::new(feed.clone(), Role::Submitter);
        let mut printed = String::new();
        let print = async {
            for _ in 0..200 {
                let text: String =
                    (0..rng.usize(..60)).map(|_| ['a', 'é', '\0'][rng.usize(..3)]).collect();
                feed.write(STREAMS[rng.usize(..2)], text.as_bytes()).await.unwrap();
                printed += &text;
            }
            feed.end();
        };
        let (heard, ()) = tokio::join!(heard(submitter), print);
        assert_eq!(heard, printed);
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_submitter_is_waited_for_and_only_once() {
        for (role, waited) in [(Role::Submitter, STALL_TIMEOUT), (Role::Joiner, Duration::ZERO)] {
            let (feed, _directory) = feed();
            let follower = Follower::new(feed.clone(), role);
            let began = tokio::time::Instant::now();
            for digit in b'0'..=b'9' {
                feed.write(Stream::Stdout, &[digit; 20]).await.unwrap();
            }
            feed.end();
            assert_eq!(began.elapsed(), waited);
            assert_eq!(heard(follower).await, format!("{}[160]{}", "0".repeat(20), "9".repeat(20)));
        }
    }
}
