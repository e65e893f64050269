//! Reads back the log of a job that has ended, for a caller who asks for its output again.
//!
//! A log that outgrew its limit holds the start of the output, a *gap note* that says how many
//! bytes are left out, and the end of the output. The two halves are equally long, so the note is
//! exactly in the middle of the file. A step can print a note of its own there, but that only
//! misstates its own output.

use std::io;
use std::ops::Range;

use sandstep_protocol::Stream;
use sandstep_state::blocking::SharedThread;
use sandstep_state::{Artifacts, Payload};

/// A gap note is these two texts, with the number of missing bytes between them.
const NOTE_PREFIX: &str = "\n[sandstep: ";
const NOTE_SUFFIX: &str = " bytes left out]\n";
/// More than half the length of the longest gap note.
const NOTE_SEARCH_RADIUS: u64 = 32;

/// One part of a stored stream.
pub enum LogPart {
    /// Bytes that the step printed.
    Output(Payload),
    /// The number of bytes that it printed here, and that the log had no space for.
    Gap(u64),
}

/// Opens one stream of a job's log, as its parts in order. A stream that is not stored has none.
pub async fn open_stored_log(
    artifacts: &Artifacts,
    job_id: &str,
    stream: Stream,
) -> io::Result<Vec<LogPart>> {
    let artifacts = artifacts.clone();
    let job_id = job_id.to_owned();
    let open = move || {
        let Some(log) = artifacts.open_log_blocking(job_id, stream)? else { return Ok(Vec::new()) };
        let Some(note) = find_gap_note(&log)? else { return Ok(vec![LogPart::Output(log)]) };
        Ok(vec![
            LogPart::Output(log.part(0..note.position.start)),
            LogPart::Gap(note.missing_bytes),
            LogPart::Output(log.part(note.position.end..log.length())),
        ])
    };
    SharedThread::acquire().await.run(open).await
}

/// The text of the note that stands for `missing_bytes` of output.
pub fn gap_note_text(missing_bytes: u64) -> String {
    format!("{NOTE_PREFIX}{missing_bytes}{NOTE_SUFFIX}")
}

pub(super) struct GapNote {
    /// Where the note's text is in the file.
    pub position: Range<u64>,
    pub missing_bytes: u64,
}

/// Looks for a gap note that has the same number of bytes, its *margin*, before it and after it.
/// It blocks.
pub(super) fn find_gap_note(log: &Payload) -> io::Result<Option<GapNote>> {
    let widest_margin = log.length() / 2;
    let narrowest_margin = widest_margin.saturating_sub(NOTE_SEARCH_RADIUS);
    let middle = log.part(narrowest_margin..log.length() - narrowest_margin).load_blocking()?;
    for margin in narrowest_margin..widest_margin {
        let trimmed = (margin - narrowest_margin) as usize;
        let candidate = &middle[trimmed..middle.len() - trimmed];
        if let Some(missing_bytes) = parse_gap_note(candidate) {
            return Ok(Some(GapNote { position: margin..log.length() - margin, missing_bytes }));
        }
    }
    Ok(None)
}

fn parse_gap_note(bytes: &[u8]) -> Option<u64> {
    let text = std::str::from_utf8(bytes).ok()?;
    let number = text.strip_prefix(NOTE_PREFIX)?.strip_suffix(NOTE_SUFFIX)?;
    number.parse().ok()
}
