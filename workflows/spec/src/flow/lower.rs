//! Compiles (*lowers*) a flow and its children to one graph, with the first and last nodes of each.
//!
//! An item `x` of the flow that is run gets the node id `x`, and an item of a child gets `CHILD.x`.
//! The extra nodes that connect items get ids of the form `x:PURPOSE`.

use std::sync::Arc;

use serde_json::json;

use super::capture::SentParts;
use super::edition::Edition;
use super::family::{Family, Member};
use super::paths::{self, Routes};
use super::scope::{Names, Scope};
use super::syntax::{Definition, OnComplete};
use super::{Outline, capture, combinations, differences, warnings};
use crate::expr::Term;
use crate::machine::root;
use crate::spec::*;
use crate::{Data, Finding, Place, Severity};

pub fn spec(family: &Family, findings: &mut Vec<Finding>) -> Option<Spec> {
    let name = family.members[0].flow.workflow.to_string();
    let (nodes, written) = Default::default();
    let mut spec = Spec { name, entry: ":open".into(), nodes, written, outline: None };
    let mut outline = Outline::default();
    for (position, Member { document, flow }) in family.members.values().enumerate() {
        let top = &document.top;
        let before = findings.len();
        combinations::check(flow, top, findings);
        let is_sound = findings[before..].iter().all(|found| found.severity != Severity::Error);
        let Some(routes) = is_sound.then(|| paths::check(flow, top, findings)).flatten() else {
            continue;
        };
        let prefix = if position == 0 { String::new() } else { format!("{}.", &*flow.workflow) };
        let lowering = Lowering {
            family,
            flow,
            top,
            routes: &routes,
            sent_parts: capture::sent_parts(flow),
            prefix,
            names: Names::of(family, flow, findings),
            spec: &mut spec,
            outline: &mut outline,
        };
        lowering.all();
    }
    warnings::of_services(family, findings);
    let is_sound = findings.iter().all(|found| found.severity != Severity::Error);
    is_sound.then_some(Spec { outline: Some(outline), ..spec })
}

/// One flow on its way into the graph.
pub struct Lowering<'a> {
    pub family: &'a Family<'a>,
    pub flow: &'a Definition,
    pub top: &'a Place,
    pub routes: &'a Routes<'a>,
    pub sent_parts: SentParts<'a>,
    pub prefix: String,
    pub names: Names<'a>,
    pub spec: &'a mut Spec,
    pub outline: &'a mut Outline,
}

impl<'a> Lowering<'a> {
    fn all(mut self) {
        for position in 0..self.flow.flow.len() {
            let facts = self.routes.facts[position].clone();
            let usual_facts = self.routes.usual_facts[position].clone();
            self.item(position, Scope { facts, usual_facts, ..Scope::default() });
        }
        let epilogue = self.flow.on_complete.as_ref().map(|on_complete| self.archive(on_complete));
        self.open(epilogue);
        self.list_required_resources();
        warnings::of_flow(&mut self.names, self.routes, self.top);
        differences::of_flow(&mut self.names, self.routes, self.top);
    }

    fn list_required_resources(&mut self) {
        for (step, operation) in self.flow.operations() {
            let place = self.top.at("steps").at(&**step).at("required_resources");
            let required = operation.required_resources.as_deref().unwrap_or_default();
            for (position, name) in required.iter().enumerate() {
                self.outline.required_resources.push((name.to_string(), place.at(position)));
            }
        }
    }

    pub fn id(&self, item: &str) -> NodeId {
        NodeId::made(format!("{}{item}", self.prefix))
    }

    /// Adds a node that is a step of the run.
    pub fn step(
        &mut self,
        id: NodeId,
        node_type: NodeType,
        kind: Kind,
        catch: &Arc<Catch>,
    ) -> NodeId {
        let common = Common::default();
        let catch = Some(catch.clone());
        self.spec.nodes.insert(
            id.to_string(),
            Node { node_type, title: None, common, kind, catch, is_glue: false },
        );
        id
    }

    /// Adds one that only joins others.
    pub fn glue(&mut self, id: NodeId, kind: Kind, catch: &Arc<Catch>) -> NodeId {
        let node_type = if matches!(kind, Kind::Cond(_)) { NodeType::Cond } else { NodeType::Set };
        let id = self.step(id, node_type, kind, catch);
        self.spec.nodes[&*id].is_glue = true;
        id
    }

    fn open(&mut self, epilogue: Option<NodeId>) {
        let scope = Scope { only_params: true, ..Scope::default() };
        let required = self.names.required.clone();
        let mut defaults = Vec::new();
        for (name, value) in self.flow.params.iter().flatten() {
            let place = self.top.at("params").at(name);
            defaults.push((name.clone(), scope.template(value, &place, &mut self.names)));
        }
        let open = Open {
            trigger: Term::root(if self.prefix.is_empty() {
                &["request", "payload"]
            } else {
                &[root::CALL]
            }),
            contract: self.flow.input_schema.clone(),
            defaults,
            // What only a default needs is not needed when the trigger replaces that default.
            required: required.into_iter().collect(),
            epilogue,
            next: self.entrance(&self.flow.flow[0].name),
        };
        self.glue(self.id(":open"), Kind::Open(open), &Arc::default());
    }

    fn archive(&mut self, on_complete: &OnComplete) -> NodeId {
        let id = self.id(":on_complete");
        let place = self.top.at("on_complete");
        capture::check(&on_complete.capture, &place.at("capture"), &mut self.names);
        let scope = Scope { only_params: true, ..Scope::default() };
        let path = scope.text(&on_complete.path, &place.at("path"), &mut self.names);
        let ending = |key| Term::root(&[root::ENDING, key]);
        let mut run = vec![
            ("request_id", Term::root(&[root::PARAMS, "request_id"])),
            ("status", ending("status")),
            ("reason", ending("reason")),
            ("error", ending("error")),
            ("started", Term::root(&[root::STARTED])),
            ("ended", ending("at")),
            ("statuses", Term::root(&[root::STATUSES])),
        ];
        if self.family.edition != Edition::First {
            run.push(("failures", ending("failures")));
        }
        if !self.sent_parts.is_empty() {
            run.push(("sent", Term::Optional(Term::root(&[root::SENT]).into())));
        }
        if on_complete.capture.mode != CaptureMode::MetadataOnly {
            let values = [root::PARAMS, root::STEPS].map(|key| (key, Term::root(&[key])));
            run.extend(values.into_iter().chain([("result", ending("result"))]));
        }
        let archive = Archive {
            workflow: self.flow.workflow.to_string(),
            resource: on_complete.resource.to_string(),
            retention_policy: on_complete.retention_policy.to_string(),
            capture: on_complete.capture.clone(),
        };
        self.spec.written.insert(id.to_string(), json!(archive));
        self.outline.places.insert(id.to_string(), place);
        let inputs = [
            ("path".into(), Term::Optional(Term::Text(vec![path]).into())),
            ("run".into(), Term::object(run)),
        ];
        let handling = Handling { inputs: inputs.into_iter().collect(), ..Handling::default() };
        let kind = Kind::Dispatch(Action::Archive(archive).into(), handling.into());
        self.step(id, NodeType::Archive, kind, &Arc::default())
    }

    /// A terminal with a reason publishes nothing.
    pub fn ending(&mut self, reason: Option<&str>, scope: &Scope) -> Return {
        let result = self.flow.result.as_deref().filter(|_| reason.is_none());
        let value =
            result.map(|result| scope.reference(result, &self.top.at("result"), &mut self.names));
        Return {
            value: value.unwrap_or(Term::Literal(Data::Null)),
            contract: self.flow.output_schema.clone().filter(|_| reason.is_none()),
            reason: reason.map(String::from),
        }
    }
}
