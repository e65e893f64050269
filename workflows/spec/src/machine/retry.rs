//! Takes a failed run up again, from the bookmarks that its threads left.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::bookmark::{Bookmark, Restart};
use super::state::{Blocked, FanOutState, Next, Thread};
use super::{Command, EventHandler, Machine, Status, Step, Task, Visit};
use crate::Data;

/// The name of the branch that is the run itself.
const ROOT_BRANCH: &str = "";

/// A step that a retry would do again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rerun {
    /// Its branch and its node.
    pub name: String,
    /// It called a tool, and nobody knows whether that changed anything.
    pub may_have_written: bool,
}

/// Why a run cannot be retried.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRetry {
    /// It is still under way.
    #[error("it has not ended; it is {0}")]
    Unfinished(Status),
    /// It ended well.
    #[error("it ended as {0}, so there is nothing to retry")]
    Succeeded(Status),
    /// Someone ended it.
    #[error("it was cancelled; start a new run")]
    Cancelled,
    /// It could make no further visit.
    #[error("it has made its limit of {0} transitions; start a new run with --max-transitions")]
    OutOfTransitions(u32),
    /// Its spec led it to its end.
    #[error(
        "the workflow itself ended it as {0}: no step failed, or the workflow went on to handle \
         the failure; start a new run"
    )]
    Chosen(Status),
    /// No step could go another way.
    #[error("it would only end with the same error; start a new run. The error is: {0}")]
    WouldRecur(String),
    /// Its host dropped the bookmarks.
    #[error("its failed branches were too large for its host to keep; start a new run")]
    TooLarge,
}

impl Machine {
    /// The steps that [`Event::Retry`](super::Event::Retry) would do again.
    pub fn reruns(&self) -> Result<Vec<Rerun>, NoRetry> {
        let ending = self.ending().ok_or(NoRetry::Unfinished(self.status()))?;
        let bookmarks = &self.state.bookmarks;
        if ending.status.is_success() {
            return Err(NoRetry::Succeeded(ending.status));
        }
        if ending.status == Status::Cancelled {
            return Err(NoRetry::Cancelled);
        }
        if bookmarks.are_incomplete {
            return Err(NoRetry::TooLarge);
        }
        if self.state.transitions >= self.state.max_transitions {
            return Err(NoRetry::OutOfTransitions(self.state.max_transitions));
        }
        if !bookmarks.by_branch.contains_key(ROOT_BRANCH) {
            let error = ending.error.clone();
            return Err(error.map_or(NoRetry::Chosen(ending.status), NoRetry::WouldRecur));
        }
        Ok(bookmarks.by_branch.values().filter_map(Bookmark::rerun).collect())
    }
}

impl Bookmark {
    fn rerun(&self) -> Option<Rerun> {
        let (name, may_have_written) = match &self.restart {
            Restart::Work { task, may_have_written } => (task.visit.name(), *may_have_written),
            Restart::Wait(step) => (step.visit.name(), false),
            Restart::Loop(item) => (format!("{}{item}", self.thread.branch), false),
            Restart::FanOut(_) | Restart::Enter(_) | Restart::End(_) => return None,
        };
        Some(Rerun { name, may_have_written })
    }
}

impl EventHandler<'_> {
    pub(super) fn retry(&mut self) {
        let Some(bookmark) = self.state.bookmarks.by_branch.remove(ROOT_BRANCH) else { return };
        self.state.ending = None;
        self.trace(|trace| trace.retried_after.push(self.state.last_step));
        let (thread, next) = self.restart(bookmark);
        self.proceed(thread, next);
    }

    /// Starts a branch of the fan-out again. Its new end replaces its earlier one.
    pub(super) fn retry_branch(&mut self, fan: &mut FanOutState, position: usize) {
        let name = fan.branch_name(position);
        let Some(bookmark) = self.state.bookmarks.by_branch.remove(&name) else { return };
        let earlier = std::mem::take(&mut fan.results[position]);
        fan.result_bytes = fan.result_bytes.saturating_sub(earlier.extent().0);
        fan.live.insert(position, bookmark.thread.id);
        let (branch, next) = self.restart(bookmark);
        if let Some((ended, ending)) = self.walk(branch, next) {
            self.collect(fan, position, ending, &ended.context);
        }
    }

    fn restart(&mut self, bookmark: Bookmark) -> (Thread, Next) {
        let Bookmark { mut thread, restart } = bookmark;
        thread.retries += 1;
        let next = match restart {
            Restart::Work { task, .. } => self.work_again(&thread, task),
            Restart::Wait(step) => self.wait_again(&mut thread, *step),
            Restart::Loop(id) | Restart::Enter(id) => Next::Enter(id),
            Restart::End(ending) => Next::End(ending),
            Restart::FanOut(mut fan) => {
                fan.visit = self.visit_again(&thread, &fan.visit);
                fan.failure = None;
                fan.cause_code = None;
                let positions = self.state.bookmarks.positions_in(&fan).collect();
                fan.to_retry = positions;
                self.record(Step::new(&fan.visit, Status::Running));
                self.start_branches(&mut thread, fan)
            }
        };
        (thread, next)
    }

    /// A new step for the same visit. It is attempt 1, so `onFail` has all its retries again.
    fn visit_again(&mut self, thread: &Thread, visit: &Visit) -> Visit {
        self.trace(|trace| trace.path.put_back(self.spec, thread.id, &visit.node));
        Visit { number: self.next_number(), attempt: 1, ..visit.clone() }
    }

    /// The new key makes the runner do the work again, and `first_attempt` keeps it to one commit.
    fn work_again(&mut self, thread: &Thread, task: Task) -> Next {
        let first_attempt = task.first_attempt.or(Some(task.visit.number));
        let visit = self.visit_again(thread, &task.visit);
        self.record(Step::new(&visit, Status::Running));
        self.state.working.insert(visit.number, thread.id);
        let key = format!("{}/{}", self.state.id, visit.number);
        let task = Task { key, visit, first_attempt, ..task };
        self.commands.push(Command::Dispatch(task.clone()));
        Next::Pause(Blocked::Work(task))
    }

    fn wait_again(&mut self, thread: &mut Thread, earlier: Step) -> Next {
        let visit = self.visit_again(thread, &earlier.visit);
        let next = self.run(thread, &visit, self.node(&visit.node));
        let mut next = next.unwrap_or_else(|fault| self.fail(thread, &visit, fault));
        let answers = earlier.question.map(|question| question.answers).unwrap_or_default();
        if let Next::Pause(Blocked::Wait(step)) = &mut next
            && let Some(question) = step.question.as_mut().filter(|_| !answers.is_empty())
        {
            question.answers = answers;
            self.record((**step).clone());
        }
        next
    }
}

/// The inputs of a flow's `on_complete`. An archive replaces no file, and each earlier end of the
/// thread has left a record, so the record after a retry goes beside those.
pub(super) fn archive_inputs(inputs: Data, thread: &Thread) -> Data {
    let Some(path) = inputs.get("path").and_then(Data::as_str).filter(|_| thread.retries > 0)
    else {
        return inputs;
    };
    let extension = Path::new(path).extension().and_then(|extension| extension.to_str());
    let suffix = extension.map(|extension| format!(".{extension}")).unwrap_or_default();
    let stem = path.strip_suffix(&suffix).unwrap_or(path);
    inputs.with("path", format!("{stem}.retry-{}{suffix}", thread.retries).as_str().into())
}
