//! Reads the stdout of a step that uses the `ndjson` transport: one JSON event a line, with the
//! step's result among them.
//!
//! The output is hostile. While the step runs, [`LimitCheck`] only counts it. After the step has
//! ended, [`parse_events`] and [`find_result`] parse it, within the team's [`Limits`].
//!
//! `runner/fuzz` compiles this file by itself, so it must import nothing from the runner.

use sandstep_policy::{Limits, format_size};
use sandstep_protocol::{Json, JsonError};
use serde::{Deserialize, Serialize};

/// White space does not count against `ndjson_bytes`, until the whole output is this many times
/// that limit.
const PADDING_FACTOR: u64 = 2;

/// Why a step's output is refused. A `limit` is the value of the setting that the message names.
#[derive(Debug, thiserror::Error)]
pub enum NdjsonError {
    #[error("the events are over the limit of {} (limits.ndjson_bytes)", format_size(*limit))]
    EventsTooLarge { limit: u64 },
    #[error("the events are over the limit of {limit} lines (limits.ndjson_lines)")]
    TooManyLines { limit: u64 },
    #[error("the result is over the limit of {} (limits.result_bytes)", format_size(*limit))]
    ResultTooLarge { limit: u64 },
    /// Events are numbered from 1.
    #[error("event {number} cannot be used: {cause}")]
    InvalidEvent { number: usize, cause: JsonError },
}

/// Counts output as it arrives, so that a step that is already over a limit can be stopped early.
/// It neither parses nor keeps any of the output.
#[derive(Default)]
pub struct LimitCheck {
    bytes: u64,
    /// Parsing drops the white space between tokens, so only these bytes are sure to count.
    bytes_without_white_space: u64,
    lines_with_text: u64,
    current_line_has_text: bool,
}

/// The fields of an event that mean something to the runner.
#[derive(Default, Deserialize)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    result: Option<Json>,
}

/// The event that stands for a line that is not JSON.
#[derive(Serialize)]
#[serde(tag = "type", rename = "log")]
struct LogEvent<'a> {
    log: &'a str,
}

impl LimitCheck {
    /// Counts the next piece of output, and fails if the output so far is over a limit.
    pub fn add(&mut self, bytes: &[u8], limits: &Limits) -> Result<(), NdjsonError> {
        self.bytes += bytes.len() as u64;
        for byte in bytes {
            match byte {
                b'\n' => self.current_line_has_text = false,
                b' ' | b'\t' | b'\r' | b'\x0c' => {}
                _ => {
                    self.bytes_without_white_space += 1;
                    if !self.current_line_has_text {
                        self.current_line_has_text = true;
                        self.lines_with_text += 1;
                    }
                }
            }
        }
        check_size(self.bytes_without_white_space, limits)?;
        check_size(self.bytes / PADDING_FACTOR, limits)?;
        if self.lines_with_text > limits.ndjson_lines {
            return Err(NdjsonError::TooManyLines { limit: limits.ndjson_lines });
        }
        Ok(())
    }
}

/// Makes an event of each line that is not blank. A line that is not JSON becomes a `log` event.
pub fn parse_events(output: &[u8], limits: &Limits) -> Result<Vec<Json>, NdjsonError> {
    let mut events = Vec::new();
    // This is the size of the events as the runner's answer will hold them, escapes included.
    let mut total_bytes = 0;
    for line in output.split(|byte| *byte == b'\n') {
        let line = line.trim_ascii_end();
        if line.is_empty() {
            continue;
        }
        check_size(total_bytes + line.len() as u64, limits)?;
        let parsed = match Json::parse(line) {
            Err(JsonError::Syntax(_)) => {
                // Escaping can make a line six times as long, so the size is checked first.
                check_size(total_bytes + escaped_length(line), limits)?;
                log_event(line)
            }
            other => other,
        };
        let number = events.len() + 1;
        let event = parsed.map_err(|cause| NdjsonError::InvalidEvent { number, cause })?;
        total_bytes += event.as_str().len() as u64;
        check_size(total_bytes, limits)?;
        events.push(event);
    }
    Ok(events)
}

/// The step's result: the `result` field of the last event of type `result`. If there is no such
/// event, it is the last event that is not a `log`, or else `null`.
pub fn find_result(events: &[Json], limits: &Limits) -> Result<Json, NdjsonError> {
    let mut envelopes = events.iter().map(read_envelope);
    let result = match envelopes.rfind(|envelope| envelope.kind == "result") {
        Some(envelope) => envelope.result,
        None => events.iter().rfind(|event| read_envelope(event).kind != "log").cloned(),
    };
    let result = result.unwrap_or_else(Json::null);
    if result.as_str().len() as u64 > limits.result_bytes {
        return Err(NdjsonError::ResultTooLarge { limit: limits.result_bytes });
    }
    Ok(result)
}

fn check_size(bytes: u64, limits: &Limits) -> Result<(), NdjsonError> {
    if bytes > limits.ndjson_bytes {
        return Err(NdjsonError::EventsTooLarge { limit: limits.ndjson_bytes });
    }
    Ok(())
}

fn log_event(line: &[u8]) -> Result<Json, JsonError> {
    let text = String::from_utf8_lossy(line);
    Ok(Json::of(&LogEvent { log: &text })?)
}

/// The length that a line has inside a JSON string.
fn escaped_length(line: &[u8]) -> u64 {
    let mut length = 0;
    for chunk in line.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            length += match byte {
                b'"' | b'\\' | b'\t' | b'\r' | b'\x08' | b'\x0c' => r"\t".len(),
                0x00..0x20 => r"\u0000".len(),
                _ => 1,
            };
        }
        if !chunk.invalid().is_empty() {
            length += char::REPLACEMENT_CHARACTER.len_utf8();
        }
    }
    length as u64
}

/// An event that is not an object with a string `type` gets an empty envelope.
fn read_envelope(event: &Json) -> Envelope {
    // serde would also read a list, such as `["result", 1]`, as a struct.
    if !event.as_str().starts_with('{') {
        return Envelope::default();
    }
    event.read().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pieces: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
        let limits = Limits::default();
        let mut limit_check = LimitCheck::default();
        let mut output = Vec::new();
        for piece in pieces {
            limit_check.add(piece.as_ref(), &limits).unwrap();
            output.extend(piece.as_ref());
        }
        let events = parse_events(&output, &limits).unwrap();
        assert_eq!(limit_check.lines_with_text, events.len() as u64);
        serde_json::to_string(&(find_result(&events, &limits).unwrap(), events)).unwrap()
    }

    #[test]
    fn the_size_of_a_line_as_json_is_known_before_it_is_escaped() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let line: Vec<u8> = (0..30).map(|_| rng.u8(..)).filter(|byte| *byte != b'\n').collect();
            let string = serde_json::to_string(&String::from_utf8_lossy(&line)).unwrap();
            assert_eq!(escaped_length(&line) + 2, string.len() as u64);
        }
    }

    #[test]
    fn line_ends_blank_lines_and_cuts_change_nothing() {
        let kinds = [r#"{"type":"result","result":"é"}"#, "[1]", "prose", r#"{"type":7}"#, "null"];
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let lines: Vec<_> = (0..rng.usize(1..6)).map(|_| kinds[rng.usize(..5)]).collect();
            let saved = lines.join(["\r\n", "\n\n", " \n\t\r\n"][rng.usize(..3)]);
            let clean = read(lines.iter().map(|line| format!("{line}\n")));
            assert_eq!(read(saved.as_bytes().chunks(rng.usize(1..9))), clean);
        }
    }

    #[test]
    fn only_an_object_can_be_a_result_event() {
        assert_eq!(read([r#"["result",1]"#].iter()), r#"[["result",1],[["result",1]]]"#);
        assert_eq!(read([r#"{"type":"result"}"#].iter()), r#"[null,[{"type":"result"}]]"#);
    }
}
