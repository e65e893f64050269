//! Analyses the routes through a flow. It checks that every route ends, and finds which outputs are
//! certain to exist when each item starts.

use std::collections::{BTreeSet, HashMap};

use super::syntax::{Definition, Item, Route};
use crate::spec::read::invalid;
use crate::spec::unknown::suggestion;
use crate::{Code, Finding, Place};

/// A route from an item to another.
pub struct Exit<'a> {
    pub key: &'static str,
    /// For `on_result`, the choice.
    pub choice: Option<usize>,
    pub to: &'a str,
    /// The item surely has its output by then.
    has_output: bool,
}

impl Item {
    pub fn exits(&self) -> Vec<Exit<'_>> {
        let mut exits = Vec::new();
        if let Some(to) = self.then.as_deref() {
            exits.push(Exit {
                key: "then",
                choice: None,
                to,
                has_output: self.condition.is_none(),
            });
        }
        for (position, choice) in self.on_result.as_deref().unwrap_or_default().iter().enumerate() {
            if let Some(to) = choice.then.as_deref().or(choice.default.as_deref()) {
                exits.push(Exit { key: "on_result", choice: Some(position), to, has_output: true });
            }
        }
        let routes = [
            ("on_timeout", self.wait_for.as_ref().and_then(|wait| wait.on_timeout.as_ref())),
            ("on_exhausted", self.on_exhausted.as_ref()),
            ("on_failure", self.on_failure.as_ref()),
        ];
        for (key, route) in routes {
            if let Some(Route(to)) = route {
                exits.push(Exit { key, choice: None, to, has_output: false });
            }
        }
        exits
    }
}

impl Exit<'_> {
    fn place(&self, item: &Place) -> Place {
        match (self.key, self.choice) {
            ("on_timeout", _) => item.at("wait_for").at(self.key),
            (key, Some(choice)) => item.at(key).at(choice),
            (key, None) => item.at(key),
        }
    }
}

/// Something that a reference can lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact<'a> {
    /// The output of the item at this position.
    Item(usize),
    /// An output of this name, from any item.
    Output(&'a str),
    Error,
}

pub type Facts<'a> = BTreeSet<Fact<'a>>;

/// For each item, the facts that hold on every route to it. `None` if the flow has a dangling name or a cycle.
pub fn check<'a>(
    flow: &'a Definition,
    top: &Place,
    findings: &mut Vec<Finding>,
) -> Option<Vec<Facts<'a>>> {
    let positions: HashMap<&str, usize> =
        flow.flow.iter().map(|item| &*item.name).zip(0..).collect();
    let names: Vec<String> = flow.flow.iter().map(|item| item.name.to_string()).collect();
    let before = findings.len();
    let place = |position: usize| top.at("flow").at(position);
    let mut find = |name: &str, place: Place| {
        let found = positions.get(name).copied();
        if found.is_none() {
            let hint = suggestion(name, names.iter());
            findings.push(invalid(place, format!("there is no item {name:?}{hint}")));
        }
        found
    };
    let on_error = flow.on_error.as_ref().and_then(|route| find(&route.0, top.at("on_error")));
    let mut exits = Vec::new();
    for (from, item) in flow.flow.iter().enumerate() {
        let mut known = Vec::new();
        for exit in item.exits() {
            if let Some(to) = find(exit.to, exit.place(&place(from))) {
                known.push((to, exit));
            }
        }
        exits.push(known);
    }
    let successors: Vec<Vec<usize>> =
        exits.iter().map(|all| all.iter().map(|(to, _)| *to).collect()).collect();
    if let Some(cycle_path) = cycle(&successors) {
        let spelt: Vec<&str> = cycle_path.iter().map(|position| &*names[*position]).collect();
        let message = format!(
            "it can come back to itself: {}; repeat with until or for_each",
            spelt.join(" → ")
        );
        findings.push(Finding::new(Code::Cycle, place(cycle_path[0]), message));
    }
    if findings.len() > before {
        return None;
    }
    let facts = propagate_facts(flow, &exits, on_error);
    for position in (0..facts.len()).filter(|position| facts[*position].is_none()) {
        findings.push(Finding::new(
            Code::UnreachableState,
            place(position),
            "no way leads here from the first item",
        ));
    }
    facts.into_iter().collect()
}

/// For each item, the facts that hold on every route to it, or `None` if no route reaches it.
fn propagate_facts<'a>(
    flow: &'a Definition,
    exits: &[Vec<(usize, Exit)>],
    on_error: Option<usize>,
) -> Vec<Option<Facts<'a>>> {
    let mut certain: Vec<Option<Facts>> = vec![None; exits.len()];
    certain[0] = Some(Facts::new());
    let mut pending = BTreeSet::from([0]);
    while let Some(from) = pending.pop_first() {
        let item = &flow.flow[from];
        let before = certain[from].clone().unwrap_or_default();
        let output = item.output.as_deref().map(|name| vec![Fact::Item(from), Fact::Output(name)]);
        let ways = exits[from].iter().map(|(to, exit)| match exit.key {
            "on_failure" => (*to, vec![Fact::Error]),
            _ => (*to, output.clone().filter(|_| exit.has_output).unwrap_or_default()),
        });
        // Any item can fail in a way that only `on_error` takes.
        for (to, gained) in ways.chain(on_error.map(|to| (to, vec![Fact::Error]))) {
            let mut facts: Facts = before.iter().copied().chain(gained).collect();
            facts.retain(|fact| certain[to].as_ref().is_none_or(|other| other.contains(fact)));
            if certain[to].as_ref() != Some(&facts) {
                certain[to] = Some(facts);
                pending.insert(to);
            }
        }
    }
    certain
}

/// Finds a cycle, given the successors of each node. The cycle starts and ends with the same node.
pub fn cycle(successors: &[Vec<usize>]) -> Option<Vec<usize>> {
    let mut cleared = vec![false; successors.len()];
    for start in 0..successors.len() {
        let mut trail = vec![start];
        while let Some(&node) = trail.last() {
            match successors[node].iter().find(|next| !cleared[**next]) {
                Some(next) if let Some(first) = trail.iter().position(|own| own == next) => {
                    return Some([&trail[first..], &[*next]].concat());
                }
                Some(next) => trail.push(*next),
                None => {
                    cleared[node] = true;
                    trail.pop();
                }
            }
        }
    }
    None
}
