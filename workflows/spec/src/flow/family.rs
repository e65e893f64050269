//! A flow's *family*: the flow itself, every child that it can reach, and the services that they use.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::json;

use super::edition::Edition;
use super::services::{Listed, Service, Transport};
use super::syntax::{Definition, Item, Operation, Target, is_in_name};
use super::{Document, paths, python};
use crate::spec::read::invalid;
use crate::spec::unknown::suggestion;
use crate::{Code, Contract, Finding, Place, Spec};

const MAX_WORKFLOWS: usize = 100;
/// The machine nests one level more, which the last child may need for a `for_each`.
const MAX_GENERATIONS: usize = 15;

pub struct Member<'a> {
    pub document: &'a Document,
    pub flow: Definition,
}

pub struct Used {
    pub place: Place,
    pub transport: Transport,
    pub service: Service,
}

#[derive(Default)]
pub struct Family<'a> {
    /// By name. The first is the one that is run.
    pub members: IndexMap<String, Member<'a>>,
    pub services: IndexMap<String, Used>,
    pub edition: Edition,
}

impl Document {
    pub(super) fn workflow(&self) -> Option<&str> {
        self.value["workflow"].as_str()
    }
}

impl<'a> Family<'a> {
    /// Gathers it, unless it has errors. The first of `workflows` is the flow.
    pub fn of(
        workflows: &'a [Document],
        services: Option<&Document>,
        findings: &mut Vec<Finding>,
    ) -> Option<Self> {
        let mut family = Self::default();
        let before = findings.len();
        let listed = services.map(Service::all).transpose().map_err(|found| findings.push(found));
        let mut listed = listed.ok()?;
        let admitted = family.admit(workflows.first()?, findings);
        admitted.map_err(|found| findings.push(found)).ok()?;
        let mut calls = Vec::new();
        while let Some((_, Member { document, flow })) = family.members.get_index(calls.len()) {
            let targets = flow.operations().filter_map(|(name, operation)| {
                Some((document.top.at("steps").at(&**name), operation.target()?))
            });
            let mut children = Vec::new();
            for (place, target) in targets.collect::<Vec<_>>() {
                let taken = match target {
                    Target::Service { service, .. } => {
                        family.take(&service, &place, listed.as_mut())
                    }
                    Target::Workflow { workflow } => {
                        let child = family.child(&workflow, &place, workflows, findings);
                        child.map(|child| children.push(child))
                    }
                };
                findings.extend(taken.err());
            }
            calls.push(children);
        }
        if let Some(ring) = paths::cycle(&calls) {
            let names: Vec<&str> =
                ring.iter().map(|member| &*family.members[*member].flow.workflow).collect();
            let place = family.members[ring[0]].document.top.at("workflow");
            findings.push(Finding::new(
                Code::Cycle,
                place,
                format!("it calls itself: {}", names.join(" → ")),
            ));
        }
        if findings.len() == before {
            findings
                .extend(family.excess(&calls).map(|why| invalid(workflows[0].top.clone(), why)));
        }
        (findings.len() == before).then_some(family)
    }

    /// The child that an item of `flow` calls.
    pub fn child_of(&self, flow: &Definition, item: &Item) -> Option<&Definition> {
        match flow.operation(item)?.target()? {
            Target::Workflow { workflow } => Some(&self.members.get(&*workflow)?.flow),
            Target::Service { .. } => None,
        }
    }

    /// What the result of one call by an item of `flow` must fit.
    pub fn output_schema<'s>(&'s self, flow: &'s Definition, item: &Item) -> Option<&'s Contract> {
        match self.child_of(flow, item) {
            Some(child) => child.output_schema.as_ref(),
            None => flow.operation(item)?.output_schema.as_ref(),
        }
    }

    /// What would be too much to lower, or to run. `calls` has each member's children.
    fn excess(&self, calls: &[Vec<usize>]) -> Option<String> {
        let mut room = Spec::MAX_BYTES;
        for Member { document, flow } in self.members.values() {
            for item in flow.flow.iter() {
                let step = &document.value["steps"][item.op.as_deref().unwrap_or_default()];
                let service = match flow.operation(item).and_then(Operation::target) {
                    Some(Target::Service { service, .. }) => self.services.get(&*service),
                    _ => None,
                };
                let service = service.map(|used| used.service.stored(used.transport));
                let Some(left) = room.checked_sub(json!([step, service]).to_string().len()) else {
                    let most = Spec::MAX_BYTES >> 20;
                    return Some(format!(
                        "with each item's step and service written out, it is over {most} MiB"
                    ));
                };
                room = left;
            }
        }
        let mut level = BTreeSet::from([0]);
        for _ in 0..=MAX_GENERATIONS {
            level = level.iter().flat_map(|member| &calls[*member]).copied().collect();
        }
        level
            .first()
            .map(|_| format!("its children are nested deeper than the limit of {MAX_GENERATIONS}"))
    }

    fn admit(
        &mut self,
        document: &'a Document,
        findings: &mut Vec<Finding>,
    ) -> Result<usize, Finding> {
        let value = python::refuse_and_remove(document, findings);
        let flow: Definition = crate::spec::read::Object(&value, &document.top).read()?;
        let items = self.members.values().map(|member| member.flow.flow.len()).sum::<usize>();
        if !flow.workflow.chars().all(|c| is_in_name(c) || c == '.') {
            return Err(invalid(
                document.top.at("workflow"),
                "use only letters, digits, _, - and .",
            ));
        }
        if self.members.len() == MAX_WORKFLOWS || items + flow.flow.len() > Spec::MAX_NODES {
            let message = format!(
                "a flow and its children are limited to {MAX_WORKFLOWS} workflows and {} items",
                Spec::MAX_NODES
            );
            return Err(invalid(document.top.clone(), message));
        }
        Ok(self.members.insert_full(flow.workflow.to_string(), Member { document, flow }).0)
    }

    fn child(
        &mut self,
        name: &str,
        place: &Place,
        workflows: &'a [Document],
        findings: &mut Vec<Finding>,
    ) -> Result<usize, Finding> {
        if let Some(known) = self.members.get_index_of(name) {
            return Ok(known);
        }
        let named: Vec<&Document> =
            workflows.iter().filter(|one| one.workflow() == Some(name)).collect();
        match named[..] {
            [only] => self.admit(only, findings),
            [] => {
                let known: Vec<String> =
                    workflows.iter().filter_map(|one| one.workflow().map(String::from)).collect();
                let hint = suggestion(name, known.iter());
                Err(invalid(
                    place.clone(),
                    format!("no file beside the flow has workflow: {name}{hint}"),
                ))
            }
            [first, second, ..] => {
                let [first, second] =
                    [first, second].map(|one| one.top.file().unwrap_or("the bundle"));
                Err(invalid(
                    place.clone(),
                    format!("both {first} and {second} have workflow: {name}"),
                ))
            }
        }
    }

    fn take(
        &mut self,
        name: &str,
        place: &Place,
        listed: Option<&mut Vec<Listed>>,
    ) -> Result<(), Finding> {
        if self.services.contains_key(name) {
            return Ok(());
        }
        let Some(listed) = listed else {
            let message = "there is no services.yaml beside the flow, or in the folder above";
            return Err(invalid(place.clone(), message));
        };
        let Some(position) = listed.iter().position(|(own, ..)| *own == name) else {
            let known: Vec<String> = listed.iter().map(|(own, ..)| own.to_string()).collect();
            let hint = suggestion(name, known.iter());
            return Err(invalid(
                place.clone(),
                format!("services.yaml has no service {name:?}{hint}"),
            ));
        };
        listed[position].2.as_ref().map_err(Finding::clone)?;
        let (_, place, read) = listed.remove(position);
        let (transport, service) = read?;
        self.services.insert(name.to_owned(), Used { place, transport, service });
        Ok(())
    }
}
