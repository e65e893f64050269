//! Checks the shape of the graph.

use std::collections::{BTreeMap, BTreeSet};

use super::{BuiltIn, Code, Finding, Place};
use crate::Spec;
use crate::spec::{Detour, Kind, Node, NodeType};

pub fn check(spec: &Spec, findings: &mut Vec<Finding>) {
    let mut graph = Graph::new(spec, findings);
    graph.reachability();
    graph.fan_outs();
    graph.groups();
    graph.tools();
}

/// Nodes are known by their position in the spec.
struct Graph<'a> {
    spec: &'a Spec,
    nodes: Vec<&'a Node>,
    entry: Option<usize>,
    after: Vec<Vec<usize>>,
    before: Vec<Vec<usize>>,
    findings: &'a mut Vec<Finding>,
}

/// Which of `count` nodes can be reached from `starts`, themselves included.
pub(super) fn reach<I: IntoIterator<Item = usize>>(
    count: usize,
    starts: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> I,
) -> Vec<bool> {
    let mut reached = vec![false; count];
    let mut frontier = Vec::from_iter(starts);
    while let Some(node) = frontier.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            frontier.extend(next(node));
        }
    }
    reached
}

fn can_end(node: &Node) -> bool {
    node.node_type == NodeType::Terminate
        || node.detours().any(|(_, detour)| matches!(detour, Detour::End(_)))
}

fn lacks_next(node: &Node) -> bool {
    match &node.kind {
        Kind::Dispatch(_, handling) => handling.next.is_none(),
        Kind::Set(set) => set.next.is_none(),
        _ => false,
    }
}

impl<'a> Graph<'a> {
    fn new(spec: &'a Spec, findings: &'a mut Vec<Finding>) -> Self {
        let nodes: Vec<&Node> = spec.nodes().values().collect();
        let mut after = vec![Vec::new(); nodes.len()];
        let mut before = vec![Vec::new(); nodes.len()];
        for (from, node) in nodes.iter().enumerate() {
            for to in node.edges().iter().filter_map(|edge| spec.nodes().get_index_of(edge.to)) {
                after[from].push(to);
                before[to].push(from);
            }
        }
        Self {
            spec,
            nodes,
            entry: spec.nodes().get_index_of(spec.entry()),
            after,
            before,
            findings,
        }
    }

    fn id(&self, node: usize) -> &'a str {
        self.spec.nodes().get_index(node).map_or("", |(id, _)| id)
    }

    fn report(&mut self, code: Code, node: usize, message: impl ToString) {
        self.findings.push(Finding::new(code, Place::node(self.id(node)), message));
    }

    fn all(&self, test: impl Fn(&Node) -> bool) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| test(self.nodes[*node])).collect()
    }

    fn onward(&self, start: Option<usize>) -> Vec<bool> {
        reach(self.nodes.len(), start, |node| self.after[node].iter().copied())
    }

    fn reachability(&mut self) {
        let count = self.nodes.len();
        let ends = self.all(can_end);
        let reached = self.onward(self.entry);
        let ending = reach(count, ends.clone(), |node| self.before[node].iter().copied());
        let outside_branches = reach(count, self.entry, |node| {
            let edges =
                self.nodes[node].edges().into_iter().filter(|edge| edge.field != "subgraph");
            edges.filter_map(|edge| self.spec.nodes().get_index_of(edge.to))
        });
        let entry = Place::default().at("entry");
        if !ends.iter().any(|end| reached[*end]) {
            self.findings.push(Finding::new(
                Code::NoTerminal,
                entry,
                "no way leads from here to a terminate node",
            ));
        } else if !ends.iter().any(|end| outside_branches[*end]) {
            let message =
                "only fan-out branches reach a terminate node; the run itself reaches none";
            self.findings.push(Finding::new(Code::TerminalInSubgraphOnly, entry, message));
        }
        for node in 0..count {
            if !reached[node] {
                self.report(Code::Unreachable, node, "no way leads here from the entry");
            } else if lacks_next(self.nodes[node]) {
                self.report(
                    Code::NodeCantTerminate,
                    node,
                    "it has no next, so the run or branch ends here with an empty result",
                );
            } else if !ending[node] {
                self.report(
                    Code::NodeCantTerminate,
                    node,
                    "no way leads from here to a terminate node",
                );
            }
        }
    }

    fn fan_outs(&mut self) {
        let signals = self.all(|node| node.node_type == NodeType::Signal);
        let mut shared = BTreeMap::new();
        for (node, (id, found)) in self.spec.nodes().iter().enumerate() {
            let Kind::FanOut(fan) = &found.kind else { continue };
            let position = |id: &str| self.spec.nodes().get_index_of(id);
            let inside = self.onward(position(&fan.subgraph));
            if inside[node] {
                self.report(
                    Code::FanoutLeak,
                    node,
                    "a branch can come back to this fan-out; end it at a terminate node",
                );
            } else if position(&fan.join).is_some_and(|join| inside[join]) {
                let message = format!(
                    "a branch can walk on to the join, {:?}; end it at a terminate node of its own",
                    &*fan.join
                );
                self.report(Code::FanoutLeak, node, message);
            }
            if fan.concurrency.is_none_or(|count| count.get() > 1) {
                shared.extend(
                    signals.iter().filter(|signal| inside[**signal]).map(|signal| (*signal, id)),
                );
            }
        }
        for (signal, fan) in shared {
            let message =
                format!("one delivery wakes only one branch of {fan:?}; set its concurrency to 1");
            self.report(Code::SignalSharedAcrossBranches, signal, message);
        }
    }

    fn groups(&mut self) {
        let named = self.nodes.iter().filter_map(|node| node.common.group.as_deref());
        for group in named.filter(|group| !group.is_empty()).collect::<BTreeSet<_>>() {
            let is_member = |node: &Node| node.common.group.as_deref() == Some(group);
            let members = self.all(is_member);
            let joined = reach(self.nodes.len(), members.first().copied(), |node| {
                let neighbours = self.after[node].iter().chain(&self.before[node]).copied();
                neighbours.filter(|other| is_member(self.nodes[*other]))
            });
            if let Some(apart) = members.iter().find(|member| !joined[**member]) {
                let message = format!(
                    "no edges within the group {group:?} join it to {:?}",
                    self.id(members[0])
                );
                self.report(Code::GroupNotContiguous, *apart, message);
            }
        }
    }

    fn tools(&mut self) {
        let undeclared =
            reach(self.nodes.len(), self.entry, |node| match BuiltIn::of(self.nodes[node]) {
                Some(BuiltIn::PublishOutcome) => Vec::new(),
                _ => self.after[node].clone(),
            });
        for tool in self.all(|node| node.acts_as() == NodeType::Mcp) {
            if undeclared[tool] {
                let message =
                    "the tool may write, and can be reached with no publishOutcome step before it";
                self.report(Code::WriteWithoutPolicy, tool, message);
            }
        }
    }
}
