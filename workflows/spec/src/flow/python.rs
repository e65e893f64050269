//! Finds the places where a flow names Python code, which Sandstep never loads.

use serde_json::Value;

use super::Document;
use crate::spec::read::invalid;
use crate::{Code, Contract, Finding, Place};

/// Reports each class and function that the flow names. Gives the flow without them, so that its
/// author learns of all of them, and of the next error, at once.
pub fn refuse_and_remove(document: &Document, findings: &mut Vec<Finding>) -> Value {
    let mut flow = document.value.clone();
    let top = &document.top;
    remove_classes(&mut flow, top, findings);
    for (name, step) in flow.get_mut("steps").and_then(Value::as_object_mut).into_iter().flatten() {
        remove_classes(step, &top.at("steps").at(name), findings);
    }
    for (position, item) in list_at(&mut flow, "flow").enumerate() {
        for (number, choice) in list_at(item, "on_result").enumerate() {
            let Some(function) = choice["when"]["evaluator"].as_str() else { continue };
            let message = format!(
                "{function:?} is a Python function, and no Python is loaded; \
                 call it as an action of a service, and test that action's output"
            );
            let place = top.at("flow").at(position).at("on_result").at(number).at("when");
            findings.push(Finding::new(Code::Unsupported, place, message));
            choice["when"] = "true".into();
        }
    }
    flow
}

fn list_at<'a>(map: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    map.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn remove_classes(owner: &mut Value, place: &Place, findings: &mut Vec<Finding>) {
    for key in ["input_schema", "output_schema"] {
        if let Some(class) = owner[key].as_str() {
            findings.push(invalid(place.at(key), Contract::refusal_of_class(class)));
            owner[key] = Value::Null;
        }
    }
}
