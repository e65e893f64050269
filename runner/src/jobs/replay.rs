//! The stream of a job that has ended, for a caller who watches it or repeats its idempotency key.
//!
//! The output comes from the stored log, which is already masked: all of stdout, and then all of
//! stderr. Output that the log no longer has is reported with a `dropped` event.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use sandstep_protocol::{Event, Stream};

use super::feed::Offsets;
use super::lines::{LineEncoder, bytes_that_fit, json_line};
use crate::store::{Artifacts, LogPart, Payload, Record, STREAMS, open_stored_log};

pub struct Replay {
    unsent: VecDeque<Part>,
    encoders: [LineEncoder; 2],
}

enum Part {
    Output(Stream, Payload),
    /// The middle of a stream, which its log had no room for.
    Gap(Stream, u64),
    /// Output of either stream whose log is gone.
    Lost(u64),
}

impl Part {
    fn length(&self) -> u64 {
        match self {
            Self::Output(_, output) => output.length(),
            Self::Gap(_, bytes) | Self::Lost(bytes) => *bytes,
        }
    }

    /// What is left of this part after the bytes that are still to be skipped. It counts those down.
    fn skipping(self, to_skip: &mut Offsets) -> Option<Self> {
        let length = self.length();
        let (Self::Output(stream, _) | Self::Gap(stream, _)) = self else { return Some(self) };
        let skipped = length.min(to_skip[stream as usize]);
        to_skip[stream as usize] -= skipped;
        match self {
            _ if skipped == length => None,
            Self::Output(_, output) => Some(Self::Output(stream, output.part(skipped..length))),
            _ => Some(Self::Gap(stream, length - skipped)),
        }
    }
}

impl Replay {
    /// Opens the job's log. It stays readable even if retention deletes it meanwhile.
    /// With `start`, the output begins there, and each piece of it is followed by its offset.
    pub async fn open(record: &Record, artifacts: &Artifacts, start: Option<Offsets>) -> Self {
        let stored = open_both_streams(artifacts, &record.job.id).await;

        let accounted_bytes: u64 = stored.iter().map(Part::length).sum();
        let missing_bytes = record.output_bytes.unwrap_or(0).saturating_sub(accounted_bytes);
        // A record in the older format says only that there was output, and not how much.
        let log_is_gone = stored.is_empty() && record.job.artifact_id.is_some();

        let mut to_skip = start.unwrap_or_default();
        let mut unsent: VecDeque<_> =
            stored.into_iter().filter_map(|part| part.skipping(&mut to_skip)).collect();
        let missing_bytes = to_skip.into_iter().fold(missing_bytes, u64::saturating_sub);
        if missing_bytes > 0 || log_is_gone {
            unsent.push_front(Part::Lost(missing_bytes));
        }
        Self { unsent, encoders: LineEncoder::for_each_stream(start) }
    }

    /// The next line, or `None` when all have been sent.
    pub async fn next_line(&mut self) -> Option<Bytes> {
        loop {
            let (stream, output) = match self.unsent.pop_front()? {
                Part::Lost(bytes) => return Some(json_line(&Event::Dropped { bytes })),
                Part::Gap(stream, bytes) => return Some(self.encoders[stream as usize].gap(bytes)),
                Part::Output(stream, output) => (stream, output),
            };
            let encoder = &mut self.encoders[stream as usize];
            let line = match output.first_piece().await {
                Err(_) => Some(encoder.gap(output.length())),
                Ok(piece) if piece.is_empty() => encoder.flush(),
                Ok(piece) => {
                    let count = bytes_that_fit(&piece);
                    self.unsent.push_front(Part::Output(stream, output.after(count)));
                    encoder.output(&piece[..count])
                }
            };
            if line.is_some() {
                return line;
            }
        }
    }
}

async fn open_both_streams(artifacts: &Artifacts, job_id: &str) -> VecDeque<Part> {
    let mut parts = VecDeque::new();
    for stream in STREAMS {
        match open_stream(artifacts, job_id, stream).await {
            Ok(stored) => parts.extend(stored),
            Err(error) => tracing::warn!(%error, "a log cannot be read back"),
        }
    }
    parts
}

/// A log that outgrew its limit has a note in place of its middle. That note becomes a gap.
async fn open_stream(artifacts: &Artifacts, job_id: &str, stream: Stream) -> io::Result<Vec<Part>> {
    let stored = open_stored_log(artifacts, job_id, stream).await?;
    let parts = stored.into_iter().map(|part| match part {
        LogPart::Output(output) => Part::Output(stream, output),
        LogPart::Gap(bytes) => Part::Gap(stream, bytes),
    });
    Ok(parts.collect())
}
