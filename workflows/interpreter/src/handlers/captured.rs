//! The values of a run that go into its archive record, and their redaction.

use std::collections::HashSet;

use sandstep_workflow::spec::{Capture, CaptureMode, Pointer};
use serde_json::Value;

const BLANK: &str = "[REDACTED]";

/// One value, and where the record has it.
pub(super) struct Captured {
    address: Vec<String>,
    pub value: Value,
    /// A message can quote any value, so most records show it only once it is blanked.
    is_shown: bool,
}

impl Captured {
    fn is_message(&self) -> bool {
        self.address.last().is_some_and(|key| key == "message")
    }

    pub fn put_into(self, record: &mut Value) {
        let mut place = record;
        for key in &self.address {
            place = match key.parse::<usize>() {
                Ok(index) if place.is_array() => &mut place[index],
                _ => &mut place[key],
            };
        }
        *place = self.value;
    }
}

/// The values that the record shows. Each string and number at one of the capture's paths is
/// blanked wherever it is, since a run copies values about.
pub(super) fn captured_values(capture: &Capture, run: &Value) -> Vec<Captured> {
    let mut values = all_values(run, capture.mode == CaptureMode::ApprovedFull);
    let mut hidden = HashSet::new();
    for pointer in capture.paths.iter().filter_map(|text| Pointer::parse(text)) {
        // Whoever hides the message of the run's error wants no other failure's message shown.
        if pointer.beyond(&["error", "message"]).is_some_and(<[String]>::is_empty) {
            let messages = values.iter().filter(|captured| captured.is_message());
            hidden.extend(messages.map(|message| message.value.clone()));
        }
        for Captured { address, value, is_shown } in &mut values {
            let Some(keys) = pointer.beyond(address) else { continue };
            Pointer::select(keys, value, &mut |selected| {
                leaves(selected, &mut |leaf| _ = hidden.insert(leaf.take()));
                *selected = BLANK.into();
                *is_shown = true;
            });
        }
    }
    values.retain(|captured| captured.is_shown);
    for captured in &mut values {
        leaves(&mut captured.value, &mut |leaf| {
            if hidden.contains(leaf) {
                *leaf = BLANK.into();
            }
        });
    }
    values
}

fn all_values(run: &Value, shows_messages: bool) -> Vec<Captured> {
    let mut values = Vec::new();
    let mut add = |address: &[&str], value: &Value, is_shown| {
        let address = address.iter().map(ToString::to_string).collect();
        values.push(Captured { address, value: value.clone(), is_shown });
    };
    add(&["params"], &run["params"], true);
    add(&["result"], &run["result"], true);
    for (item, parts) in run["sent"].as_object().into_iter().flatten() {
        for (part, value) in parts.as_object().into_iter().flatten() {
            add(&["steps", item, part], value, true);
        }
    }
    for (item, output) in run["steps"].as_object().into_iter().flatten() {
        add(&["steps", item, "output"], output, true);
    }
    let mut add_message = |address: &[&str], failure: &Value| {
        add(&[address, &["message"]].concat(), &failure["message"], shows_messages);
        if let Some(item) = failure["step"].as_str() {
            add(&["steps", item, "message"], &failure["message"], false);
        }
    };
    let error = &run["error"];
    if error.is_object() {
        add_message(&["error"], error);
    }
    for (failure, index) in error["secondary"].as_array().into_iter().flatten().zip(0..) {
        add_message(&["error", "secondary", &index.to_string()], failure);
    }
    for (failure, index) in run["failures"].as_array().into_iter().flatten().zip(0..) {
        add_message(&["failures", &index.to_string()], failure);
    }
    values
}

fn leaves(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, visit)),
        Value::String(_) | Value::Number(_) => visit(value),
        Value::Null | Value::Bool(_) => {}
    }
}
