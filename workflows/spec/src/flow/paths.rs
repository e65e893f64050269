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
    /// It has its output by then, unless it was skipped.
    pub may_have_output: bool,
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
                may_have_output: self.choices().is_empty(),
            });
        }
        for (position, choice) in self.choices().iter().enumerate() {
            if let Some(to) = choice.then.as_deref().or(choice.default.as_deref()) {
                exits.push(Exit {
                    key: "on_result",
                    choice: Some(position),
                    to,
                    has_output: true,
                    may_have_output: true,
                });
            }
        }
        let routes = [
            ("on_timeout", self.wait_for.as_ref().and_then(|wait| wait.on_timeout.as_ref())),
            ("on_exhausted", self.on_exhausted.as_ref()),
            ("on_failure", self.on_failure.as_ref()),
        ];
        for (key, route) in routes {
            if let Some(Route(to)) = route {
                exits.push(Exit {
                    key,
                    choice: None,
                    to,
                    has_output: false,
                    may_have_output: false,
                });
            }
        }
        exits
    }
}

impl Exit<'_> {
    pub fn is_failure(&self) -> bool {
        self.key == "on_failure"
    }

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

/// The routes of a sound flow. Each list has an entry for each item.
pub struct Routes<'a> {
    /// The item's exits, each with the position that it leads to.
    exits: Vec<Vec<(usize, Exit<'a>)>>,
    /// What holds on every route to the item.
    pub facts: Vec<Facts<'a>>,
    /// The same if `on_error` takes only the failures of operations outside a handler.
    pub usual_facts: Vec<Facts<'a>>,
}

impl Routes<'_> {
    /// The items that a run can reach after it has left `from` by an exit that `is_first` accepts.
    pub fn after(&self, from: usize, is_first: impl Fn(&Exit) -> bool) -> BTreeSet<usize> {
        let first = self.exits[from].iter().filter(|(_, exit)| is_first(exit));
        let mut pending: Vec<usize> = first.map(|(to, _)| *to).collect();
        let mut reached = BTreeSet::new();
        while let Some(item) = pending.pop() {
            if reached.insert(item) {
                pending.extend(self.exits[item].iter().map(|(to, _)| *to));
            }
        }
        reached
    }

    /// Whether only a failure leads to the item.
    pub fn is_handler(&self, item: usize) -> bool {
        self.facts[item].contains(&Fact::Error)
    }
}

/// `None` if the flow has a dangling name, a cycle or an item that cannot be reached.
pub fn check<'a>(
    flow: &'a Definition,
    top: &Place,
    findings: &mut Vec<Finding>,
) -> Option<Routes<'a>> {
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
    // An `on_failure` may lead back, because such a one is taken only once.
    let successors: Vec<Vec<usize>> = exits
        .iter()
        .map(|all| all.iter().filter(|(_, exit)| !exit.is_failure()).map(|(to, _)| *to).collect())
        .collect();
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
    // Any item can fail in a way that only `on_error` takes.
    let facts = propagate_facts(flow, &exits, |_, _| on_error);
    for position in (0..facts.len()).filter(|position| facts[*position].is_none()) {
        findings.push(Finding::new(
            Code::UnreachableState,
            place(position),
            "no way leads here from the first item",
        ));
    }
    let usual_facts = propagate_facts(flow, &exits, |item, facts| {
        let is_unguarded = item.op.is_some() && item.on_failure.is_none();
        on_error.filter(|_| is_unguarded && !facts.contains(&Fact::Error))
    });
    Some(Routes {
        exits,
        facts: facts.into_iter().collect::<Option<_>>()?,
        usual_facts: usual_facts.into_iter().map(Option::unwrap_or_default).collect(),
    })
}

/// For each item, the facts that hold on every route to it, or `None` if no route reaches it.
fn propagate_facts<'a>(
    flow: &'a Definition,
    exits: &[Vec<(usize, Exit)>],
    on_error: impl Fn(&Item, &Facts) -> Option<usize>,
) -> Vec<Option<Facts<'a>>> {
    let mut certain: Vec<Option<Facts>> = vec![None; exits.len()];
    certain[0] = Some(Facts::new());
    let mut pending = BTreeSet::from([0]);
    while let Some(from) = pending.pop_first() {
        let item = &flow.flow[from];
        let before = certain[from].clone().unwrap_or_default();
        let mut output = Vec::from_iter(item.has_result().then_some(Fact::Item(from)));
        output.extend(item.output.as_deref().map(Fact::Output));
        let ways = exits[from].iter().map(|(to, exit)| match exit.key {
            "on_failure" => (*to, vec![Fact::Error]),
            _ if exit.has_output => (*to, output.clone()),
            _ => (*to, Vec::new()),
        });
        for (to, gained) in ways.chain(on_error(item, &before).map(|to| (to, vec![Fact::Error]))) {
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
