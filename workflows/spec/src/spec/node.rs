//! A node of any type, and its edges.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Action, Catch, Cond, Detour, FanOut, Handling, Heading, Human, List, NodeId, Open, Raise,
    Return, Set, Signal, Terminate, Text, WaitLimit, Whole,
};
use crate::{Data, WritePath};

/// One node of a spec.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its `type`.
    pub node_type: NodeType,
    /// A name to show in place of its id.
    pub title: Option<String>,
    /// The fields that every node has.
    pub common: Common,
    /// What it does.
    pub kind: Kind,
    /// Where its failures lead, if they have codes.
    pub catch: Option<Arc<Catch>>,
    /// It only joins others: it is no step unless it fails.
    pub is_glue: bool,
}

/// The values of a node's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "each is described by the struct of its fields")]
pub enum NodeType {
    Shell,
    ContainerStep,
    Step,
    Agent,
    Mcp,
    Eval,
    Set,
    Cond,
    FanOut,
    Terminate,
    Signal,
    HumanApproval,
    HumanDecision,
    HumanInput,
    HumanReview,
    // Only a flow has these.
    Action,
    Workflow,
    Sleep,
    Archive,
}

/// As a spec spells it.
impl std::fmt::Display for NodeType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a node does.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Hands work to the host.
    Dispatch(Box<Action>, Box<Handling>),
    /// Writes to the context.
    Set(Set),
    /// Branches.
    Cond(Cond),
    /// Runs branches side by side.
    FanOut(FanOut),
    /// Ends.
    Terminate(Terminate),
    /// Waits for a signal.
    Signal(Signal, WaitLimit),
    /// Waits for a person.
    Human(Human, Heading, WaitLimit),
    /// Waits for time alone.
    Sleep(WaitLimit),
    /// Begins a call.
    Open(Open),
    /// Ends one.
    Return(Return),
    /// Fails.
    Raise(Raise),
}

/// The fields that every node has.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// A phase that the node is drawn in.
    pub group: Option<Text<0, 40>>,
    /// How often a run, or a branch, may enter it. The count is at `nodes.ID.visits`.
    pub max_visits: Option<Whole<1, 10_000>>,
    /// Where the visit after the last allowed one goes. Without it, that visit is a failure.
    pub on_exhausted: Option<Detour>,
    /// Nodes whose visits are counted from zero again once this one is entered.
    #[serde(default)]
    pub reset_visits: List<NodeId, 0, 100>,
    /// A label, with no effect.
    pub status: Option<Data>,
    /// Has no effect.
    #[serde(rename = "use")]
    pub uses: Option<Data>,
}

/// The title of a node that asks nobody anything.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Caption {
    /// A name to show in place of its id.
    pub title: Option<Text<0, 80>>,
}

/// A way from one node to another.
#[derive(Clone, Copy, Debug)]
pub struct Edge<'a> {
    /// The field that names the other node.
    pub field: &'static str,
    /// For a decision, the option's position and label.
    pub option: Option<(usize, &'a str)>,
    /// The other node.
    pub to: &'a str,
}

impl Node {
    /// Its work, if it hands any to the host.
    pub fn action(&self) -> Option<&Action> {
        if let Kind::Dispatch(action, _) = &self.kind { Some(action) } else { None }
    }

    /// Every way out that leads to a node.
    pub fn edges(&self) -> Vec<Edge<'_>> {
        let mut named: Vec<(&'static str, Option<&NodeId>)> = match &self.kind {
            Kind::Dispatch(_, handling) => vec![("next", handling.next.as_ref())],
            Kind::Set(set) => vec![("next", set.next.as_ref())],
            Kind::Cond(cond) => {
                vec![("onTrue", Some(&cond.on_true)), ("onFalse", Some(&cond.on_false))]
            }
            Kind::FanOut(fan) => vec![("subgraph", Some(&fan.subgraph)), ("join", Some(&fan.join))],
            Kind::Signal(signal, _) => vec![("onReceive", Some(&signal.on_receive))],
            Kind::Human(Human::Approval(approval), ..) => vec![
                ("onApprove", Some(&approval.on_approve)),
                ("onReject", Some(&approval.on_reject)),
                ("onRequestChanges", approval.on_request_changes.as_ref()),
            ],
            Kind::Human(Human::Input(input), ..) => vec![("onSubmit", Some(&input.on_submit))],
            Kind::Human(Human::Review(review), ..) => vec![("onSubmit", Some(&review.on_submit))],
            Kind::Open(open) => vec![("next", Some(&open.next))],
            Kind::Human(Human::Decision(_), ..)
            | Kind::Terminate(_)
            | Kind::Sleep(_)
            | Kind::Return(_)
            | Kind::Raise(_) => Vec::new(),
        };
        named.push(("onTimeout", self.wait_limit().map(|wait_limit| &wait_limit.on_timeout)));
        named.extend(self.detours().map(|(field, detour)| match detour {
            Detour::Node(to) => (field, Some(to)),
            Detour::End(_) => (field, None),
        }));
        let options = match &self.kind {
            Kind::Human(Human::Decision(decision), ..) => &decision.options[..],
            _ => &[],
        };
        let options = options.iter().enumerate().map(|(position, choice)| Edge {
            field: "options",
            option: Some((position, &choice.label)),
            to: &choice.next,
        });
        let named = named.into_iter();
        options
            .chain(named.filter_map(|(field, to)| Some(Edge { field, option: None, to: to? })))
            .collect()
    }

    /// `onFailure` and `onExhausted`, where they are set.
    pub(crate) fn detours(&self) -> impl Iterator<Item = (&'static str, &Detour)> {
        let on_failure = match &self.kind {
            Kind::Dispatch(_, handling) => handling.on_failure.as_ref(),
            _ => None,
        };
        let both = [("onFailure", on_failure), ("onExhausted", self.common.on_exhausted.as_ref())];
        both.into_iter().filter_map(|(field, detour)| Some((field, detour?)))
    }

    pub(crate) fn wait_limit(&self) -> Option<&WaitLimit> {
        match &self.kind {
            Kind::Signal(_, wait_limit)
            | Kind::Human(_, _, wait_limit)
            | Kind::Sleep(wait_limit) => Some(wait_limit),
            _ => None,
        }
    }

    pub(crate) fn store_as(&self) -> Option<&WritePath> {
        match &self.kind {
            Kind::Dispatch(_, handling) => handling.store_as.as_ref(),
            Kind::Signal(signal, _) => signal.store_as.as_ref(),
            Kind::Human(Human::Decision(decision), ..) => decision.store_as.as_ref(),
            Kind::Human(Human::Input(input), ..) => input.store_as.as_ref(),
            Kind::Human(Human::Review(review), ..) => review.store_as.as_ref(),
            _ => None,
        }
    }
}
