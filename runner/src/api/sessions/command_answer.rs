//! Answers with a session's command: as one JSON object with its output, or as a live stream.
//!
//! The output can be many megabytes, and a caller may read as slowly as it likes. So the JSON is
//! written from the command's log, a piece at a time.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use encoding_rs::{Decoder, UTF_8};
use futures_util::{Stream, StreamExt, stream};
use sandstep_protocol::{Event, Json, LastLine, NDJSON};

use crate::api::response::JSON;
use crate::edge::describe_command;
use crate::jobs::{Feed, Follower, json_line};
use crate::session::CommandRun;
use crate::store::{LogRead, LogWriter, STREAMS, gap_note_text};

const PIECE_BYTES: u64 = 16 << 10;
/// How the JSON of a command with no output ends, after the quote that opens `stdout`.
const BETWEEN_OUTPUTS: &str = r#"","stderr":""#;
const AFTER_OUTPUTS: &str = r#""}"#;

/// `output` is the command's output, or its size if it is no longer kept.
pub fn command_response(command: &CommandRun, output: Result<Arc<Feed>, u64>) -> Response {
    // This comes first, so that a command which is shown as ended has all of its output.
    let mut described = describe_command(command);
    let logs = STREAMS.map(|stream| output.as_ref().ok().and_then(|feed| feed.log(stream)));
    let overwritten = logs.iter().flatten().map(LogWriter::overwritten_bytes).sum();
    described.dropped_bytes = Some(output.err().unwrap_or(overwritten)).filter(|bytes| *bytes > 0);

    let mut start = serde_json::to_vec(&described).unwrap_or_default();
    start.truncate(start.len().saturating_sub(BETWEEN_OUTPUTS.len() + AFTER_OUTPUTS.len()));
    let fixed = |bytes: Bytes| stream::iter([Ok(bytes)]);
    let [stdout, stderr] = logs.map(escaped_text);
    let parts = fixed(start.into())
        .chain(stdout)
        .chain(fixed(BETWEEN_OUTPUTS.into()))
        .chain(stderr)
        .chain(fixed(AFTER_OUTPUTS.into()));
    ([(CONTENT_TYPE, JSON)], Body::from_stream(parts)).into_response()
}

/// Follows a command to its end. `while_following` is dropped then, or when the caller hangs up.
pub fn command_stream(
    command: Arc<CommandRun>,
    follower: Result<Follower, u64>,
    while_following: impl Send + 'static,
) -> Response {
    let mut first_lines = vec![json_line(&Event::Command { command_id: command.id })];
    if let Err(bytes @ 1..) = follower {
        first_lines.push(json_line(&Event::Dropped { bytes }));
    }
    let events = stream::unfold(follower.ok(), async |follower| {
        let mut follower = follower?;
        Some((follower.next_line().await?, Some(follower)))
    });
    let last_line = stream::once(async move {
        command.wait().await;
        drop(while_following);
        let result = Json::of(&describe_command(&command)).unwrap_or_else(|_| Json::null());
        json_line(&LastLine::Result { result })
    });
    let lines = stream::iter(first_lines).chain(events).chain(last_line).map(io::Result::Ok);
    ([(CONTENT_TYPE, NDJSON)], Body::from_stream(lines)).into_response()
}

/// What `log` has now, as the inside of a JSON string.
fn escaped_text(log: Option<LogWriter>) -> impl Stream<Item = io::Result<Bytes>> {
    let reader = log.map(|log| TextReader {
        end: log.total_bytes(),
        log,
        offset: 0,
        decoder: UTF_8.new_decoder_without_bom_handling(),
    });
    stream::try_unfold(reader, async |reader| match reader {
        Some(mut reader) if reader.offset < reader.end => {
            Ok(Some((reader.next_piece().await?, Some(reader))))
        }
        _ => Ok(None),
    })
}

struct TextReader {
    log: LogWriter,
    offset: u64,
    end: u64,
    /// Holds a character that is split between two pieces.
    decoder: Decoder,
}

impl TextReader {
    async fn next_piece(&mut self) -> io::Result<Bytes> {
        let wanted = self.offset..self.end.min(self.offset + PIECE_BYTES);
        let (count, bytes) = match self.log.read(wanted).await? {
            LogRead::Bytes(bytes) => (bytes.len() as u64, bytes),
            LogRead::Overwritten(count) => (count, gap_note_text(count).into_bytes()),
        };
        self.offset += count;

        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(&bytes, &mut text, self.offset >= self.end);
        let quoted = Bytes::from(serde_json::to_vec(&text)?);
        Ok(quoted.slice(1..quoted.len() - 1))
    }
}

#[cfg(test)]
mod tests {
    use sandstep_protocol::SessionCommand;

    use super::*;

    #[test]
    fn the_outputs_are_the_last_fields_of_a_command() {
        let json = serde_json::to_string(&SessionCommand::default()).unwrap();
        assert!(
            json.ends_with(&format!(r#""stdout":"{BETWEEN_OUTPUTS}{AFTER_OUTPUTS}"#)),
            "{json}"
        );
    }
}
