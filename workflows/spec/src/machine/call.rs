//! How the call of a flow begins and ends, and its *epilogue*: the `on_complete` node, which runs
//! however the call ended.

use std::ops::ControlFlow;

use super::FailureCode::*;
use super::state::{Next, ROOT, Thread};
use super::{Ending, EventHandler, Failure, Status, Step, Visit};
use crate::spec::{Open, Return};
use crate::{Contract, Data, ExprError, Violation, path};

/// The roots of a call's context.
pub(crate) mod root {
    /// What a branch is called with, until it opens.
    pub const CALL: &str = "call";
    pub const PARAMS: &str = "params";
    /// Outputs, by item.
    pub const STEPS: &str = "steps";
    /// The latest output of each name that several items give.
    pub const SHARED: &str = "shared";
    /// The `input` and the `globals` that the archive asks for, by item.
    pub const SENT: &str = "sent";
    /// How each item went.
    pub const STATUSES: &str = "statuses";
    /// The latest failure. A call that has one and goes on has recovered.
    pub const ERROR: &str = "error";
    /// It is there once `on_error` has been taken.
    pub const ESCAPED: &str = "escaped";
    pub const STARTED: &str = "started";
    /// For the epilogue.
    pub const ENDING: &str = "ending";
}

const REQUEST_ID: &str = "request_id";

fn check(contract: Option<&Contract>, value: &Data, what: &str) -> Result<(), String> {
    let checked = contract.map_or(Ok(()), |contract| contract.check(value));
    checked.map_err(|violation| format!("{what}: {violation}"))
}

impl EventHandler<'_> {
    pub(super) fn open(&self, thread: &mut Thread, open: &Open) -> Next {
        let trigger = open.trigger.value(&thread.context).unwrap_or_default();
        let id = path::lookup(&thread.context, &["workflow", "id"]).unwrap_or_default();
        thread.epilogue = open.epilogue.as_deref().map(String::from);
        thread.context = Data::object([
            (root::PARAMS, trigger.with(REQUEST_ID, id)),
            (root::STEPS, Data::empty()),
            (root::STATUSES, Data::empty()),
            (root::STARTED, Data::Number(self.now.into())),
        ]);
        // Before any refusal, since the epilogue may need the parameters.
        let filled = fill_default_params(&mut thread.context, open);
        match check_trigger(&trigger, open).and(filled) {
            Ok(()) => Next::along(Some(&open.next)),
            Err(failure) => Next::End(failure.into()),
        }
    }

    pub(super) fn return_result(&mut self, thread: &Thread, visit: &Visit, end: &Return) -> Next {
        let failed = |message| Failure::new(ResultFailed, message);
        let result = end.value.value(&thread.context).and_then(|value| Ok(value.bounded()?));
        let result = result.map_err(|error| failed(error.to_string())).and_then(|value| {
            check(end.contract.as_ref(), &value, "the result does not fit output_schema")
                .map_err(|message| failed(message).caused_by(Violation::CODE))?;
            Ok(value)
        });
        let status = match (&end.reason, thread.context.get(root::ERROR)) {
            (Some(_), _) => Status::Terminated,
            (_, Some(_)) => Status::Recovered,
            _ => Status::Completed,
        };
        let ending = result.map_or_else(Ending::from, |result| Ending {
            result,
            reason: end.reason.clone(),
            ..Ending::empty(status)
        });
        let error = ending.error.clone().or(ending.reason.clone());
        self.record(Step { error, ..Step::new(visit, ending.status) });
        Next::End(ending)
    }

    /// Takes a thread's end. Goes on into its epilogue, if that has yet to run.
    pub(super) fn unwind(
        &mut self,
        thread: &mut Thread,
        ending: Ending,
    ) -> ControlFlow<Ending, Next> {
        if thread.epilogue.is_none() && thread.ended.is_none() {
            return ControlFlow::Break(ending);
        }
        // A cancel that comes during the run's own epilogue is too late.
        let halt = if thread.id == ROOT { self.state.halt.take() } else { None };
        let Some(id) = thread.epilogue.take() else {
            let first = thread.ended.take().map_or(ending.clone(), |first| *first);
            return ControlFlow::Break(after_epilogue(first, ending));
        };
        let ending = halt.unwrap_or(ending);
        let failure = ending.failure.as_deref();
        let shown = Data::object([
            ("status", ending.status.to_string().to_lowercase().as_str().into()),
            ("reason", ending.reason.as_deref().map(Data::from).unwrap_or_default()),
            (
                "error",
                failure
                    .map(Failure::data)
                    .or(thread.context.get(root::ERROR).cloned())
                    .unwrap_or_default(),
            ),
            ("failures", Data::list(thread.handled.iter().map(|handled| handled.failure.data()))),
            ("result", if ending.status.is_success() { ending.result.clone() } else { Data::Null }),
            ("at", Data::Number(self.now.into())),
        ]);
        thread.context = thread.context.with(root::ENDING, shown);
        thread.stopping = false;
        thread.ended = Some(Box::new(ending));
        ControlFlow::Continue(Next::Enter(id))
    }
}

fn check_trigger(trigger: &Data, open: &Open) -> Result<(), Failure> {
    if trigger.fields().is_none() {
        let kind = Data::kind(Some(trigger));
        return Err(Failure::new(InvalidTrigger, format!("the trigger is {kind}, not an object")));
    }
    if let Some(name) = [root::ERROR, REQUEST_ID].iter().find(|name| trigger.get(name).is_some()) {
        return Err(Failure::new(InvalidTrigger, format!("the trigger may not set {name}")));
    }
    check(open.contract.as_ref(), trigger, "the trigger does not fit input_schema")
        .map_err(|message| Failure::new(InputContractFailed, message).caused_by(Violation::CODE))
}

/// Adds the defaults to the parameters.
fn fill_default_params(context: &mut Data, open: &Open) -> Result<(), Failure> {
    let has = |context: &Data, name: &str| path::lookup(context, &[root::PARAMS, name]).is_some();
    let mut missing = Vec::new();
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        missing.clear();
        for (name, default) in &open.defaults {
            if has(context, name) {
                continue;
            }
            let value = default.value(context);
            match value.and_then(|value| Ok(context.write(&[root::PARAMS, name], Some(value))?)) {
                Ok(()) => has_grown = true,
                Err(ExprError::Missing(reference)) => missing.push(reference),
                Err(error) => return Err(Failure::new(LimitExceeded, format!("{name}: {error}"))),
            }
        }
    }
    missing.extend(open.required.iter().filter(|name| !has(context, name)).cloned());
    missing.sort();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Failure::new(MissingParams, format!("the trigger lacks {}", missing.join(", "))))
}

/// A call whose epilogue failed has failed, but keeps its result. An earlier failure or a cancel
/// stays what it was.
fn after_epilogue(first: Ending, epilogue: Ending) -> Ending {
    let Some(failure) = epilogue.failure else { return first };
    let lost = failure.under(ArchivalFailed);
    match first.failure {
        Some(own) => Failure { message: format!("{}; then {lost}", own.message), ..*own }.into(),
        None if first.status == Status::Cancelled => Ending { status: first.status, ..lost.into() },
        None => Ending { result: first.result, ..lost.into() },
    }
}
