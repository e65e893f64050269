//! Checks `on_complete.capture`. A pointer with a typo would let through what it was meant to hide.

use super::syntax::Definition;
use crate::spec::read::invalid;
use crate::spec::{Capture, CaptureMode};
use crate::{Code, Finding, Place};

pub fn check(capture: &Capture, flow: &Definition, place: &Place, findings: &mut Vec<Finding>) {
    let given = [!capture.paths.is_empty(), capture.max_payload_bytes.is_some()];
    let objection = match capture.mode {
        CaptureMode::MetadataOnly if given != [false; 2] => {
            Some("paths and max_payload_bytes need mode: redacted or approved-full")
        }
        CaptureMode::Redacted if given != [true; 2] => {
            Some("mode: redacted needs paths and max_payload_bytes")
        }
        _ => None,
    };
    findings
        .extend(objection.map(|why| Finding::new(Code::IllegalCombination, place.clone(), why)));
    let schema = serde_json::json!(flow.input_schema);
    for (position, pointer) in capture.paths.iter().enumerate() {
        let place = place.at("paths").at(position);
        let keys: Vec<String> =
            pointer.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
        let is_item = |name: &str| flow.flow.iter().any(|item| &*item.name == name);
        let is_param = |name: &str| {
            flow.params.as_ref().is_none_or(|params| params.contains_key(name))
                || schema["properties"].get(name).is_some()
                || ["input", "request_id"].contains(&name)
        };
        findings.extend(match Vec::from_iter(keys.iter().map(String::as_str))[..] {
            ["", "params", name, ..] if !is_param(name) => {
                let message = format!("params has no {name:?}, so this hides only a trigger's value of that name");
                Some(Finding::new(Code::UnknownName, place, message))
            }
            ["", "steps", name, ..] if !is_item(name) => Some(invalid(place, format!("there is no item {name:?}"))),
            ["", "params" | "result", ..] | ["", "error", "message"] => None,
            ["", "steps"] | ["", "steps", _] | ["", "steps", _, "output", ..] => None,
            _ => Some(invalid(place, "expected a JSON Pointer to /params, /steps/ITEM/output, /result or /error/message, or into one")),
        });
    }
}
