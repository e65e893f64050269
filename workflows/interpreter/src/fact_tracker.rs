//! Tracks what handlers need to know of a run's past: the approvals it owes, its tool calls, and
//! its stored patches.
//!
//! A host passes every command of its state machine to the [`FactTracker`], which adds the relevant
//! [`Facts`] to each task's [`Call`]. The tracker reads the step records and not the run's context,
//! because a spec can write to the context.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use sandstep_workflow::spec::{Action, Kind, Node, NodeType, OnFail};
use sandstep_workflow::{BuiltIn, Command, Data, Reply, Spec, Status, Step, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::handlers::push_settings;
use crate::patch_approvals::{JobPatch, PatchApprovals};

/// All that [`Handlers::call`](crate::Handlers::call) needs of a run, for one attempt at a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// The attempt.
    pub task: Task,
    /// Its node's fields, as the spec has them. Their `env` also has the task's variables.
    pub node: Value,
    /// The run's past.
    pub facts: Facts,
}

/// The parts of a run's past that a task depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// If an approval is still needed, the message that says so. No tool may write until it is given.
    pub owed: Option<String>,
    /// The tool calls that have ended.
    pub tool_calls: u64,
    /// Those of them that failed.
    pub failed_tool_calls: u64,
    /// Should this attempt throw, `onFail` makes another at once.
    pub has_retry: bool,
    /// A question will show the patch that this shell node stores.
    #[serde(skip_serializing_if = "Not::not")]
    pub shows_patch: bool,
    /// For a `pushPatch` step, what the job that it names left to push, if that job is of this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<JobPatch>,
}

/// Follows one run. The same commands always give the same state, so a host that replays events
/// need not store it, and one that stores the machine's state stores this beside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FactTracker {
    /// By branch. What a branch decides or approves does not touch its siblings.
    scopes: BTreeMap<String, Scope>,
    /// A counter that orders decisions and approvals.
    clock: u64,
    /// The steps of the tool calls that are under way.
    calling: BTreeSet<u64>,
    tool_calls: u64,
    failed_tool_calls: u64,
    /// Stays empty unless the spec has a `pushPatch` step.
    #[serde(default, skip_serializing_if = "PatchApprovals::is_empty")]
    patches: PatchApprovals,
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
    /// How many approvals it asks for. `None` if the step failed, and then no number is enough.
    approvals: Option<usize>,
}

impl FactTracker {
    /// Takes in a command. Every command of the run must pass here, in order.
    pub fn observe(&mut self, spec: &Spec, command: &Command) {
        let Command::Record(step) = command else { return };
        let Some(node) = spec.nodes().get(&step.visit.node) else { return };
        match node.acts_as() {
            NodeType::Mcp => self.record_tool_call(step),
            NodeType::Agent => self.record_agent_tool_calls(step),
            NodeType::HumanApproval if step.status == Status::Success => self.record_answers(step),
            _ if BuiltIn::of(node) == Some(BuiltIn::PublishOutcome) => self.record_decision(step),
            NodeType::Shell | NodeType::Step if step.job_id.is_some() && pushes_patches(spec) => {
                self.patches.record_job(step);
            }
            _ => {}
        }
    }

    /// The call that does a task of this run.
    pub fn call(&self, spec: &Spec, mut task: Task) -> Call {
        let node = spec.nodes().get(&task.visit.node);
        let calls_a_tool = node.is_some_and(|node| node.acts_as() == NodeType::Mcp);
        let has_retry = match node.map(|node| &node.kind) {
            Some(Kind::Dispatch(_, handling)) => {
                matches!(handling.on_fail, OnFail::Retry(retries) if task.visit.attempt <= retries)
            }
            _ => false,
        };
        let facts = Facts {
            owed: if calls_a_tool { self.owed(&task.visit.branch) } else { None },
            tool_calls: self.tool_calls,
            failed_tool_calls: self.failed_tool_calls,
            has_retry,
            shows_patch: task.visit.node_type == NodeType::Shell
                && shows_patch(spec, &task.visit.node),
            patch: job_to_push(spec, &task)
                .and_then(|job_id| self.patches.patch_of(&job_id, &task.visit.branch)),
        };
        let mut node = spec.written(&task.visit.node).cloned().unwrap_or_default();
        // A worker of release 0.1.0 would ignore them in the task, and run the command without them.
        for (name, value) in std::mem::take(&mut task.env) {
            node["env"][name] = value.into();
        }
        Call { node, task, facts }
    }

    fn record_tool_call(&mut self, step: &Step) {
        if step.status == Status::Running {
            self.calling.insert(step.visit.number);
        } else if self.calling.remove(&step.visit.number) && step.status != Status::Cancelled {
            self.count(step.status == Status::Success);
        }
    }

    fn record_agent_tool_calls(&mut self, step: &Step) {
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

    fn record_decision(&mut self, step: &Step) {
        let approvals = match step.output.as_ref().and_then(|output| output.get("approverCount")) {
            Some(Data::Number(count)) => Some(count.as_f64() as usize),
            _ => None,
        };
        let (at, scope) = self.scope(step);
        scope.decision = Some(Decision { at, step: step.visit.name(), approvals });
    }

    fn record_answers(&mut self, step: &Step) {
        if let Some(question) = &step.question {
            self.patches.record_approval(&step.visit.branch, question);
        }
        let answers = step.question.as_ref().map_or(&[][..], |question| &question.answers);
        let (at, scope) = self.scope(step);
        if answers.iter().all(|answer| answer.reply == Reply::Approve) {
            scope.approvers.extend(answers.iter().map(|answer| (answer.by.clone(), at)));
        } else {
            scope.refused_at = at;
        }
    }

    /// A branch's own scope, and those that it is inside.
    fn enclosing_scopes<'a>(&'a self, branch: &'a str) -> impl Iterator<Item = &'a Scope> + Clone {
        let ends = [0].into_iter().chain(branch.match_indices('/').map(|(slash, _)| slash + 1));
        ends.filter_map(move |end| self.scopes.get(&branch[..end]))
    }

    /// Says which approval a branch still owes, if any. It must satisfy the latest decision in its
    /// own or an enclosing scope, and every later decision in a fan-out that has since joined.
    fn owed(&self, branch: &str) -> Option<String> {
        let decisions = self.enclosing_scopes(branch).filter_map(|scope| scope.decision.as_ref());
        let latest = decisions.max_by_key(|decision| decision.at);
        if let Some(decision) = latest
            && let Some(message) = self.missing_approvals(branch, decision)
        {
            return Some(message);
        }
        for (other_branch, scope) in &self.scopes {
            let Some(decision) = &scope.decision else { continue };
            let is_later = latest.is_none_or(|latest| decision.at > latest.at);
            if is_later
                && has_joined(other_branch, branch)
                && let Some(message) = self.missing_approvals(other_branch, decision)
            {
                return Some(message);
            }
        }
        None
    }

    /// Only approvals given after the decision, and after the last refusal, count towards it.
    fn missing_approvals(&self, branch: &str, decision: &Decision) -> Option<String> {
        let Decision { at, step, approvals } = decision;
        let Some(needed) = *approvals else {
            return Some(format!("the publishOutcome step {step:?} reached no decision"));
        };
        let since = self.enclosing_scopes(branch).map(|scope| scope.refused_at).fold(*at, u64::max);
        let approvers = self.enclosing_scopes(branch).flat_map(|scope| &scope.approvers);
        let given: BTreeSet<_> =
            approvers.filter(|(_, at)| **at > since).map(|(name, _)| name).collect();
        if given.len() >= needed {
            return None;
        }
        Some(format!(
            "an approval is owed: step {step:?} asks for {needed}, and the run has {}; put a \
             humanApproval node after that step",
            given.len()
        ))
    }
}

fn is_push(node: &Node) -> bool {
    BuiltIn::of(node) == Some(BuiltIn::PushPatch)
}

/// Whether the spec has a `pushPatch` step.
pub fn pushes_patches(spec: &Spec) -> bool {
    spec.nodes().values().any(is_push)
}

/// The job whose patch a task is to push, if it is a `pushPatch` step.
pub fn job_to_push(spec: &Spec, task: &Task) -> Option<String> {
    let node = spec.nodes().get(&task.visit.node).filter(|node| is_push(node))?;
    let Action::Step(step) = node.action()? else { return None };
    push_settings(step, &task.inputs).get("jobId")?.as_str().map(String::from)
}

/// Whether any question shows the patch of this node.
fn shows_patch(spec: &Spec, shell_node: &str) -> bool {
    spec.nodes().values().any(|node| match &node.kind {
        Kind::Human(_, heading, _) => heading.patch_from.as_deref() == Some(shell_node),
        _ => false,
    })
}

/// Whether the branch `other` has ended by the time that `branch` runs. It has, unless it encloses
/// `branch` or lies within one of its siblings. A branch's name is a path such as `a[0]/b[2]/`.
fn has_joined(other: &str, branch: &str) -> bool {
    let fan_out_of = |part: &str| part.rsplit_once('[').map(|(node, _)| node.to_owned());
    let mut own_parts = branch.split_inclusive("]/");
    for other_part in other.split_inclusive("]/") {
        let Some(own_part) = own_parts.next() else { return true };
        if own_part != other_part {
            return fan_out_of(own_part) != fan_out_of(other_part);
        }
    }
    false
}
