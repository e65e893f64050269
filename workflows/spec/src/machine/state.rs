//! All that a run remembers between events.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::bookmark::Bookmarks;
use super::fault::Fault;
use super::stubbing::Stubbing;
use super::{Ending, Failure, Status, Step, Task, Visit};
use crate::{Data, PatchPreview, Rules, SignedAnswers, WritePath};

/// The thread that is the run itself.
pub(super) const ROOT: u64 = 0;

/// A run between two events. With its spec, it makes a [`Machine`](super::Machine) again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub(super) id: String,
    pub(super) max_transitions: u32,
    pub(super) fanout_concurrency: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) signed_answers: Option<SignedAnswers>,
    #[serde(default)]
    pub(super) rules: Rules,
    pub(super) transitions: u32,
    pub(super) last_step: u64,
    pub(super) last_thread: u64,
    /// Every thread that has not ended, but for those that an event is moving.
    pub(super) threads: BTreeMap<u64, (Thread, Blocked)>,
    /// The thread of each step whose work is under way.
    pub(super) working: BTreeMap<u64, u64>,
    /// The thread of each step that waits.
    pub(super) waiting: BTreeMap<u64, u64>,
    /// Deadline and step.
    pub(super) timers: BTreeSet<(i64, u64)>,
    /// The steps that wait for each signal. The lowest has waited longest.
    pub(super) listeners: BTreeMap<String, BTreeSet<u64>>,
    /// The last payload of each signal that came before its wait.
    pub(super) early: BTreeMap<String, Data>,
    /// All of them, oldest first, for waits that queue.
    #[serde(default)]
    pub(super) queued: BTreeMap<String, VecDeque<Data>>,
    /// How the run will end, once all its work has stopped.
    pub(super) halt: Option<Ending>,
    pub(super) ending: Option<Ending>,
    /// Where a retry would go on from.
    #[serde(default, skip_serializing_if = "Bookmarks::is_empty")]
    pub(super) bookmarks: Bookmarks,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stubbing: Option<Box<Stubbing>>,
}

impl State {
    pub(super) fn status(&self) -> Status {
        match &self.ending {
            Some(ending) => ending.status,
            None if self.working.is_empty() => Status::Waiting,
            None => Status::Running,
        }
    }
}

/// The run, or one branch of a fan-out: a walk through the graph with a context of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Thread {
    pub id: u64,
    /// The thread that fanned out, and the position of this one's item.
    pub parent: Option<(u64, usize)>,
    pub branch: String,
    pub depth: usize,
    pub context: Data,
    /// What questions show of each shell node's latest patch. A spec can write to the context, and
    /// not here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub patches: BTreeMap<String, PatchPreview>,
    /// The failures of a flow that went to a handler, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handled: Vec<HandledFailure>,
    /// It has been cancelled, and ends when its work has.
    pub stopping: bool,
    /// The node that runs when it ends.
    pub epilogue: Option<String>,
    /// How it ended, while that node runs.
    pub ended: Option<Box<Ending>>,
    /// How often a retry has taken it up again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub retries: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// A failure that went to a handler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HandledFailure {
    pub failure: Failure,
    /// The node that it went to.
    pub handler: String,
    /// It happened during the handling of the one before it.
    pub is_secondary: bool,
}

/// Why a thread cannot go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Blocked {
    Work(Task),
    Wait(Box<Step>),
    FanOut(Box<FanOutState>),
}

/// A fan-out under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FanOutState {
    pub visit: Visit,
    pub items: Data,
    /// An entry for each branch that has started; null until it ends.
    pub results: Vec<Data>,
    pub result_bytes: usize,
    pub succeeded: usize,
    /// The thread of each branch that has not ended, by position.
    pub live: BTreeMap<usize, u64>,
    /// Why no more branches start.
    pub failure: Option<String>,
    /// The code of that, when it is a call that failed.
    pub cause_code: Option<String>,
    /// The positions of the branches that a retry has yet to start again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub to_retry: BTreeSet<usize>,
}

/// What a thread does after a node.
pub(super) enum Next {
    Enter(String),
    Pause(Blocked),
    End(Ending),
}

impl Thread {
    pub fn write(&mut self, path: &WritePath, value: Option<Data>) -> Result<(), Fault> {
        match path.reserved_key() {
            Some(key) => Err(Fault::Reserved(key.to_owned())),
            None => self.context.write(&path.keys(), value).map_err(Fault::Context),
        }
    }

    /// Writes `nodes.NODE.KEY`.
    pub fn write_node_field(
        &mut self,
        node: &str,
        key: &str,
        value: Option<Data>,
    ) -> Result<(), Fault> {
        self.context.write(&["nodes", node, key], value).map_err(Fault::Context)
    }
}
