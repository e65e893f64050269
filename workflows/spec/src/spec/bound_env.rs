//! The bindings in the `env` of a `shell` or `containerStep` node.
//!
//! A variable whose value is a string is a part of the node's [`Sandbox`](super::Sandbox), as it is in
//! a catalog or a flow's service. Any other is a binding, which only the state machine can resolve. So
//! those are taken out before the node is read.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Bindings;

#[derive(Deserialize, JsonSchema)]
pub(super) struct BoundEnv {
    /// Variables for the command. Each is a string or a binding. Null sets no variable, and any other
    /// value that is not a string is passed as JSON.
    #[serde(default)]
    pub env: Bindings,
}

/// The node with only its fixed variables, and an object whose `env` has the others.
pub(super) fn split(node: &Value) -> (Cow<'_, Value>, Value) {
    let has_container = node["type"] == "shell" || node["type"] == "containerStep";
    let Some(env) = node["env"].as_object().filter(|_| has_container) else {
        return (Cow::Borrowed(node), json!({}));
    };
    let (fixed, bound): (Map<_, _>, Map<_, _>) =
        env.clone().into_iter().partition(|(_, value)| value.is_string());
    let mut node = node.clone();
    node["env"] = fixed.into();
    (Cow::Owned(node), json!({"env": bound}))
}
