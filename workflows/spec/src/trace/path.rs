//! The nodes and edges that a run went through, as its graph is drawn.
//!
//! Two edges of a node can lead to the same place, as `onReject` and `onTimeout` often do. So each
//! move has the label of the edge that the node's outcome calls for.

use std::collections::{BTreeSet, HashMap};

use super::Condition;
use crate::spec::NodeType;
use crate::{Ask, Question, Reply, Spec, Status, Step, Visit};

const ON_FAILURE: &str = "onFailure";

/// A way that some thread left a node.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Move {
    pub from: String,
    /// Empty for the node's usual way out.
    pub label: String,
    /// `None` if the thread ended.
    pub to: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Path {
    pub entered: BTreeSet<String>,
    pub moves: BTreeSet<Move>,
    /// The node that each thread is at.
    positions: HashMap<u64, String>,
    /// The label of each branch's next move.
    labels: HashMap<String, String>,
}

/// The id of what is drawn for a node. A flow's item is drawn for all the nodes that it is lowered to.
pub(crate) fn drawn_id<'a>(spec: &Spec, node: &'a str) -> Option<&'a str> {
    let Some(outline) = &spec.outline else { return Some(node) };
    node.split(':').next().filter(|item| outline.states.contains_key(*item))
}

impl Path {
    /// A thread enters a node. `parent` is the thread that fanned out to it.
    pub fn enter(&mut self, spec: &Spec, thread: u64, parent: Option<u64>, visit: &Visit) {
        let Some(to) = drawn_id(spec, &visit.node) else { return };
        self.entered.insert(to.to_owned());
        let previous = self.positions.insert(thread, to.to_owned());
        let is_first = previous.is_none();
        let from = previous.or_else(|| self.positions.get(&parent?).cloned());
        // A flow's item is several nodes, and only a failure leads from the item back to itself.
        let has_failed = self.labels.get(&visit.branch).is_some_and(|label| label == ON_FAILURE);
        if spec.is_flow() && from.as_deref() == Some(to) && !has_failed {
            return;
        }
        let label = if is_first {
            "subgraph".to_owned()
        } else {
            self.labels.remove(&visit.branch).unwrap_or_default()
        };
        self.moves.extend(from.map(|from| Move { from, label, to: Some(to.to_owned()) }));
    }

    pub fn end(&mut self, thread: u64, branch: &str) {
        let label = self.labels.remove(branch).unwrap_or_default();
        let from = self.positions.remove(&thread);
        self.moves.extend(from.map(|from| Move { from, label, to: None }));
    }

    /// A retry puts a thread back at a node, along no edge.
    pub fn put_back(&mut self, spec: &Spec, thread: u64, node: &str) {
        self.positions.extend(drawn_id(spec, node).map(|id| (thread, id.to_owned())));
    }

    /// A flow's edges are labelled with their conditions.
    pub fn decided(&mut self, visit: &Visit, condition: &Condition) {
        let label = match (visit.number, condition.value == Some(true)) {
            (Visit::GLUE, true) => &condition.expression,
            (Visit::GLUE, false) => "default",
            (_, true) => "onTrue",
            (_, false) => "onFalse",
        };
        self.labels.insert(visit.branch.clone(), label.to_owned());
    }

    pub fn recorded(&mut self, step: &Step) {
        let keeps_label =
            step.visit.number == Visit::GLUE || step.visit.node_type == NodeType::Cond;
        let label = match step.status {
            Status::Success if keeps_label => return,
            Status::Success if step.visit.node_type == NodeType::FanOut => "join",
            Status::Success => step.question.as_ref().and_then(label_of_answer).unwrap_or_default(),
            Status::TimedOut => "onTimeout",
            Status::Failed => ON_FAILURE,
            Status::Skipped => "onExhausted",
            _ => "",
        };
        self.labels.insert(step.visit.branch.clone(), label.to_owned());
    }
}

fn label_of_answer(question: &Question) -> Option<&str> {
    Some(match (&question.answers.last()?.reply, &question.ask) {
        (Reply::Approve, _) => "onApprove",
        (Reply::Reject, _) => "onReject",
        (Reply::RequestChanges, _) => "onRequestChanges",
        (Reply::Choose(value), Ask::Decision { options }) => {
            &options.iter().find(|option| *option.value == **value)?.label
        }
        _ => "onSubmit",
    })
}
