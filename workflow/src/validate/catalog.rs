//! Checks `step` nodes against the steps that exist.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Code, Finding, Place};
use crate::Spec;
use crate::spec::{Action, Kind, NodeType};

/// The step that declares what kind of action follows it.
pub(super) const PUBLISH_OUTCOME: &str = "publishOutcome";

/// Each with the settings that it requires, and the node type that it is the executor of.
const BUILT_IN: [(&str, &[&str], Option<NodeType>); 6] = [
    ("updateDomainState", &["status"], None),
    (PUBLISH_OUTCOME, &["action"], None),
    ("runAgentNode", &["agentRef"], Some(NodeType::Agent)),
    ("mcpCallTool", &["connectionRef", "tool"], Some(NodeType::Mcp)),
    ("runEvalNode", &["scorers"], Some(NodeType::Eval)),
    ("runContainerStep", &["image"], Some(NodeType::ContainerStep)),
];

/// What validation knows of the world outside a spec. The built-in steps need no entry.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Steps by name.
    pub steps: BTreeMap<String, StepEntry>,
}

/// What a spec must know of a step.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StepEntry {
    /// Settings that a node must give, in `config` or in `inputs`.
    pub required_config: Vec<String>,
    /// No spec may name it.
    pub internal: bool,
}

impl Catalog {
    pub(super) fn check(&self, spec: &Spec, findings: &mut Vec<Finding>) {
        for (id, node) in spec.nodes() {
            let Kind::Dispatch(action, handling) = &node.kind else { continue };
            let Action::Step(step) = &**action else { continue };
            let mut report = |code, field, message: String| {
                findings.push(Finding::new(code, Place::node(id).at(field), message));
            };
            let name = &*step.step;
            let built_in = BUILT_IN.iter().find(|(built_in, ..)| *built_in == name);
            let entry = self.steps.get(name);
            if built_in.is_none() && entry.is_none() {
                report(Code::UnknownStep, "step", format!("the catalog has no step {name:?}"));
            }
            if entry.is_some_and(|entry| entry.internal) {
                report(
                    Code::InternalStep,
                    "step",
                    format!("{name:?} is internal, and no spec may name it"),
                );
            }
            if let Some((.., Some(typed))) = built_in {
                report(
                    Code::StepHasTypedNode,
                    "step",
                    format!("use the node type {typed}, whose fields are checked"),
                );
            }
            let listed = entry.iter().flat_map(|entry| &entry.required_config).map(String::as_str);
            for key in built_in.iter().flat_map(|step| step.1).copied().chain(listed) {
                let configured = step.config.as_ref().and_then(|config| config.get(key));
                if configured.is_none_or(|value| value.is_null())
                    && handling.inputs.iter().all(|(input, _)| input != key)
                {
                    report(
                        Code::MissingConfig,
                        "config",
                        format!("{name:?} needs {key:?}, in config or inputs"),
                    );
                }
            }
        }
    }
}
