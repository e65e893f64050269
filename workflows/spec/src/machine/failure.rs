//! Failures that have codes, and the handlers that they lead to.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::state::{HandledFailure, Next, Thread};
use super::{Ending, Status, root};
use crate::Data;
use crate::spec::Catch;

/// Why a flow, or one of its items, failed. A handler sees this as `error`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The item.
    pub step: Option<String>,
    /// What failed.
    pub code: FailureCode,
    /// What made it fail, such as `HTTP_503`.
    pub cause_code: Option<String>,
    /// For people.
    pub message: String,
    /// The failures of the handlers that it led to, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secondary: Vec<Failure>,
}

/// What failed. A code keeps its meaning in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FailureCode {
    /// The trigger lacks a value that the flow needs.
    MissingParams,
    /// A reference or a condition has no value.
    ResolutionError,
    /// A wait's time ran out.
    WaitTimeout,
    /// An `until` never held.
    LoopExhausted,
    /// The trigger is not an object, or has a reserved name.
    InvalidTrigger,
    /// The trigger does not fit the flow's `input_schema`.
    InputContractFailed,
    /// An operation failed.
    StepFailed,
    /// So did the handling of a failure.
    HandlerFailed,
    /// The result has no value, or does not fit the flow's `output_schema`.
    ResultFailed,
    /// The run's record could not be kept.
    ArchivalFailed,
    /// There was too much of something.
    LimitExceeded,
}

/// As JSON spells it.
impl fmt::Display for FailureCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.code)?;
        self.step.iter().try_for_each(|step| write!(f, " at {step}"))?;
        write!(f, ": {}", self.message)?;
        self.secondary.iter().try_for_each(|later| write!(f, "; then {later}"))
    }
}

impl Failure {
    /// One with no item and no cause.
    pub fn new(code: FailureCode, message: impl ToString) -> Self {
        Self {
            step: None,
            code,
            cause_code: None,
            message: message.to_string(),
            secondary: Vec::new(),
        }
    }

    pub(super) fn caused_by(self, cause_code: &str) -> Self {
        Self { cause_code: Some(cause_code.to_owned()), ..self }
    }

    /// The code that says most.
    pub(super) fn telling_code(&self) -> String {
        let cause = self.cause_code.clone().filter(|_| self.code == FailureCode::StepFailed);
        cause.unwrap_or_else(|| self.code.to_string())
    }

    /// The same, as the cause of another.
    pub(super) fn under(self, code: FailureCode) -> Self {
        Self { code, cause_code: Some(self.telling_code()), ..self }
    }

    pub(super) fn data(&self) -> Data {
        serde_json::json!(self).into()
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self {
            result: Data::Null,
            error: Some(failure.to_string()),
            failure: Some(Box::new(failure)),
            ..Self::empty(Status::Failed)
        }
    }
}

impl Catch {
    /// Goes to the failure's handler, or ends the call.
    pub(super) fn raise(&self, thread: &mut Thread, failure: Failure) -> Next {
        use FailureCode::*;
        let failure = Failure { step: self.step.clone(), ..failure };
        let has_escaped = thread.context.get(root::ESCAPED).is_some();
        let is_of_work = matches!(failure.code, StepFailed | WaitTimeout | LoopExhausted);
        let is_spent = self.leads_back && self.has_taken_on_failure(thread);
        let own = self.on_failure.as_ref().filter(|_| is_of_work && !is_spent);
        let is_secondary = self.is_handler || is_spent || self.took_latest_failure(thread);
        // These are small, and a context that is full must not keep a handler from running.
        let mut context = thread.context.with("nodes", Data::empty());
        if let (Some(step), Some(statuses)) = (&self.step, context.get(root::STATUSES)) {
            context = context.with(root::STATUSES, statuses.with(step, "failed".into()));
        }
        thread.context = context.with(root::ERROR, failure.data());
        match own.or(self.on_error.as_ref().filter(|_| !has_escaped)) {
            Some(handler) => {
                if own.is_none() {
                    thread.context = thread.context.with(root::ESCAPED, Data::Bool(true));
                }
                let handled =
                    HandledFailure { failure, handler: handler.to_string(), is_secondary };
                thread.handled.push(handled);
                Next::along(Some(handler))
            }
            None if is_secondary && self.keeps_first_failure => {
                Next::End(first_failure(&thread.handled, failure).into())
            }
            None if has_escaped || self.is_handler => {
                Next::End(failure.under(HandlerFailed).into())
            }
            None => Next::End(failure.into()),
        }
    }

    fn has_taken_on_failure(&self, thread: &Thread) -> bool {
        let mut own = thread.handled.iter().filter(|earlier| earlier.failure.step == self.step);
        own.any(|earlier| Some(&*earlier.handler) == self.on_failure.as_deref())
    }

    fn took_latest_failure(&self, thread: &Thread) -> bool {
        let latest = thread.handled.last();
        latest.is_some_and(|latest| Some(&*latest.handler) == self.entrance.as_deref())
    }
}

/// The failure whose handling has ended in `last`, with all that followed it as secondary.
fn first_failure(handled: &[HandledFailure], last: Failure) -> Failure {
    let Some(first) = handled.iter().rposition(|earlier| !earlier.is_secondary) else {
        return last.under(FailureCode::HandlerFailed);
    };
    let later = handled[first + 1..].iter().map(|earlier| earlier.failure.clone()).chain([last]);
    let secondary = later.map(|failure| failure.under(FailureCode::HandlerFailed)).collect();
    Failure { secondary, ..handled[first].failure.clone() }
}
