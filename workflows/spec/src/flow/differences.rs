//! Notes where a flow depends on a difference from the other engine of flows. `docs/flows.md` has the
//! table of these. A note is no fault: a flow that was written for Sandstep may mean just this.

use std::collections::BTreeSet;

use super::Document;
use super::family::Family;
use super::paths::Routes;
use super::scope::Names;
use super::syntax::{Definition, Item};
use crate::{Code, Finding, Place};

fn note(place: Place, here: &str, there: &str) -> Finding {
    Finding::new(Code::EngineDifference, place, format!("{here}; in the other engine, {there}"))
}

/// The values that YAML 1.1 reads differently, in the flows and in the services that they use.
pub fn of_yaml(family: &Family, services: Option<&Document>) -> Vec<Finding> {
    let is_used = |found: &Finding| {
        family.services.values().any(|used| found.path.keys().starts_with(used.place.keys()))
    };
    let of_flows = family.members.values().flat_map(|member| member.document.old_yaml_notes());
    let of_services = services.into_iter().flat_map(Document::old_yaml_notes).filter(is_used);
    of_flows.chain(of_services).collect()
}

/// To be called once every reference of the flow has been resolved.
pub fn of_flow(names: &mut Names, routes: &Routes, top: &Place) {
    let flow = names.flow;
    let mut notes = Vec::new();
    let have_result = items_with_result(flow, routes);
    let after_on_failure: BTreeSet<usize> = (0..flow.flow.len())
        .flat_map(|position| routes.after(position, |exit| exit.is_failure()))
        .collect();
    for (position, item) in flow.flow.iter().enumerate() {
        let place = top.at("flow").at(position);
        of_calls(names, position, &place, &mut notes);
        of_giving_up(flow, item, &place, &mut notes);
        if item.terminal && item.reason.is_some() && have_result.contains(&position) {
            notes.push(note(place.at("reason"), "the result is null here", "it is kept"));
        }
        let falls_to_on_error = flow.on_error.is_some() && after_on_failure.contains(&position);
        let is_guarded = item.on_failure.is_some() || falls_to_on_error;
        if item.op.is_some() && routes.is_handler(position) && is_guarded {
            notes.push(note(place, "if this handler fails, another one runs", "the run fails"));
        }
    }
    of_on_error(flow, routes, top, &mut notes);
    for (name, operation) in flow.operations() {
        if operation.required_resources.as_ref().is_some_and(|all| !all.is_empty()) {
            let place = top.at("steps").at(&**name).at("required_resources");
            let here = "these must exist, but the action is not given them";
            notes.push(note(place, here, "an action in Python can use them"));
        }
    }
    names.findings.extend(notes);
}

fn of_calls(names: &Names, position: usize, place: &Place, notes: &mut Vec<Finding>) {
    let item = &names.flow.flow[position];
    if item.for_each.is_some() && item.alias.is_none() {
        let here = "with no as, each call gets its element";
        notes.push(note(place.at("for_each"), here, "each gets the item's whole input"));
    }
    let Some(child) = names.family.child_of(names.flow, item) else { return };
    if child.flow.iter().any(|own| own.terminal && own.reason.is_some()) {
        let here = "this item fails if the child ends with a reason";
        notes.push(note(place.at("op"), here, "it succeeds"));
    }
    let is_read = item.output.is_some() || names.read_items.contains(&position);
    if child.result.is_none() && is_read {
        let here = "the child has no result, so this item's output is null";
        notes.push(note(place.at("op"), here, "it is the child's record"));
    }
}

fn of_giving_up(flow: &Definition, item: &Item, place: &Place, notes: &mut Vec<Finding>) {
    if item.on_failure.is_none() && flow.on_error.is_none() {
        return;
    }
    if item.wait_for.as_ref().is_some_and(|wait| wait.on_timeout.is_none()) {
        let here = "with no on_timeout, a timeout goes to the failure handler";
        notes.push(note(place.at("wait_for"), here, "the run fails"));
    }
    if item.until.is_some() && item.on_exhausted.is_none() {
        let here = "with no on_exhausted, running out of tries goes to the failure handler";
        notes.push(note(place.at("until"), here, "the run fails"));
    }
}

fn of_on_error(flow: &Definition, routes: &Routes, top: &Place, notes: &mut Vec<Finding>) {
    let Some(handler) = flow.on_error.as_ref().and_then(|route| flow.position(&route.0)) else {
        return;
    };
    let is_normal = |position: &usize| !routes.is_handler(*position);
    let mut normal_items = (0..flow.flow.len()).filter(is_normal).map(|at| &flow.flow[at]);
    if normal_items.any(reads_data) {
        let here = "this also takes a reference or a condition that has no value";
        notes.push(note(top.at("on_error"), here, "the run then fails"));
    }
    let mut rejoined = routes.after(handler, |_| true).into_iter().filter(is_normal);
    if rejoined.any(|position| flow.flow[position].op.is_some()) {
        let here = "the run goes on to other operations, but takes on_error only once";
        notes.push(note(top.at("on_error"), here, "it takes it for each failure"));
    }
}

fn reads_data(item: &Item) -> bool {
    let deadline = item.wait_for.as_ref().and_then(|wait| wait.timeout_until.as_ref());
    let phrases = [item.condition.as_ref(), item.for_each.as_ref(), item.until.as_ref(), deadline];
    item.input.is_some() || item.choices().len() > 1 || phrases.iter().any(Option::is_some)
}

/// The items at which the flow's `result` may have a value.
fn items_with_result(flow: &Definition, routes: &Routes) -> BTreeSet<usize> {
    let Some(result) = flow.result.as_deref() else { return BTreeSet::new() };
    let name = result.trim().split(['.', '[']).next();
    let gives_it = |item: &Item| Some(&*item.name) == name || item.output.as_deref() == name;
    let everywhere = 0..flow.flow.len();
    if !flow.flow.iter().any(gives_it) {
        return everywhere.collect();
    }
    let sources = everywhere.filter(|position| gives_it(&flow.flow[*position]));
    sources.flat_map(|source| routes.after(source, |exit| exit.may_have_output)).collect()
}
