//! The nodes that name something outside the spec: a step, an agent, a tool or a scorer.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Binding, List, Text};
use crate::{Data, Expression};

type Name = Text<1, 200>;

/// Runs a step of the catalog.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Step {
    /// Its name.
    pub step: Name,
    /// Its fixed settings.
    pub config: Option<Map<String, Value>>,
}

/// Asks an agent.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// `KEY`, or `KEY@VERSION`.
    pub agent_ref: Name,
    /// The message. Without it, the inputs are.
    pub user_message: Option<String>,
    /// Used in place of the agent's own.
    pub system_prompt: Option<String>,
    /// Give it a checkout, of which nothing is kept.
    pub workspace: Option<bool>,
    /// A name for the call in traces.
    pub span_name: Option<Name>,
}

/// Calls a tool of an MCP server, with the inputs as its arguments.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mcp {
    /// The server's id.
    pub connection_ref: Name,
    /// The tool's name.
    pub tool: Name,
    /// Has no effect.
    pub span_name: Option<Data>,
}

/// Scores a value, and passes or blocks.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eval {
    /// The value.
    pub target: Binding,
    /// What scores it.
    pub scorers: List<Scorer, 1, 100>,
    /// With `false`, a judge can block.
    pub judge_advisory: Option<bool>,
    /// The branch that a gate checks out. The run's work branch by default.
    pub candidate_ref: Option<Binding>,
    /// Has no effect.
    pub span_name: Option<Data>,
}

/// One way to score a value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Scorer {
    /// Runs a check on a branch.
    Gate {
        /// The check.
        gate: Name,
        /// Used in place of the check's own command.
        command: Option<Text<1, 8000>>,
    },
    /// Tests the value.
    Assert {
        /// An expression in which `$.` is the value.
        expr: Assertion,
    },
    /// Asks whether a class of action may go ahead with no person.
    Policy {
        /// The class.
        risk_class: Name,
    },
    /// Looks for personal data.
    Pii,
    /// Scores the run's tool calls.
    Trajectory {
        /// Has no effect.
        from: Option<Data>,
    },
    /// Asks an agent for a score.
    Judge {
        /// What to score against.
        rubric_ref: Name,
        /// Has no effect.
        baseline_from: Option<Data>,
    },
}

/// An expression whose context is the scored value. Every `$.` is dropped from its text.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "Text<1, 2000>")]
#[schemars(with = "Text<1, 2000>")]
pub struct Assertion(pub Expression);

impl From<Text<1, 2000>> for Assertion {
    fn from(text: Text<1, 2000>) -> Self {
        Self(Expression::new(&text.replace("$.", "")))
    }
}
