//! Finds what the other engine of flows refuses, and Sandstep only warns of: such a flow can run,
//! but probably not as it was meant to.

use std::collections::HashSet;

use super::family::Family;
use super::paths::Routes;
use super::scope::Names;
use super::services::Transport;
use crate::{Code, Finding, Place};

pub fn of_flow(names: &mut Names, routes: &Routes, top: &Place) {
    let flow = names.flow;
    if flow.output_schema.is_some() && flow.result.is_none() {
        let message = "the flow has no result, so it is null that must fit this schema";
        names.findings.push(Finding::new(Code::IgnoredField, top.at("output_schema"), message));
    }
    let overwritten = overwritten_outputs(names, routes);
    for (position, item) in flow.flow.iter().enumerate() {
        let place = top.at("flow").at(position);
        if let Some(output) = item.output.as_deref() {
            let owners = [
                ("a parameter", names.is_param(output)),
                ("an item", flow.position(output).is_some()),
                ("an earlier output", overwritten.contains(&position)),
            ];
            if let Some((owner, _)) = owners.iter().find(|(_, has_name)| *has_name) {
                let message = format!("{output:?} is also the name of {owner}; choose another");
                names.findings.push(Finding::new(Code::NameClash, place.at("output"), message));
            }
        }
        let mut seen = HashSet::new();
        for (number, choice) in item.choices().iter().enumerate() {
            if choice.when.as_deref().is_some_and(|when| !seen.insert(when.trim())) {
                let place = place.at("on_result").at(number).at("when");
                let message =
                    "an earlier choice has the same condition, so this one is never taken";
                names.findings.push(Finding::new(Code::RepeatedCondition, place, message));
            }
        }
    }
}

/// The items whose output can replace another item's of the same name. Two items that no run passes
/// both may share a name.
fn overwritten_outputs(names: &Names, routes: &Routes) -> HashSet<usize> {
    let mut found = HashSet::new();
    for (position, item) in names.flow.flow.iter().enumerate() {
        let mut others = item.output.as_deref().map_or(Vec::new(), |name| names.producers(name));
        others.retain(|other| *other != position);
        if !others.is_empty() {
            let later = routes.after(position, |exit| exit.may_have_output);
            found.extend(others.into_iter().filter(|other| later.contains(other)));
        }
    }
    found
}

pub fn of_services(family: &Family, findings: &mut Vec<Finding>) {
    for used in family.services.values() {
        if used.transport == Transport::Container && used.service.connect_timeout_sec.is_some() {
            let place = used.place.at("connect_timeout_sec");
            let message = "nothing connects to a container; dispatch_timeout_sec limits its time";
            findings.push(Finding::new(Code::IgnoredField, place, message));
        }
    }
}
