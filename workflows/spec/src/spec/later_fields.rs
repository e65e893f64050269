//! Fields that were added after release 0.1.0, which ignored them whatever they held.
//!
//! A stored run's spec is read again whenever the run is opened, so a spec that was valid must stay
//! valid. A wrong value in one of these fields is therefore a warning. It is not ignored either: a
//! handler reads its node as it was written, and so throws before the runner gets a request.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::{Action, NodeType, unknown};
use crate::{Code, Finding, Place};

const OF_A_SANDBOX: &[&str] = &["artifacts", "history", "ref", "submodules", "lfs", "services"];
const ONLY_OF_A_SHELL_NODE: &[&str] =
    &["message", "paths", "trackedOnly", "passExitCodes", "pullRequest", "expectedSha"];
const PATCH_FROM: &str = "patchFrom";

/// The node without those of the fields that are wrong, each of which gets a finding.
pub(super) fn without_invalid<'a>(
    node: &'a Value,
    place: &Place,
    nodes: &Map<String, Value>,
    findings: &mut Vec<Finding>,
) -> Cow<'a, Value> {
    let Ok(node_type) = serde_json::from_value(node["type"].clone()) else {
        return Cow::Borrowed(node);
    };
    let fields = match node_type {
        NodeType::Shell => [OF_A_SANDBOX, ONLY_OF_A_SHELL_NODE].concat(),
        NodeType::ContainerStep => OF_A_SANDBOX.to_vec(),
        NodeType::HumanApproval
        | NodeType::HumanDecision
        | NodeType::HumanInput
        | NodeType::HumanReview => vec![PATCH_FROM],
        _ => Vec::new(),
    };
    let mut kept = Cow::Borrowed(node);
    for field in fields {
        let finding = match &node[field] {
            Value::Null => None,
            value if field == PATCH_FROM => check_patch_from(value, place, nodes),
            value => check_work_field(node_type, field, value, place),
        };
        if let Some(finding) = finding
            && let Some(fields) = kept.to_mut().as_object_mut()
        {
            fields.shift_remove(field);
            findings.push(finding);
        }
    }
    kept
}

fn check_work_field(
    node_type: NodeType,
    field: &str,
    value: &Value,
    place: &Place,
) -> Option<Finding> {
    let alone = json!({"image": "any", "command": "true", field: value});
    let found = Action::read(node_type, &alone, place).err()?;
    let message = format!("{}; the node will throw", found.message);
    Some(Finding::new(Code::InvalidField, found.path, message))
}

fn check_patch_from(value: &Value, place: &Place, nodes: &Map<String, Value>) -> Option<Finding> {
    let problem = match value.as_str().map(|id| (id, nodes.get(id))) {
        Some((_, Some(node))) if node["type"] == "shell" => return None,
        Some((id, Some(_))) => format!("{id:?} is not a shell node"),
        Some((id, None)) => {
            format!("there is no node {id:?}{}", unknown::suggestion(id, nodes.keys()))
        }
        None => "expected the id of a shell node".into(),
    };
    let message = format!("no patch will be shown: {problem}");
    Some(Finding::new(Code::InvalidField, place.at(PATCH_FROM), message))
}
