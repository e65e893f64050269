//! The stream of a job that has ended, for a caller who repeats its idempotency key.
//!
//! The output comes from the stored log, which is already masked: all of stdout, and then all of
//! stderr. Output that the log no longer has is reported with a `dropped` event.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use sandstep_protocol::{Event, Stream};

use super::lines::{LineEncoder, bytes_that_fit, json_line};
use crate::store::{Artifacts, LogPart, Payload, Record, STREAMS, open_stored_log};

pub struct Replay {
    unsent: VecDeque<Part>,
    encoders: [LineEncoder; 2],
}

enum Part {
    Output(Stream, Payload),
    Gap { bytes: u64 },
}

impl Part {
    fn length(&self) -> u64 {
        match self {
            Self::Output(_, output) => output.length(),
            Self::Gap { bytes } => *bytes,
        }
    }
}

impl Replay {
    /// Opens the job's log. It stays readable even if retention deletes it meanwhile.
    pub async fn open(record: &Record, artifacts: &Artifacts) -> Self {
        let mut unsent = open_both_streams(artifacts, &record.job.id).await;

        let accounted_bytes: u64 = unsent.iter().map(Part::length).sum();
        let missing_bytes = record.output_bytes.unwrap_or(0).saturating_sub(accounted_bytes);
        // A record in the older format says only that there was output, and not how much.
        let log_is_gone = unsent.is_empty() && record.job.artifact_id.is_some();
        if missing_bytes > 0 || log_is_gone {
            unsent.push_front(Part::Gap { bytes: missing_bytes });
        }
        Self { unsent, encoders: STREAMS.map(LineEncoder::new) }
    }

    /// The next line, or `None` when all have been sent.
    pub async fn next_line(&mut self) -> Option<Bytes> {
        loop {
            let (stream, output) = match self.unsent.pop_front()? {
                Part::Gap { bytes } => return Some(json_line(&Event::Dropped { bytes })),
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
        LogPart::Gap(bytes) => Part::Gap { bytes },
    });
    Ok(parts.collect())
}
