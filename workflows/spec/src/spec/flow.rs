//! The nodes that steer a run (`set`, `cond`, `terminate`, `fanOut`), and the detours that any node
//! can take when it fails.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Binding, Bindings, Gather, List, NodeId, Text, Whole};
use crate::{Expression, ReadPath, WritePath};

/// Writes values into the context.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Set {
    /// A binding for each path to write. Later ones see earlier writes.
    pub values: Bindings<WritePath>,
    /// The node that follows.
    pub next: Option<NodeId>,
}

/// Goes one of two ways.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cond {
    /// The test.
    pub expr: Expression,
    /// Where to go when it holds.
    pub on_true: NodeId,
    /// Where to go when it does not.
    pub on_false: NodeId,
}

/// Ends the run, or the fan-out branch that it is in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Terminate {
    /// How it ends.
    pub status: Verdict,
    /// A binding for each key of the result.
    #[serde(default)]
    pub result: Bindings,
}

/// Runs a part of the graph once for each item of a list.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FanOut {
    /// The list.
    pub over: Binding,
    /// Where each branch starts.
    pub subgraph: NodeId,
    /// Where the run goes on, once the branches have ended.
    pub join: NodeId,
    /// The root at which a branch finds its item. `subtask` by default.
    pub item_key: Option<Text<1, 64>>,
    /// How many branches run together. The run's own setting by default, which is usually 4.
    pub concurrency: Option<Whole<1, 20>>,
    /// What a failed branch does to the others.
    #[serde(default)]
    pub on_branch_fail: OnBranchFail,
    /// Paths to copy out of each branch's context as it ends.
    pub exports: Option<List<ReadPath, 0, 20>>,
    /// A path within one entry of `results`. Its values are gathered in `plucked`.
    pub pluck: Option<ReadPath>,
    /// Its branches are calls. `over` may then be an object too.
    #[serde(skip)]
    pub gather: Option<Gather>,
}

/// What a failed branch does to the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnBranchFail {
    /// Stops them, and fails the fan-out.
    #[default]
    Block,
    /// Nothing. It is counted.
    Continue,
}

/// A status that a spec can end with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    /// The work was done.
    Success,
    /// It could not be done.
    Failed,
    /// Something took too long.
    TimedOut,
    /// There was nothing to do.
    Skipped,
}

/// Where a run is diverted to.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
pub enum Detour {
    /// A node.
    Node(NodeId),
    /// Its end.
    End(Exit),
}

/// An end with no node of its own.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(expecting = "a node id, or an object with a status")]
pub struct Exit {
    /// How the run or branch ends.
    pub status: Verdict,
    /// Becomes `message` in the result.
    pub message: Option<Text<0, 2000>>,
}

// An untagged enum would say only that no variant matched.
impl<'de> Deserialize<'de> for Detour {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            id @ Value::String(_) => NodeId::deserialize(id).map(Self::Node),
            exit => Exit::deserialize(exit).map(Self::End),
        }
        .map_err(D::Error::custom)
    }
}
