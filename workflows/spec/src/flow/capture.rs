//! Checks `on_complete.capture`. A pointer with a typo would let through what it was meant to hide.

use std::collections::HashMap;

use super::scope::Names;
use super::syntax::Definition;
use crate::spec::read::invalid;
use crate::spec::{Capture, CaptureMode, Pointer};
use crate::{Code, Finding, Place};

/// The parts of an item's entry in the record that can hold the run's data.
const ITEM_PARTS: [&str; 4] = ["output", "input", "globals", "message"];

const EXPECTED: &str = "expected a JSON Pointer to /params, /result, /error/message, \
    /failures/*/message, or the output, input, globals or message under /steps/ITEM, or into one";

/// Which of `input` and `globals` the record holds, for each item of which it holds any.
pub type SentParts<'a> = HashMap<&'a str, Vec<&'static str>>;

/// They are those that a path names. Any others could show what no path was written to hide.
pub fn sent_parts(flow: &Definition) -> SentParts<'_> {
    let paths = flow.on_complete.iter().flat_map(|on_complete| on_complete.capture.paths.iter());
    let pointers: Vec<Pointer> = paths.filter_map(|text| Pointer::parse(text)).collect();
    let is_named = |address: [&str; 3]| {
        pointers
            .iter()
            .any(|own| own.keys().len() >= address.len() && own.beyond(&address).is_some())
    };
    let mut named = SentParts::new();
    for item in flow.flow.iter().filter(|item| item.op.is_some()) {
        for part in ["input", "globals"] {
            if is_named(["steps", &item.name, part]) {
                named.entry(&item.name).or_default().push(part);
            }
        }
    }
    named
}

pub fn check(capture: &Capture, place: &Place, names: &mut Names) {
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
    let illegal = |why| Finding::new(Code::IllegalCombination, place.clone(), why);
    names.findings.extend(objection.map(illegal));
    for (position, text) in capture.paths.iter().enumerate() {
        let place = place.at("paths").at(position);
        let found = match Pointer::parse(text) {
            Some(pointer) => check_pointer(&pointer, place, names),
            None => Some(invalid(place, EXPECTED)),
        };
        names.findings.extend(found);
    }
}

fn check_pointer(pointer: &Pointer, place: Place, names: &Names) -> Option<Finding> {
    let flow = names.flow;
    let keys: Vec<&str> = pointer.keys().iter().map(|key| key.trim()).collect();
    let is_param = |name| name == Pointer::EVERY || flow.params.is_none() || names.is_param(name);
    match keys[..] {
        ["params", name, ..] if !is_param(name) => {
            let message = format!(
                "params has no {name:?}, so this hides only a trigger's value of that name"
            );
            Some(Finding::new(Code::UnknownName, place, message))
        }
        ["steps", name, ..] if name != Pointer::EVERY && flow.position(name).is_none() => {
            Some(invalid(place, format!("there is no item {name:?}")))
        }
        _ if !leads_to_data(pointer, &keys) => Some(invalid(place, EXPECTED)),
        _ => doubt(&keys, names).map(|why| Finding::new(Code::DoubtfulRedaction, place, why)),
    }
}

fn leads_to_data(pointer: &Pointer, keys: &[&str]) -> bool {
    let item = keys.get(1).copied().unwrap_or_default();
    let failure = item.parse::<usize>().unwrap_or_default().to_string();
    let mut addresses = vec![
        vec!["params"],
        vec!["result"],
        vec!["error", "message"],
        vec!["failures", &failure, "message"],
    ];
    addresses.extend(ITEM_PARTS.map(|part| vec!["steps", item, part]));
    addresses.iter().any(|address| match pointer.beyond(address) {
        Some(inner) => inner.is_empty() || address.last() != Some(&"message"),
        None => false,
    })
}

/// Why a valid path may not hide what its author meant.
fn doubt(keys: &[&str], names: &Names) -> Option<String> {
    if let Some(key) = keys.iter().find(|key| looks_like_a_selector(key)) {
        return Some(format!(
            "{key:?} hides only a key that is spelt so; write * or an index between two slashes"
        ));
    }
    let (name, inner) = match keys {
        ["params", "request_id"] => return Some("the record always shows the request_id".into()),
        ["steps", name, "output", inner @ ..] => (name, inner),
        _ => return None,
    };
    let position = names.flow.position(name)?;
    let first = *inner.first()?;
    let is_element = first == Pointer::EVERY || first.parse::<usize>().is_ok();
    let repeats = names.flow.flow[position].for_each.is_some();
    if repeats && !is_element {
        return Some(format!("the output has an element for each call; put /* before /{first}"));
    }
    let later = inner.iter().skip(repeats.into());
    let known = usize::from(repeats) + later.take_while(|key| **key != Pointer::EVERY).count();
    let why = names.rules_out(position, &inner[..known])?;
    Some(format!("output_schema rules this path out: {why}"))
}

/// Whether a key is written as other path languages select several values, or the last one.
fn looks_like_a_selector(key: &str) -> bool {
    let is_pattern = key != Pointer::EVERY && key.contains(['*', '[']);
    let counts_back = key == "-" || key.parse::<i64>().is_ok_and(i64::is_negative);
    is_pattern || counts_back || key.is_empty()
}
