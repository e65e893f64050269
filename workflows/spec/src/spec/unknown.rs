//! Finds fields that the schema does not have.

use serde_json::Value;

use super::json_schema;
use crate::validate::{Code, Finding, Place};

pub fn fields(document: &Value, findings: &mut Vec<Finding>) {
    walk(document, json_schema(), &Place::default(), findings);
}

/// A hint at the name that is most like `name`, if any is much like it.
pub fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> String {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let likeness = |other: &String| strsim::jaro_winkler(&name, &other.to_lowercase());
    let best = known.map(|other| (likeness(other), other)).max_by(|a, b| a.0.total_cmp(&b.0));
    let best = best.filter(|(likeness, _)| *likeness >= 0.8);
    best.map(|(_, other)| format!("; did you mean {other:?}?")).unwrap_or_default()
}

pub fn walk(value: &Value, schema: &Value, place: &Place, findings: &mut Vec<Finding>) {
    let Some(schema) = form_of(value, schema) else { return };
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(item, &schema["items"], &place.at(index), findings);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].as_object() {
            None => walk(field, &schema["additionalProperties"], &place.at(key), findings),
            Some(known) if known.contains_key(key) => {
                walk(field, &known[key], &place.at(key), findings);
            }
            Some(known) => {
                let message =
                    format!("no such field, so it is ignored{}", suggestion(key, known.keys()));
                findings.push(Finding::new(Code::UnknownField, place.at(key), message));
            }
        }
    }
}

/// Which of a schema's alternatives the value is meant to be.
fn form_of<'a>(value: &Value, schema: &'a Value) -> Option<&'a Value> {
    let mut forms = Vec::new();
    alternatives(schema, &mut forms);
    forms.retain(|form| {
        let mut properties = form["properties"].as_object().into_iter().flatten();
        properties.all(|(key, field)| field.get("const").is_none_or(|tag| value[key] == *tag))
    });
    let is_complete = |form: &&Value| {
        let mut required = form["required"].as_array().into_iter().flatten();
        required.all(|key| key.as_str().is_some_and(|key| value.get(key).is_some()))
    };
    match forms[..] {
        [only] => Some(only),
        _ => forms.into_iter().find(is_complete),
    }
}

/// The alternatives that have fields or items.
fn alternatives<'a>(schema: &'a Value, forms: &mut Vec<&'a Value>) {
    if let Some(reference) = schema["$ref"].as_str()
        && let Some(pointer) = reference.strip_prefix('#')
        && let Some(target) = json_schema().pointer(pointer)
    {
        alternatives(target, forms);
    }
    for keyword in ["oneOf", "anyOf"] {
        let Some(listed) = schema[keyword].as_array() else { continue };
        for form in listed {
            alternatives(form, forms);
        }
    }
    if ["properties", "additionalProperties", "items"].iter().any(|key| schema[key].is_object()) {
        forms.push(schema);
    }
}
