//! What handlers need to know of a run's past: the approvals it owes, and its tool calls.
//!
//! A host shows the ledger every command of its machine, and the ledger puts what bears on a task
//! into its [`Call`]. It reads the step records and not the context, which a spec can write.

use std::collections::{BTreeMap, BTreeSet};

use sandstep_workflow::spec::{Kind, NodeType, OnFail};
use sandstep_workflow::{BuiltIn, Command, Data, Reply, Spec, Status, Step, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// All that [`Handlers::call`](crate::Handlers::call) needs of a run, for one attempt at a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// The attempt.
    pub task: Task,
    /// Its node's fields, as the spec has them.
    pub node: Value,
    /// The run's past.
    pub facts: Facts,
}

/// What bears on a task, of all that its run has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// Why no tool may write now.
    pub owed: Option<String>,
    /// The tool calls that have ended.
    pub tool_calls: u64,
    /// Those of them that failed.
    pub failed_tool_calls: u64,
    /// Should this attempt throw, `onFail` makes another at once.
    pub has_retry: bool,
}

/// Follows one run. The same commands always give the same ledger, so a host that replays events
/// need not store it, and one that stores the machine's state stores this beside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// By branch. What a branch decides or approves does not touch its siblings.
    scopes: BTreeMap<String, Scope>,
    /// Orders decisions and approvals.
    clock: u64,
    /// The steps of the tool calls that are under way.
    calling: BTreeSet<u64>,
    tool_calls: u64,
    failed_tool_calls: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Scope {
    decision: Option<Decision>,
    /// When each person last approved.
    approvers: BTreeMap<String, u64>,
    /// When an approval was last turned down.
    refused_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Decision {
    at: u64,
    step: String,
    /// `None` when the step failed, which no approval makes good.
    approvals: Option<usize>,
}

impl Ledger {
    /// Takes in a command. Every command of the run must pass here, in order.
    pub fn observe(&mut self, spec: &Spec, command: &Command) {
        let Command::Record(step) = command else { return };
        let Some(node) = spec.nodes().get(&step.visit.node) else { return };
        match node.acts_as() {
            NodeType::Mcp => self.tool_call(step),
            NodeType::Agent => self.reported_tool_calls(step),
            NodeType::HumanApproval if step.status == Status::Success => self.answered(step),
            _ if BuiltIn::of(node) == Some(BuiltIn::PublishOutcome) => self.decided(step),
            _ => {}
        }
    }

    /// The call that does a task of this run.
    pub fn call(&self, spec: &Spec, task: Task) -> Call {
        let node = spec.nodes().get(&task.visit.node);
        let calls_a_tool = node.is_some_and(|node| node.acts_as() == NodeType::Mcp);
        let facts = Facts {
            owed: calls_a_tool.then(|| self.owed(&task.visit.branch)).flatten(),
            tool_calls: self.tool_calls,
            failed_tool_calls: self.failed_tool_calls,
            has_retry: node.is_some_and(|node| {
                matches!(&node.kind, Kind::Dispatch(_, handling)
                    if matches!(handling.on_fail, OnFail::Retry(most) if task.visit.attempt <= most))
            }),
        };
        Call { node: spec.written(&task.visit.node).cloned().unwrap_or_default(), task, facts }
    }

    fn tool_call(&mut self, step: &Step) {
        if step.status == Status::Running {
            self.calling.insert(step.visit.number);
        } else if self.calling.remove(&step.visit.number) && step.status != Status::Cancelled {
            self.count(step.status == Status::Success);
        }
    }

    fn reported_tool_calls(&mut self, step: &Step) {
        let calls = step.output.as_ref().and_then(|output| output.get("toolCalls")?.items());
        for call in calls.unwrap_or_default() {
            self.count(matches!(call.get("error"), None | Some(Data::Null | Data::Bool(false))));
        }
    }

    fn count(&mut self, succeeded: bool) {
        self.tool_calls += 1;
        self.failed_tool_calls += u64::from(!succeeded);
    }

    fn scope(&mut self, step: &Step) -> (u64, &mut Scope) {
        self.clock += 1;
        (self.clock, self.scopes.entry(step.visit.branch.clone()).or_default())
    }

    fn decided(&mut self, step: &Step) {
        let approvals = match step.output.as_ref().and_then(|output| output.get("approverCount")) {
            Some(Data::Number(count)) => Some(*count as usize),
            _ => None,
        };
        let (at, scope) = self.scope(step);
        scope.decision = Some(Decision { at, step: step.visit.name(), approvals });
    }

    fn answered(&mut self, step: &Step) {
        let answers = step.question.as_ref().map_or(&[][..], |question| &question.answers);
        let (at, scope) = self.scope(step);
        if answers.iter().all(|answer| answer.reply == Reply::Approve) {
            scope.approvers.extend(answers.iter().map(|answer| (answer.by.clone(), at)));
        } else {
            scope.refused_at = at;
        }
    }

    /// A branch's own scope, and those that it is inside.
    fn around<'a>(&'a self, branch: &'a str) -> impl Iterator<Item = &'a Scope> + Clone {
        let ends = [0].into_iter().chain(branch.match_indices('/').map(|(slash, _)| slash + 1));
        ends.filter_map(move |end| self.scopes.get(&branch[..end]))
    }

    /// The latest decision around the branch binds it, and so does each that was made after that in
    /// a fan-out that has joined.
    fn owed(&self, branch: &str) -> Option<String> {
        let decisions = self.around(branch).filter_map(|scope| scope.decision.as_ref());
        let latest = decisions.max_by_key(|decision| decision.at);
        let joined = self.scopes.iter().filter(|(other, _)| has_joined(other, branch));
        let later = joined.filter_map(|(other, scope)| {
            let is_later = |own: &&Decision| latest.is_none_or(|around| own.at > around.at);
            Some((&**other, scope.decision.as_ref().filter(is_later)?))
        });
        let mut binding = latest.map(|decision| (branch, decision)).into_iter().chain(later);
        binding.find_map(|(branch, decision)| self.shortfall(branch, decision))
    }

    fn shortfall(&self, branch: &str, decision: &Decision) -> Option<String> {
        let Decision { at, step, approvals } = decision;
        let Some(needed) = *approvals else {
            return Some(format!("the publishOutcome step {step:?} reached no decision"));
        };
        let since = self.around(branch).map(|scope| scope.refused_at).fold(*at, u64::max);
        let approvers = self.around(branch).flat_map(|scope| &scope.approvers);
        let given: BTreeSet<_> =
            approvers.filter(|(_, at)| **at > since).map(|(name, _)| name).collect();
        (given.len() < needed).then(|| {
            format!(
                "an approval is owed: step {step:?} asks for {needed}, and the run has {}; put a \
                 humanApproval node after that step",
                given.len()
            )
        })
    }
}

/// Whether `other` is over by the time that `branch` runs: it is neither around it, nor within one
/// of its siblings.
fn has_joined(other: &str, branch: &str) -> bool {
    let fan_out = |part: &str| part.rsplit_once('[').map(|(node, _)| node.to_owned());
    let mut own = branch.split_inclusive("]/");
    let parting =
        other.split_inclusive("]/").map(|part| (part, own.next())).find(|(a, b)| Some(*a) != *b);
    parting.is_some_and(|(part, own)| own.is_none_or(|own| fan_out(own) != fan_out(part)))
}
