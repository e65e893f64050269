//! The input is the stdout of a step that uses the `ndjson` transport.

use sandstep_fuzzing::piece_sizes;
use sandstep_policy::Limits;
use sandstep_protocol::Json;
use serde_json::{Value, json};

use crate::step::ndjson::{LimitCheck, NdjsonError, find_result, parse_events};

/// Panics if a limit does not hold, if the outcome depends on how the output arrives, or if
/// `serde_json`'s own tree gives other events or another result.
pub fn check(output: &[u8]) {
    check_small_limits(output);

    let limits = Limits::default();
    let events = match parse_events(output, &limits) {
        Ok(events) => events,
        Err(NdjsonError::InvalidEvent { .. }) => {
            let brackets = output.iter().filter(|byte| b"[{".contains(byte)).count();
            assert!(brackets > Json::MAX_DEPTH, "only deep nesting makes an event invalid");
            return;
        }
        Err(error) => panic!("the output is far below the limits, but {error}"),
    };

    let mut lines: Vec<&[u8]> = output.split(|byte| *byte == b'\n').collect();
    lines.retain(|line| !line.trim_ascii().is_empty());
    assert_eq!(events.len(), lines.len());
    for (index, line) in lines.iter().enumerate() {
        check_event(&events[index], line.trim_ascii_end());
    }

    let printed: String = events.iter().map(|event| format!("{}\n", event.as_str())).collect();
    assert_eq!(parse_events(printed.as_bytes(), &limits).ok().as_ref(), Some(&events));

    let result = find_result(&events, &limits).expect("the result is far below its limit");
    if let Some(expected) = expected_result(&events) {
        assert_eq!(result.as_str(), expected.to_string());
    }
}

fn check_small_limits(output: &[u8]) {
    let limits =
        Limits { ndjson_bytes: 200, ndjson_lines: 5, result_bytes: 40, ..Limits::default() };
    let is_within_limits = LimitCheck::default().add(output, &limits).is_ok();
    for size in piece_sizes(output) {
        let mut limit_check = LimitCheck::default();
        let accepted = output.chunks(size).all(|piece| limit_check.add(piece, &limits).is_ok());
        assert_eq!(accepted, is_within_limits, "in pieces of {size}");
    }
    if !is_within_limits {
        return;
    }
    assert!(output.len() as u64 / 2 <= limits.ndjson_bytes);

    let Ok(events) = parse_events(output, &limits) else { return };
    let total_bytes: usize = events.iter().map(|event| event.as_str().len()).sum();
    assert!(total_bytes as u64 <= limits.ndjson_bytes);
    assert!(events.len() as u64 <= limits.ndjson_lines);
    if let Ok(result) = find_result(&events, &limits) {
        assert!(result.as_str().len() as u64 <= limits.result_bytes);
    }
}

fn check_event(event: &Json, line: &[u8]) {
    assert!(!event.as_str().contains(['\n', '\r']));
    // A tree cannot hold every JSON value: `1e999` is one that it cannot.
    let Ok(event) = event.read::<Value>() else { return };
    let without_byte_order_mark = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    match serde_json::from_slice::<Value>(without_byte_order_mark) {
        Ok(value) => assert_eq!(event, value),
        Err(_) => assert_eq!(event, json!({"type": "log", "log": String::from_utf8_lossy(line)})),
    }
}

/// `None` if a tree would change an event, as it does one with a repeated key or a long number.
fn expected_result(events: &[Json]) -> Option<Value> {
    let mut declared = None;
    let mut last_other = Value::Null;
    for event in events {
        let value: Value = event.read().ok()?;
        let reprinted = value.to_string();
        if reprinted != event.as_str() {
            return None;
        }
        match value["type"].as_str() {
            Some("result") => declared = Some(value["result"].clone()),
            Some("log") => {}
            _ => last_other = value,
        }
    }
    Some(declared.unwrap_or(last_other))
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(env!("CARGO_MANIFEST_DIR"), "ndjson", check);
}
