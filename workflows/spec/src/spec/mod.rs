//! A workflow spec: a graph of nodes.
//!
//! A node is made of parts that are each read from the same JSON object. `#[serde(flatten)]` would
//! do that too, but loses the place of an error. The doc comments of the parts' fields are also
//! the descriptions in the JSON Schema.

mod binding;
mod bound_env;
mod bounded;
mod calls;
mod container;
mod delivery;
mod dispatch;
mod flow;
mod later_fields;
mod named;
mod node;
mod plain_value;
mod pointer;
mod quantity;
pub(crate) mod read;
mod schema;
mod service;
pub(crate) mod source;
pub(crate) mod unknown;
mod waits;

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value;

use crate::flow::Outline;
use crate::{Place, Start};

pub use binding::{Binding, Bindings};
pub(crate) use bounded::inline_schema;
pub use bounded::{List, Text, Whole};
pub use calls::{Catch, Gather, Open, Raise, Return};
pub use container::{
    ContainerStep, FullHistory, History, Network, Sandbox, Service, Shell, Sidecar, Transport,
};
pub use delivery::{CommitMessage, Glob, PullRequest, PushPatch, Title};
pub use dispatch::{Action, Handling, OnError, OnFail};
pub use flow::{Cond, Detour, Exit, FanOut, OnBranchFail, Set, Terminate, Verdict};
pub use named::{Agent, Assertion, Eval, Mcp, Scorer, Step};
pub use node::{Common, Edge, Kind, Node, NodeType};
pub(crate) use plain_value::is_path_in_context;
pub use pointer::Pointer;
pub use quantity::{Cpus, Memory, Timeout};
pub(crate) use schema::container_schema;
pub use schema::json_schema;
pub use service::{Archive, Caching, Capture, CaptureMode, Invocation};
pub use waits::{
    Approval, Choice, Decision, Field, FieldKind, Heading, Human, Input, Review, Signal, WaitLimit,
};

/// The key of a node in `nodes`.
pub type NodeId = Text<1, 64>;

/// A spec that fits the schema. Its entry and all its edges lead to nodes that it has.
#[derive(Clone, Debug)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) entry: String,
    pub(crate) nodes: IndexMap<String, Node>,
    pub(crate) written: HashMap<String, Value>,
    /// What its author wrote, if it was lowered from a flow.
    pub(crate) outline: Option<Outline>,
}

impl Spec {
    /// The size of the largest spec.
    pub const MAX_BYTES: usize = 4 << 20;
    /// The most nodes that one may have.
    pub const MAX_NODES: usize = 2000;

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it was written as a YAML flow.
    pub fn is_flow(&self) -> bool {
        self.outline.is_some()
    }

    /// The `max_transitions` of a run that does not say. A flow cannot loop for ever.
    pub fn default_max_transitions(&self) -> u32 {
        if self.is_flow() { 100_000 } else { Start::TRANSITIONS }
    }

    /// Where a dispatch node's work is written.
    pub fn place(&self, id: &str) -> Place {
        let lowered = self.outline.as_ref().and_then(|outline| outline.places.get(id));
        lowered.cloned().unwrap_or_else(|| Place::node(id))
    }

    /// The resources that a flow's steps require, each with the place that names it.
    pub fn required_resources(&self) -> &[(String, Place)] {
        self.outline.as_ref().map_or(&[], |outline| &outline.required_resources)
    }

    /// The id of its first node.
    pub fn entry(&self) -> &str {
        &self.entry
    }

    /// Its nodes by id, in the file's order.
    pub fn nodes(&self) -> &IndexMap<String, Node> {
        &self.nodes
    }

    /// A dispatch node's fields but for its `inputs` and the bindings in its `env`. From these,
    /// [`Action::read`] gives its work again in another process.
    pub fn written(&self, id: &str) -> Option<&Value> {
        self.written.get(id)
    }

    /// The caches that shell nodes name, by node.
    pub fn caches(&self) -> impl Iterator<Item = (&str, &str)> {
        self.nodes.iter().filter_map(|(id, node)| match node.action()? {
            Action::Shell(shell, _) => Some((&**id, shell.cache.as_deref()?)),
            _ => None,
        })
    }
}
