//! The JSON Schema of a spec, made from the types that read one.

use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::bound_env::BoundEnv;
use super::node::Caption;
use super::read::Head;
use super::*;

type Part = fn(&mut SchemaGenerator) -> Schema;

const WORK: &[Part] = &[Caption::json_schema, Handling::json_schema];
const CONTAINER: &[Part] =
    &[Caption::json_schema, Handling::json_schema, Sandbox::json_schema, BoundEnv::json_schema];
const FLOW: &[Part] = &[Caption::json_schema];
const SIGNAL: &[Part] = &[Caption::json_schema, WaitLimit::json_schema];
const HUMAN: &[Part] = &[Heading::json_schema, WaitLimit::json_schema];

pub(super) const TYPES: [(NodeType, Part, &[Part]); 15] = [
    (NodeType::Shell, Shell::json_schema, CONTAINER),
    (NodeType::ContainerStep, ContainerStep::json_schema, CONTAINER),
    (NodeType::Step, Step::json_schema, WORK),
    (NodeType::Agent, Agent::json_schema, WORK),
    (NodeType::Mcp, Mcp::json_schema, WORK),
    (NodeType::Eval, Eval::json_schema, WORK),
    (NodeType::Set, Set::json_schema, FLOW),
    (NodeType::Cond, Cond::json_schema, FLOW),
    (NodeType::FanOut, FanOut::json_schema, FLOW),
    (NodeType::Terminate, Terminate::json_schema, FLOW),
    (NodeType::Signal, Signal::json_schema, SIGNAL),
    (NodeType::HumanApproval, Approval::json_schema, HUMAN),
    (NodeType::HumanDecision, Decision::json_schema, HUMAN),
    (NodeType::HumanInput, Input::json_schema, HUMAN),
    (NodeType::HumanReview, Review::json_schema, HUMAN),
];

/// The schema, in JSON Schema 2020-12.
pub fn json_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(generate);
    &SCHEMA
}

/// The part of it for a container step's own fields.
pub fn container_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let mut generator = SchemaGenerator::default();
        let parts = [ContainerStep::json_schema as Part, Sandbox::json_schema];
        let parts = parts.map(|part| part(&mut generator).to_value()["properties"].take());
        json!({"properties": Map::from_iter(parts.iter().filter_map(Value::as_object).flat_map(Map::clone))})
    });
    &SCHEMA
}

fn generate() -> Value {
    let mut generator = SchemaGenerator::default();
    let nodes = TYPES.map(|(node_type, own, shared)| node(&mut generator, node_type, own, shared));
    let head = Head::json_schema(&mut generator).to_value();
    let mut schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Sandstep workflow",
        "type": "object",
        "required": head["required"],
        "properties": head["properties"],
    });
    schema["properties"]["nodes"] = json!({
        "description": "The nodes, by id.",
        "type": "object",
        "minProperties": 1,
        "maxProperties": Spec::MAX_NODES,
        "propertyNames": NodeId::json_schema(&mut generator),
        "additionalProperties": {"oneOf": nodes},
    });
    schema["$defs"] = generator.take_definitions(true).into();
    schema
}

fn node(generator: &mut SchemaGenerator, node_type: NodeType, own: Part, shared: &[Part]) -> Value {
    let mut properties = Map::from_iter([("type".into(), json!({"const": node_type}))]);
    let mut required = vec![json!("type")];
    let description = own(generator).to_value()["description"].take();
    // The node's own part comes last: a terminate's `status` is not the common label.
    for part in [&[Common::json_schema as Part], shared, &[own]].concat() {
        let part = part(generator).to_value();
        properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
        required.extend(part["required"].as_array().cloned().unwrap_or_default());
    }
    json!({"description": description, "type": "object", "required": required, "properties": properties})
}
