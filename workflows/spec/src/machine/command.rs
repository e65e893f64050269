//! What the state machine asks its host to do, and the records of steps that it gives it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Failure;
use crate::data::present;
use crate::spec::{NodeType, Verdict};
use crate::{Data, Question};

/// Something for the host to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Do this work, and report [`Event::Finished`](super::Event::Finished).
    Dispatch(Task),
    /// Stop this step's work, and report it finished once it has stopped.
    Stop(u64),
    /// Report [`Event::TimerFired`](super::Event::TimerFired) for this step at this time.
    StartTimer(u64, i64),
    /// This step's timer is no longer needed.
    CancelTimer(u64),
    /// A step began or changed. This record replaces any other of its number.
    Record(Box<Step>),
    /// The run is over, and none of its work is under way.
    Finish(Ending),
}

/// One attempt at a dispatch node's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The attempt.
    pub visit: Visit,
    /// The same however often the run is reloaded, and different for every other attempt.
    pub key: String,
    /// The resolved `inputs`. For an eval node, its `target` and `candidateRef`.
    pub inputs: Data,
    /// The variables that the bindings in the node's `env` gave.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// For a retry, the number of the step that was the visit's first attempt.
    #[serde(default, rename = "firstAttempt", skip_serializing_if = "Option::is_none")]
    pub first_attempt: Option<u64>,
}

impl Task {
    /// For a retry, the `key` that the visit's first attempt had.
    pub fn key_of_first_attempt(&self) -> Option<String> {
        let (run, _step) = self.key.rsplit_once('/')?;
        Some(format!("{run}/{}", self.first_attempt?))
    }

    /// A key that all the attempts of the visit share.
    pub fn key_of_visit(&self) -> String {
        self.key_of_first_attempt().unwrap_or_else(|| self.key.clone())
    }
}

/// Which step of a run something is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Visit {
    /// Steps are numbered from 1 as they begin. Each attempt is a step.
    pub number: u64,
    /// The branches that it is inside, such as `each[2]/`. Empty outside a fan-out.
    pub branch: String,
    /// The node's id.
    pub node: String,
    /// The node's type.
    #[serde(rename = "type")]
    pub node_type: NodeType,
    /// 1, and then one more for each retry.
    pub attempt: u32,
}

impl Visit {
    /// The number of a visit that is no step.
    pub(crate) const GLUE: u64 = 0;

    /// The branch and the node, such as `each[2]/test`.
    pub fn name(&self) -> String {
        format!("{}{}", self.branch, self.node)
    }
}

/// Where a run, a branch or a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    /// It has work to do.
    Running,
    /// It needs a signal, a person or a timeout.
    Waiting,
    /// It ended well.
    Success,
    /// It ended badly.
    Failed,
    /// Its time ran out.
    TimedOut,
    /// It was passed over.
    Skipped,
    /// It was stopped from outside.
    Cancelled,
    /// A flow ended well.
    Completed,
    /// A flow ended well, after handling a failure.
    Recovered,
    /// A flow ended itself, and gave a reason.
    Terminated,
}

impl Status {
    /// Whether the work was done.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Success | Self::Completed | Self::Recovered)
    }

    /// Whether it can no longer change.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Success => Self::Success,
            Verdict::Failed => Self::Failed,
            Verdict::TimedOut => Self::TimedOut,
            Verdict::Skipped => Self::Skipped,
        }
    }
}

/// As JSON spells it.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The record of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// Which one.
    #[serde(flatten)]
    pub visit: Visit,
    /// Where it stands.
    pub status: Status,
    /// What it gave.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub output: Option<Data>,
    /// Why it did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The runner's job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The signal that it waits for, or waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// What it asks, or asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    /// When the wait times out, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline_ms: Option<i64>,
}

impl Step {
    pub(super) fn new(visit: &Visit, status: Status) -> Self {
        Self {
            visit: visit.clone(),
            status,
            output: None,
            error: None,
            job_id: None,
            signal: None,
            question: None,
            deadline_ms: None,
        }
    }

    pub(super) fn failed(visit: &Visit, error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::new(visit, Status::Failed) }
    }
}

/// How a run or a branch ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// A final status.
    pub status: Status,
    /// What its terminate node gave, or `{}`.
    pub result: Data,
    /// The cause, when it was a failure that ended it and not the spec's own choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For a flow, the same with its code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Failure>>,
    /// Why a flow terminated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Ending {
    pub(super) fn empty(status: Status) -> Self {
        Self { status, result: Data::empty(), error: None, failure: None, reason: None }
    }

    pub(super) fn failure(node: &str, cause: impl fmt::Display) -> Self {
        Self { error: Some(format!("node {node:?}: {cause}")), ..Self::empty(Status::Failed) }
    }
}
