//! Parts of a graph that are called with parameters, give a result, and handle their own failures.
//!
//! The JSON format has no spelling for these. A YAML flow is lowered to them.

use super::NodeId;
use crate::expr::Term;
use crate::{Contract, FailureCode};

/// Begins a call: checks its trigger, and leaves a context that holds only `params`.
#[derive(Clone, Debug)]
pub struct Open {
    pub(crate) trigger: Term,
    pub(crate) contract: Option<Contract>,
    /// For the names that the trigger lacks. One may use another.
    pub(crate) defaults: Vec<(String, Term)>,
    pub(crate) required: Vec<String>,
    /// A dispatch node that runs however the call ends, and that no cancel stops.
    pub(crate) epilogue: Option<NodeId>,
    pub(crate) next: NodeId,
}

/// Ends a call.
#[derive(Clone, Debug)]
pub struct Return {
    pub(crate) value: Term,
    pub(crate) contract: Option<Contract>,
    /// With one, it ends as terminated.
    pub(crate) reason: Option<String>,
}

/// Fails.
#[derive(Clone, Debug)]
pub struct Raise {
    pub(crate) code: FailureCode,
    pub(crate) message: String,
}

/// Where a node's failures lead. With this, each has a code.
#[derive(Clone, Debug, Default)]
pub struct Catch {
    /// What to call the place of the failure.
    pub(crate) step: Option<String>,
    /// The first node of that place, at which a failure that it handles arrives.
    pub(crate) entrance: Option<NodeId>,
    /// Takes those of the node's work.
    pub(crate) on_failure: Option<NodeId>,
    /// A run can come back here from `on_failure`, which is therefore taken only once.
    pub(crate) leads_back: bool,
    /// Takes any other, once in a call.
    pub(crate) on_error: Option<NodeId>,
    /// Only a failure leads here.
    pub(crate) is_handler: bool,
    /// When a handler fails, the call ends with the failure that was being handled.
    pub(crate) keeps_first_failure: bool,
}

/// What a fan-out whose branches are calls makes of their results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gather {
    /// The only one.
    One,
    /// Those that there are.
    Results,
    /// An error stands in for each that there is not.
    Errors,
}
