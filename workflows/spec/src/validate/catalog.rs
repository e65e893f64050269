//! Checks `step` nodes against the steps that exist.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Code, Finding, Place};
use crate::spec::{Action, Binding, Handling, Kind, Node, NodeType, PushPatch, Step};
use crate::{Contract, Spec};

/// A step that needs no entry in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    /// `updateDomainState`, which gives a status label.
    UpdateDomainState,
    /// `publishOutcome`, which declares what kind of action follows it.
    PublishOutcome,
    /// `pushPatch`, which pushes the patch that a shell node stored.
    PushPatch,
    /// The step spelling of a node of this type.
    Executor(NodeType),
}

impl BuiltIn {
    /// The one of this name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "updateDomainState" => Self::UpdateDomainState,
            "publishOutcome" => Self::PublishOutcome,
            PushPatch::NAME => Self::PushPatch,
            "runAgentNode" => Self::Executor(NodeType::Agent),
            "mcpCallTool" => Self::Executor(NodeType::Mcp),
            "runEvalNode" => Self::Executor(NodeType::Eval),
            "runContainerStep" => Self::Executor(NodeType::ContainerStep),
            _ => return None,
        })
    }

    /// The one that a node names.
    pub fn of(node: &Node) -> Option<Self> {
        if let Action::Step(step) = node.action()? { Self::named(&step.step) } else { None }
    }

    /// The settings that a node must give it, in `config` or in `inputs`.
    pub fn required_config(self) -> &'static [&'static str] {
        match self {
            Self::UpdateDomainState => &["status"],
            Self::PublishOutcome => &["action"],
            Self::PushPatch => &["jobId", "patchSha256"],
            Self::Executor(NodeType::Agent) => &["agentRef"],
            Self::Executor(NodeType::Mcp) => &["connectionRef", "tool"],
            Self::Executor(NodeType::Eval) => &["scorers"],
            Self::Executor(_) => &["image"],
        }
    }
}

impl Node {
    /// Its type, or the type that it is the step spelling of.
    pub fn acts_as(&self) -> NodeType {
        match BuiltIn::of(self) {
            Some(BuiltIn::Executor(typed)) => typed,
            _ => self.node_type,
        }
    }
}

/// What validation knows of the world outside a spec. The built-in steps need no entry.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Steps by name.
    pub steps: BTreeMap<String, StepEntry>,
    /// The `output_schema` of each agent that has one, under every reference to that agent.
    pub agent_schemas: BTreeMap<String, Contract>,
}

/// What a spec must know of a step.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StepEntry {
    /// Settings that a node must give, in `config` or in `inputs`.
    pub required_config: Vec<String>,
    /// No spec may name it.
    pub internal: bool,
    /// What a node that runs it gets as its output.
    #[serde(skip)]
    pub output: StepOutput,
}

/// What is known of the output of a catalog's step.
#[derive(Clone, Debug, Default)]
pub enum StepOutput {
    /// Nothing.
    #[default]
    Unknown,
    /// It is that of a shell node.
    Shell,
    /// It fits the step's `output_schema`.
    Fitting(Contract),
}

impl Catalog {
    /// The built-in step that this name stands for. Release 0.1.0 had no `pushPatch`, so a catalog
    /// that has a step of that name keeps it.
    pub fn built_in(&self, name: &str) -> Option<BuiltIn> {
        let built_in = BuiltIn::named(name)?;
        let is_replaced = built_in == BuiltIn::PushPatch && self.steps.contains_key(name);
        (!is_replaced).then_some(built_in)
    }

    pub(super) fn check(&self, spec: &Spec, findings: &mut Vec<Finding>) {
        for (id, node) in spec.nodes() {
            let Kind::Dispatch(action, handling) = &node.kind else { continue };
            let Action::Step(step) = &**action else { continue };
            let mut report = |code, field, message: String| {
                findings.push(Finding::new(code, Place::node(id).at(field), message));
            };
            let name = &*step.step;
            let built_in = self.built_in(name);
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
            if let Some(BuiltIn::Executor(typed)) = built_in {
                report(
                    Code::StepHasTypedNode,
                    "step",
                    format!("use the node type {typed}, whose fields are checked"),
                );
            }
            let mut required: Vec<&str> = Vec::new();
            if let Some(built_in) = built_in {
                required.extend(built_in.required_config());
            }
            if let Some(entry) = entry {
                required.extend(entry.required_config.iter().map(String::as_str));
            }
            for key in required {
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
            if built_in == Some(BuiltIn::PushPatch) {
                check_push_settings(step, handling, &Place::node(id), findings);
            }
        }
    }
}

/// Checks the names of a `pushPatch` step's settings, and the values that are known before a run.
fn check_push_settings(
    step: &Step,
    handling: &Handling,
    node: &Place,
    findings: &mut Vec<Finding>,
) {
    let configured = step.config.iter().flatten().map(|(key, value)| ("config", key, json!(value)));
    let inputs = handling.inputs.iter().map(|(key, binding)| match binding {
        Binding::Literal(value) => ("inputs", key, json!(value)),
        _ => ("inputs", key, json!(null)),
    });
    for (part, key, value) in configured.chain(inputs) {
        let place = node.at(part);
        if !PushPatch::SETTINGS.contains(&key.as_str()) {
            let known = PushPatch::SETTINGS.join(", ");
            let message = format!("it has no effect; {} reads only {known}", PushPatch::NAME);
            findings.push(Finding::new(Code::IgnoredField, place.at(key), message));
        } else if let Err(found) = PushPatch::read(&json!({key: value}), &place) {
            findings.push(Finding::new(Code::InvalidConfig, found.path, found.message));
        }
    }
}
