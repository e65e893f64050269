//! Reads a stub file, and checks each stub against the node that it is for.

use serde_json::Value;

use super::{Sequence, Stub, Stubs, VERSION, short_name};
use crate::flow::{Document, File};
use crate::spec::read::{Object, invalid};
use crate::spec::source::{self, Source};
use crate::spec::unknown::suggestion;
use crate::spec::{Kind, Node, NodeType};
use crate::{Data, Finding, Place, Spec};

impl Stubs {
    /// Reads the stubs for this spec. The file is JSON if its name ends in `.json`, and else YAML.
    pub fn read(file: &File, spec: &Spec) -> Result<Self, Finding> {
        if !file.name.to_ascii_lowercase().ends_with(".json") {
            let document = Document::parse(file)?;
            let stubs = Self::of_value(&document.value, &document.top, spec);
            return stubs.map_err(|found| document.locate(found));
        }
        source::text(&file.bytes, File::MAX_BYTES)
            .map_err(|(why, position)| invalid(Place::default(), why).on(position))?;
        let mut findings = Vec::new();
        let (source, value) = Source::read(&file.bytes, &mut findings);
        let stubs = match findings.into_iter().next() {
            Some(found) if value.is_none() => return Err(found),
            Some(found) => Err(found),
            None => Self::of_value(&value.unwrap_or_default(), &Place::default(), spec),
        };
        stubs.map_err(|found| {
            let position = source.position(&found.path);
            found.on(position)
        })
    }

    fn of_value(value: &Value, top: &Place, spec: &Spec) -> Result<Self, Finding> {
        // First, since a later version may have keys that this one does not know.
        if value["version"] != VERSION {
            let message = match &value["version"] {
                Value::Number(other) => {
                    format!("it has version {other}, and this release reads version {VERSION}")
                }
                _ => format!("a stub file needs a version, which is the number {VERSION}"),
            };
            return Err(invalid(top.at("version"), message));
        }
        // A host must be able to read it back, inside a run's start or its state.
        Data::from(value.clone()).bounded().map_err(|limit| invalid(top.clone(), limit))?;
        let stubs: Self = Object(value, top).read()?;
        for (name, sequence) in &stubs.nodes {
            let place = top.at("nodes").at(name);
            let node = node_of(spec, name).map_err(|why| invalid(place.clone(), why))?;
            match sequence {
                Sequence::Always(stub) => stub.check(node).map_err(|why| invalid(place, why))?,
                Sequence::InTurn(list) => {
                    for (position, stub) in list.iter().enumerate() {
                        stub.check(node).map_err(|why| invalid(place.at(position), why))?;
                    }
                }
            }
        }
        Ok(stubs)
    }
}

fn takes_stubs(node: &Node) -> bool {
    matches!(node.kind, Kind::Dispatch(..) | Kind::Signal(..) | Kind::Human(..))
}

/// The node that a key of `nodes` is for. The key may start with branches, as in `each[2]/test`.
fn node_of<'a>(spec: &'a Spec, key: &str) -> Result<&'a Node, String> {
    let mut id = key;
    while !spec.nodes().contains_key(id)
        && let Some((branch, rest)) = id.split_once("]/")
    {
        let (fan_out, position) = branch.rsplit_once('[').unwrap_or((branch, ""));
        let kind = spec.nodes().get(fan_out).map(|node| &node.kind);
        let is_position = position.parse::<usize>().is_ok_and(|n| n.to_string() == position);
        if !matches!(kind, Some(Kind::FanOut(_))) || !is_position {
            return Err(format!("{:?} is not a branch of a fan-out", format!("{branch}]")));
        }
        id = rest;
    }
    let call = spec.nodes().get(&format!("{id}:call")).filter(|_| spec.is_flow());
    match call.or(spec.nodes().get(id)) {
        Some(node) if takes_stubs(node) => Ok(node),
        Some(node) if spec.is_flow() && matches!(node.kind, Kind::FanOut(_)) => {
            Err("it calls a child flow; stub the child's items, each as CHILD.ITEM".into())
        }
        Some(node) => Err(format!("a {} node runs as usual, and takes no stub", node.node_type)),
        None => {
            let stubbable = spec.nodes().iter().filter(|(_, node)| takes_stubs(node));
            let names = Vec::from_iter(stubbable.map(|(id, _)| short_name(spec, id).to_owned()));
            Err(format!("the workflow has no node {id:?}{}", suggestion(id, names.iter())))
        }
    }
}

impl Stub {
    fn keys(&self) -> Vec<&'static str> {
        let keys = [
            ("error", self.error.is_some()),
            ("output", self.output.is_some()),
            ("result", self.result.is_some()),
            ("exitCode", self.exit_code.is_some()),
            ("code", self.code.is_some()),
            ("permanent", self.permanent.is_some()),
            ("answer", self.answer.is_some()),
            ("by", self.by.is_some()),
            ("comment", self.comment.is_some()),
            ("signal", self.signal.is_some()),
            ("timeout", self.timeout),
        ];
        keys.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
    }

    fn check(&self, node: &Node) -> Result<(), String> {
        let node_type = node.acts_as();
        let is_wait = !matches!(node.kind, Kind::Dispatch(..));
        let allowed: &[&str] = match (&node.kind, node_type) {
            _ if is_wait && self.timeout => &["timeout"],
            (Kind::Signal(..), _) if self.signal.is_some() => &["signal"],
            (Kind::Signal(..), _) => return Err("give signal, or timeout: true".into()),
            (Kind::Human(..), _) if self.answer.is_some() => &["answer", "by", "comment"],
            (Kind::Human(..), _) => return Err("give answer, or timeout: true".into()),
            _ if self.error.is_some() => &["error", "code", "permanent"],
            (_, NodeType::Shell | NodeType::Step) => &["output", "result", "exitCode", "error"],
            (_, NodeType::Action) if self.result.is_some() => &["result"],
            (_, NodeType::Agent | NodeType::Eval) => &["output", "error"],
            _ => &["output", "result", "error"],
        };
        if let Some(stray) = self.keys().into_iter().find(|key| !allowed.contains(key)) {
            let allowed = allowed.join(", ");
            return Err(format!(
                "{stray} does not fit this {node_type} stub, which takes: {allowed}"
            ));
        }
        let stands_alone = self.keys() == ["output"];
        let may_be_any_value =
            matches!(node_type, NodeType::Step | NodeType::Action) && stands_alone;
        match &self.output {
            Some(output) if output.fields().is_none() && !may_be_any_value => {
                Err(format!("the output of a {node_type} node is an object"))
            }
            _ => Ok(()),
        }
    }
}
