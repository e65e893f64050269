//! From a JSON document to a [`Spec`], or to the reasons why it is not one.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::bound_env::BoundEnv;
use super::node::Caption;
use super::*;
use crate::Data;
use crate::validate::{Code, Finding, Place, Report};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "some fields are read only to be checked")]
pub(super) struct Head {
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    schema: Option<String>,
    /// The version of the format.
    schema_version: Whole<1, 1>,
    /// The workflow's name.
    name: Text<1, 120>,
    /// What it is for.
    description: Option<Text<0, 2000>>,
    /// The first node.
    entry: NodeId,
    /// Has no effect.
    uses: Option<Data>,
    nodes: Map<String, Value>,
}

#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "type")]
    name: String,
}

impl Typed {
    fn known(&self) -> Result<NodeType, String> {
        let types = schema::TYPES.map(|(node_type, ..)| node_type);
        let names = types.map(|node_type| node_type.to_string());
        let found =
            names.iter().position(|name| *name == self.name).map(|position| types[position]);
        found.ok_or_else(|| {
            format!("unknown type {:?}; expected one of {}", self.name, names.join(", "))
        })
    }
}

/// Every node is read, so that one pass shows an error in each that has one.
pub fn spec(document: &Value, findings: &mut Vec<Finding>) -> Option<Spec> {
    unknown::fields(document, findings);
    let top = Place::default();
    let head: Head = Object(document, &top).part().map_err(|error| findings.push(error)).ok()?;
    if head.nodes.len() > Spec::MAX_NODES {
        let message =
            format!("it has {} nodes; the limit is {}", head.nodes.len(), Spec::MAX_NODES);
        findings.push(invalid(top.at("nodes"), message));
        return None;
    }
    let mut errors = Vec::from_iter(dangling(&head.nodes, top.at("entry"), &head.entry));
    let mut nodes = IndexMap::new();
    let mut written = HashMap::new();
    for (id, value) in &head.nodes {
        if errors.len() >= Report::MAX_FINDINGS {
            break;
        }
        let place = Place::node(id);
        let named = Object(&id.as_str().into(), &place).read::<NodeId>();
        let usable = later_fields::without_invalid(value, &place, &head.nodes, findings);
        match named.and_then(|_| Object(&usable, &place).node()) {
            Ok(node) => {
                errors.extend(
                    references(&node, &place).filter_map(|(at, to)| dangling(&head.nodes, at, to)),
                );
                errors.extend(inconsistency(&node, &place));
                if node.action().is_some() {
                    written.insert(id.clone(), without_inputs(&bound_env::split(value).0));
                }
                nodes.insert(id.clone(), node);
            }
            Err(error) => errors.push(error),
        }
    }
    if !errors.is_empty() {
        findings.extend(errors);
        return None;
    }
    let name = head.name.to_string();
    let entry = head.entry.to_string();
    Some(Spec { name, entry, nodes, written, outline: None })
}

fn without_inputs(node: &Value) -> Value {
    let fields = node.as_object().into_iter().flatten().filter(|(key, _)| *key != "inputs");
    fields.map(|(key, value)| (key, value.clone())).collect()
}

impl Action {
    /// Reads the work of a node of this type from its fields. An error's place starts at `place`.
    pub fn read(node_type: NodeType, fields: &Value, place: &Place) -> Result<Self, Finding> {
        let node = Object(fields, place);
        let action = match node_type {
            NodeType::Shell => Self::Shell(node.part()?, node.part()?),
            NodeType::ContainerStep => Self::Container(node.part()?, node.part()?),
            NodeType::Step => Self::Step(node.part()?),
            NodeType::Agent => Self::Agent(node.part()?),
            NodeType::Mcp => Self::Mcp(node.part()?),
            NodeType::Eval => Self::Eval(node.part()?),
            NodeType::Archive => Self::Archive(node.part()?),
            NodeType::Action => {
                let call: Invocation = node.part()?;
                let read =
                    |fields| Self::read(NodeType::ContainerStep, fields, place).map(Box::new);
                let container = call.container.as_ref().map(read).transpose()?;
                Self::Invoke(call, container)
            }
            other => return Err(invalid(place.at("type"), format!("a {other} node does no work"))),
        };
        match &action {
            Self::Container(step, _)
                if step.transport == Some(Transport::Sidecar) && step.sidecar.is_none() =>
            {
                let message = "the sidecar transport needs a sidecar field, with a port";
                Err(invalid(place.at("transport"), message))
            }
            _ => Ok(action),
        }
    }
}

pub(crate) fn invalid(place: Place, message: impl ToString) -> Finding {
    Finding::new(Code::InvalidSpec, place, message)
}

/// A value, and where it is.
pub(crate) struct Object<'a>(pub &'a Value, pub &'a Place);

impl Object<'_> {
    fn part<T: DeserializeOwned>(&self) -> Result<T, Finding> {
        if self.0.is_object() {
            self.read()
        } else {
            Err(invalid(self.1.clone(), "expected an object"))
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, Finding> {
        serde_path_to_error::deserialize(self.0).map_err(|error| {
            let place = error.path().iter().fold(self.1.clone(), |place, segment| match segment {
                Segment::Seq { index } => place.at(index),
                Segment::Map { key } => place.at(key),
                Segment::Enum { .. } | Segment::Unknown => place,
            });
            invalid(place, error.inner())
        })
    }

    fn dispatch(&self, node_type: NodeType) -> Result<Kind, Finding> {
        let (fixed, bound) = bound_env::split(self.0);
        let action = Action::read(node_type, &fixed, self.1)?;
        let BoundEnv { env } = Object(&bound, self.1).part()?;
        Ok(Kind::Dispatch(Box::new(action), Box::new(Handling { env, ..self.part()? })))
    }

    fn node(&self) -> Result<Node, Finding> {
        let node_type =
            self.part::<Typed>()?.known().map_err(|why| invalid(self.1.at("type"), why))?;
        let ask = |human| Ok::<_, Finding>(Kind::Human(human, self.part()?, self.part()?));
        let kind = match node_type {
            NodeType::Set => Kind::Set(self.part()?),
            NodeType::Cond => Kind::Cond(self.part()?),
            NodeType::FanOut => Kind::FanOut(self.part()?),
            NodeType::Terminate => Kind::Terminate(self.part()?),
            NodeType::Signal => Kind::Signal(self.part()?, self.part()?),
            NodeType::HumanApproval => ask(Human::Approval(self.part()?))?,
            NodeType::HumanDecision => ask(Human::Decision(self.part()?))?,
            NodeType::HumanInput => ask(Human::Input(self.part()?))?,
            NodeType::HumanReview => ask(Human::Review(self.part()?))?,
            _ => self.dispatch(node_type)?,
        };
        let title = match &kind {
            Kind::Human(_, heading, _) => Some(heading.title.to_string()),
            _ => self.part::<Caption>()?.title.map(|title| title.to_string()),
        };
        Ok(Node { node_type, title, common: self.part()?, kind, catch: None, is_glue: false })
    }
}

/// Every field that names a node.
fn references<'a>(node: &'a Node, place: &'a Place) -> impl Iterator<Item = (Place, &'a str)> {
    let edges = node.edges().into_iter().map(|edge| match edge.option {
        Some((position, _)) => (place.at(edge.field).at(position).at("next"), edge.to),
        None => (place.at(edge.field), edge.to),
    });
    let resets = node.common.reset_visits.iter().enumerate();
    edges.chain(resets.map(|(position, id)| (place.at("resetVisits").at(position), &**id)))
}

fn dangling(nodes: &Map<String, Value>, place: Place, id: &str) -> Option<Finding> {
    let hint = || unknown::suggestion(id, nodes.keys());
    (!nodes.contains_key(id)).then(|| invalid(place, format!("there is no node {id:?}{}", hint())))
}

/// What is wrong between fields that are each right.
fn inconsistency(node: &Node, place: &Place) -> Option<Finding> {
    let mut seen = HashSet::new();
    let (place, message) = match &node.kind {
        Kind::Human(Human::Decision(decision), ..) => {
            let repeat = decision.options.iter().position(|choice| !seen.insert(&*choice.value))?;
            (place.at("options").at(repeat).at("value"), "an earlier option has the same value")
        }
        Kind::Human(Human::Input(Input { fields, .. }), ..) => {
            let is_bare =
                |field: &Field| field.kind == FieldKind::Select && field.options.is_empty();
            match fields.iter().position(|field| !seen.insert(&*field.key)) {
                Some(repeat) => {
                    (place.at("fields").at(repeat).at("key"), "an earlier field has the same key")
                }
                None => (
                    place.at("fields").at(fields.iter().position(is_bare)?),
                    "a select needs options",
                ),
            }
        }
        _ => return None,
    };
    Some(invalid(place, message))
}
