//! What the nodes that hand work to the host have in common.

use schemars::{JsonSchema, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::bounded::inline_schema;
use super::{
    Agent, Archive, Bindings, ContainerStep, Detour, Eval, Invocation, Mcp, NodeId, Shell, Step,
    Whole,
};
use crate::{Data, WritePath};

/// The work. The state machine does not look inside, except for an eval's bindings.
#[derive(Clone, Debug)]
pub enum Action {
    /// A command on a checkout.
    Shell(Shell, super::Sandbox),
    /// An image that takes and gives JSON.
    Container(ContainerStep, super::Sandbox),
    /// A catalog's step.
    Step(Step),
    /// A catalog's agent.
    Agent(Agent),
    /// A tool of an MCP server.
    Mcp(Mcp),
    /// Scorers.
    Eval(Eval),
    /// A flow's call to a service, and the container step that it is, if any.
    Invoke(Invocation, Option<Box<Action>>),
    /// A flow's `on_complete`.
    Archive(Archive),
}

impl Action {
    /// Whether its own fields ask for the run's repository.
    pub fn has_own_checkout(&self) -> bool {
        match self {
            Self::Shell(..) => true,
            Self::Container(_, sandbox) => sandbox.git_ref.is_some(),
            _ => false,
        }
    }
}

/// The inputs of a piece of work, and what is done with its outcome.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handling {
    /// Resolved once a visit. One that resolves to nothing is left out.
    #[serde(default)]
    pub inputs: Bindings,
    /// The variables of a container that are not fixed strings. They too are resolved once a visit.
    #[serde(skip)]
    pub env: Bindings,
    /// The node that follows.
    pub next: Option<NodeId>,
    /// What a thrown error or a gate failure leads to.
    #[serde(default)]
    pub on_fail: OnFail,
    /// With `continue`, a thrown error goes on to `next` at once, whatever `onFail` says.
    #[serde(default)]
    pub on_error: OnError,
    /// Where to go once the retries are spent. It overrides `onError`, `block` and `warn`.
    pub on_failure: Option<Detour>,
    /// A second place for the output, written when the run goes on at `next`.
    pub store_as: Option<WritePath>,
    /// Has no effect. Use `onFail`.
    pub retry: Option<Data>,
    /// Has no effect.
    pub start_to_close_timeout: Option<Data>,
    /// Has no effect.
    pub heartbeat_timeout: Option<Data>,
}

/// What a failure leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFail {
    /// The run or branch fails.
    #[default]
    Block,
    /// It goes on.
    Warn,
    /// Up to this many more attempts, and then as `Block`.
    Retry(u32),
}

type Retries = Whole<1, 10>;

impl<'de> Deserialize<'de> for OnFail {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(from)?;
        match (given.as_str(), given.get("retry")) {
            (Some("block"), _) => Ok(Self::Block),
            (Some("warn"), _) => Ok(Self::Warn),
            (_, Some(count)) => {
                Retries::deserialize(count).map(|n| Self::Retry(n.get())).map_err(D::Error::custom)
            }
            _ => Err(D::Error::custom(r#"expected "block", "warn" or {"retry": N}"#)),
        }
    }
}

inline_schema!([] OnFail, |generator| {
    let count = generator.subschema_for::<Retries>();
    json_schema!({"oneOf": [
        {"enum": ["block", "warn"]},
        {"type": "object", "required": ["retry"], "properties": {"retry": count}},
    ]})
});

/// What a thrown error leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    /// Whatever `onFail` says.
    #[default]
    Fail,
    /// The step is skipped.
    Continue,
}
