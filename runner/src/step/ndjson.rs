//! The `ndjson` transport: one event a line, and the result among them.

use sandstep_policy::{Limits, format_size};
use sandstep_protocol::{ApiError, ErrorCode, Json, JsonError};
use serde::Deserialize;
use serde_json::json;

use super::result::too_large;

pub struct Events {
    limits: Limits,
    /// The line that has not ended yet.
    partial: Vec<u8>,
    events: Vec<Json>,
    /// The size of `events` as the answer will hold them, escapes included.
    bytes: u64,
}

/// The fields of an event that mean something to the runner.
#[derive(Default, Deserialize)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    result: Option<Json>,
}

impl Events {
    pub fn new(limits: &Limits) -> Self {
        Self { limits: limits.clone(), partial: Vec::new(), events: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, bytes: &[u8]) -> Result<(), ApiError> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial.extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        self.check(self.partial.len())
    }

    /// The result, and every event.
    pub fn finish(mut self) -> Result<(Json, Vec<Json>), ApiError> {
        self.end_line()?;
        let newest_first = || self.events.iter().rev().map(|event| (event, envelope(event)));
        let result = match newest_first().find(|(_, envelope)| envelope.kind == "result") {
            Some((_, envelope)) => envelope.result,
            None => newest_first().find(|(_, e)| e.kind != "log").map(|(event, _)| event.clone()),
        };
        let (result, limit) = (result.unwrap_or_else(Json::null), self.limits.result_bytes);
        if result.as_str().len() as u64 > limit {
            return Err(too_large("the result is", format_size(limit), "result_bytes"));
        }
        Ok((result, self.events))
    }

    fn end_line(&mut self) -> Result<(), ApiError> {
        let line = std::mem::take(&mut self.partial);
        let line = line.trim_ascii_end();
        if line.is_empty() {
            return Ok(());
        }
        self.check(line.len())?;
        let event = match Json::parse(line) {
            Err(JsonError::Syntax(_)) => {
                // Before it is escaped, which can make it six times the size.
                let escaped = line.iter().filter(|byte| byte.is_ascii_control() && **byte != b'\t');
                self.check(line.len() + 5 * escaped.count())?;
                let log = String::from_utf8_lossy(line);
                Json::of(&json!({"type": "log", "log": log})).map_err(JsonError::from)
            }
            parsed => parsed,
        };
        let event = event.map_err(|cause| {
            let message = format!("event {} cannot be used: {cause}", self.events.len() + 1);
            ApiError::new(ErrorCode::InvalidResult, message)
        })?;
        self.bytes += event.as_str().len() as u64;
        self.events.push(event);
        self.check(0)
    }

    fn check(&self, more: usize) -> Result<(), ApiError> {
        let Limits { ndjson_bytes, ndjson_lines, .. } = self.limits;
        if self.bytes + more as u64 > ndjson_bytes {
            return Err(too_large("the events are", format_size(ndjson_bytes), "ndjson_bytes"));
        }
        if self.events.len() as u64 > ndjson_lines {
            let limit = format!("{ndjson_lines} lines");
            return Err(too_large("the events are", limit, "ndjson_lines"));
        }
        Ok(())
    }
}

fn envelope(event: &Json) -> Envelope {
    // serde would also read a list as a struct.
    let object = Some(event).filter(|event| event.as_str().starts_with('{'));
    object.and_then(|object| object.read().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pieces: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
        let mut events = Events::new(&Limits::default());
        pieces.for_each(|piece| events.add(piece.as_ref()).unwrap());
        serde_json::to_string(&events.finish().unwrap()).unwrap()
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
