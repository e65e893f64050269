//! Checks that the keys of a flow are used in combinations that make sense.

use std::collections::HashSet;

use super::syntax::{Definition, Item, OnIterationFail, Operation, Params, RESERVED, Target};
use crate::spec::read::invalid;
use crate::spec::unknown::suggestion;
use crate::{Code, Finding, Place};

const MAX_PARAMS: usize = 200;

pub fn check(flow: &Definition, top: &Place, findings: &mut Vec<Finding>) {
    let mut rules = Rules(findings);
    rules.trigger(&flow.params, top);
    if flow.params.as_ref().is_some_and(|params| params.len() > MAX_PARAMS) {
        rules.0.push(invalid(
            top.at("params"),
            format!("there are more than the limit of {MAX_PARAMS}"),
        ));
    }
    for (name, operation) in flow.operations() {
        rules.operation(operation, &top.at("steps").at(&**name));
    }
    let known: Vec<String> = flow.operations().map(|(name, _)| name.to_string()).collect();
    let mut seen = HashSet::new();
    for (position, item) in flow.flow.iter().enumerate() {
        let place = top.at("flow").at(position);
        if !seen.insert(&item.name) {
            rules.0.push(invalid(place.at("name"), "an earlier item has the same name"));
        }
        if let (Some(op), None) = (item.op.as_deref(), flow.operation(item)) {
            let message = format!("there is no step {op:?}{}", suggestion(op, known.iter()));
            rules.0.push(invalid(place.at("op"), message));
        }
        rules.item(item, flow.operation(item), &place);
    }
}

struct Rules<'a>(&'a mut Vec<Finding>);

impl Rules<'_> {
    fn forbid(&mut self, is_so: bool, place: Place, message: impl ToString) {
        self.0.extend(is_so.then(|| Finding::new(Code::IllegalCombination, place, message)));
    }

    fn unreserved(&mut self, name: Option<&str>, place: Place) {
        if let Some(name) = name.filter(|name| RESERVED.contains(name)) {
            self.0.push(invalid(place, format!("{name} is a reserved name")));
        }
    }

    /// Parameters that become a flow's own.
    fn trigger(&mut self, params: &Option<Params>, place: &Place) {
        for name in params.iter().flat_map(|params| params.keys()) {
            self.unreserved(Some(name), place.at("params").at(name));
        }
    }

    fn operation(&mut self, operation: &Operation, place: &Place) {
        let target = operation.target();
        let is_child = matches!(target, Some(Target::Workflow { .. }));
        if is_child {
            self.trigger(&operation.params, place);
        }
        let one = "a step has one target: a service and an action, or a workflow";
        self.forbid(target.is_none(), place.clone(), one);
        for (key, is_set) in [
            ("cache", operation.cache.is_some()),
            ("input_schema", operation.input_schema.is_some()),
            ("output_schema", operation.output_schema.is_some()),
        ] {
            self.forbid(
                is_set && is_child,
                place.at(key),
                "a child has its own contracts and caches",
            );
        }
    }

    fn item(&mut self, item: &Item, operation: Option<&Operation>, place: &Place) {
        for (key, name) in [
            ("name", Some(&item.name)),
            ("output", item.output.as_ref()),
            ("as", item.alias.as_ref()),
        ] {
            self.unreserved(name.map(|name| &**name), place.at(key));
        }
        if let Some(Target::Workflow { .. }) = operation.and_then(Operation::target) {
            self.trigger(&item.params, place);
        }
        let op = item.op.is_some();
        let waits = item.wait_for.is_some();
        let kinds = [item.terminal, op, waits, item.sleep_sec.is_some()];
        if kinds.iter().filter(|is_so| **is_so).count() != 1 {
            let one = "an item has exactly one of op, wait_for, sleep_sec and terminal: true";
            return self.forbid(true, place.clone(), one);
        }
        let each = item.for_each.is_some();
        let until = item.until.is_some();
        let then = item.then.is_some();
        let chooses = !item.choices().is_empty();
        let has_params = item.params.as_ref().is_some_and(|params| !params.is_empty());
        let parallel = item.parallel == Some(true);
        let goes_on = item.on_iteration_fail.unwrap_or_default() != OnIterationFail::Stop;
        for (key, is_set, has_effect, partner) in [
            ("reason", item.reason.is_some(), item.terminal, "terminal: true"),
            ("input", item.input.is_some(), op, "op"),
            ("params", has_params, op, "op"),
            ("as", item.alias.is_some(), each, "for_each"),
            ("on_iteration_fail", goes_on, each, "for_each"),
        ] {
            if is_set && !has_effect {
                let message = format!("{key} has no effect without {partner}");
                self.0.push(Finding::new(Code::IgnoredField, place.at(key), message));
            }
        }
        for (key, is_set, is_allowed, partner) in [
            ("then", then, !item.terminal, "op, wait_for or sleep_sec"),
            ("condition", item.condition.is_some(), then, "then, to which it skips"),
            ("output", item.output.is_some(), op || waits, "op or wait_for"),
            ("on_result", chooses, op || waits, "op or wait_for"),
            ("on_failure", item.on_failure.is_some(), op || waits, "op or wait_for"),
            ("for_each", each, op, "op"),
            ("until", until, op, "op"),
            ("parallel", parallel, each, "for_each"),
            ("parallel", parallel, item.max_concurrency.is_some(), "max_concurrency"),
            ("max_concurrency", item.max_concurrency.is_some(), parallel, "parallel: true"),
            ("until", until, item.max_iterations.is_some(), "max_iterations"),
            ("max_iterations", item.max_iterations.is_some(), until, "until"),
            ("interval_sec", item.interval_sec.is_some(), until, "until"),
            ("on_exhausted", item.on_exhausted.is_some(), until, "until"),
        ] {
            self.forbid(is_set && !is_allowed, place.at(key), format!("{key} needs {partner}"));
        }
        let onward = "an item goes on by exactly one of then and on_result";
        // With a condition, `then` is where a skip goes.
        let has_both = then && chooses && item.condition.is_none();
        self.forbid(!item.terminal && (has_both || !(then || chooses)), place.clone(), onward);
        self.forbid(each && until, place.at("until"), "an item has for_each or until, not both");
        let is_cached = operation.is_some_and(|operation| operation.cache.is_some());
        self.forbid(
            is_cached && (each || until),
            place.at("op"),
            "a step with a cache cannot be used with for_each or until",
        );
        let is_endless = item
            .wait_for
            .as_ref()
            .is_some_and(|wait| wait.timeout_sec.is_none() && wait.timeout_until.is_none());
        self.forbid(is_endless, place.at("wait_for"), "a wait needs timeout_sec or timeout_until");
        let choices = item.choices();
        for (position, choice) in choices.iter().enumerate() {
            let is_last = position + 1 == choices.len();
            let has = [choice.when.is_some(), choice.then.is_some(), choice.default.is_some()];
            let form = "each choice has when and then, but for the last, which has only default";
            self.forbid(
                has != [!is_last, !is_last, is_last],
                place.at("on_result").at(position),
                form,
            );
        }
    }
}
