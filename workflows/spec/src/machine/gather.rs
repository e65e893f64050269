//! Collects the results of a flow's fan-out, in which each branch is a call.

use super::fault::Fault;
use super::state::FanOutState;
use super::{Ending, Failure, FailureCode, Status, root};
use crate::Data;
use crate::spec::{Gather, OnBranchFail};

const VALUE: &str = "value";

/// A call sees only what it is given, and has an id of its own.
pub(super) fn context(run: &str, thread: u64, call: &Data) -> Data {
    let id = Data::object([("id", format!("{run}-{thread}").as_str().into())]);
    Data::object([("workflow", id), (root::CALL, call.clone())])
}

impl FanOutState {
    /// What stands for a call's end among the results.
    pub(super) fn entry_of_call(
        &mut self,
        position: usize,
        ending: Ending,
        on_fail: OnBranchFail,
    ) -> Data {
        let (code, message) = match (ending.failure, ending.reason) {
            _ if ending.status.is_success() => return Data::object([(VALUE, ending.result)]),
            (Some(failure), _) if failure.step.is_none() => {
                (failure.telling_code(), failure.message)
            }
            (Some(failure), _) => (failure.telling_code(), failure.to_string()),
            (_, Some(reason)) => ("CHILD_TERMINATED".into(), format!("it terminated: {reason}")),
            _ => (Status::Cancelled.to_string(), "it was cancelled".into()),
        };
        if on_fail == OnBranchFail::Block && self.failure.is_none() {
            let key = self.items.fields().and_then(|fields| fields.get_index(position));
            let item = key.map_or(position.to_string(), |(key, _)| format!("{key:?}"));
            let is_alone = self.items.items().is_some_and(|items| items.len() == 1);
            self.failure =
                Some(if is_alone { message.clone() } else { format!("item {item}: {message}") });
            self.cause_code = Some(code.clone());
        }
        let text = |text: String| Data::from(text.as_str());
        Data::object([
            ("_error", Data::Bool(true)),
            ("code", text(code)),
            ("message", text(message)),
        ])
    }

    /// The output, once every call has ended.
    pub(super) fn gathered(&self, gather: Gather) -> Result<Data, Failure> {
        match (&self.failure, &self.cause_code) {
            (Some(cause), Some(code)) => {
                return Err(Failure::new(FailureCode::StepFailed, cause).caused_by(code));
            }
            (Some(cause), None) => return Err(Failure::new(FailureCode::LimitExceeded, cause)),
            (None, _) => {}
        }
        // The entry of a failed call has no value. It is kept whole only if errors are gathered.
        let mut values = self.results.iter().map(|entry| match entry.get(VALUE) {
            Some(value) => Some(value.clone()),
            None if gather == Gather::Errors => Some(entry.clone()),
            None => None,
        });
        let output = match self.items.fields() {
            _ if gather == Gather::One => values.next().flatten().unwrap_or_default(),
            Some(fields) => Data::sparse(fields.keys().map(|key| &**key).zip(values)),
            None => Data::list(values.flatten()),
        };
        let output = Data::object([("result", output)]).bounded();
        output.map_err(|limit| {
            Failure::new(FailureCode::LimitExceeded, Fault::Oversized("results", limit))
        })
    }
}
