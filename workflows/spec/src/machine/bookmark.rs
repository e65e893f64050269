//! Notes where each thread could go on from, should the run fail and someone retry it.
//!
//! A thread gets a *bookmark* when its work fails, when its wait times out, or when it is stopped.
//! It loses the bookmark once it begins other work or another wait, or ends well. So a retry never
//! goes back past a handler that did something about the failure, such as undoing earlier work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::{FanOutState, Next, State, Thread};
use super::{Ending, EventHandler, FailureCode, Step, Task, Thrown, Visit};
use crate::Data;
use crate::spec::{Kind, Node, NodeType, OnBranchFail};

/// A thread as it was before its failure had any effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub thread: Thread,
    pub restart: Restart,
}

/// What the thread does first when it goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Restart {
    /// Makes another attempt.
    Work { task: Task, may_have_written: bool },
    /// Waits again. The answers that the step holds still count.
    Wait(Box<Step>),
    /// Begins the `until` of this item again.
    Loop(String),
    /// Goes on with the branches that have bookmarks, and with those that never started.
    FanOut(Box<FanOutState>),
    /// Its work succeeded while it was being stopped, and leads to this node.
    Enter(String),
    /// The same, for work that leads to the thread's end.
    End(Ending),
}

/// By branch. The name of a branch starts with the names of those that it is inside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmarks {
    pub by_branch: BTreeMap<String, Bookmark>,
    /// A host could not store some of them.
    pub are_incomplete: bool,
}

impl Bookmarks {
    pub fn is_empty(&self) -> bool {
        self.by_branch.is_empty() && !self.are_incomplete
    }

    fn add(&mut self, thread: &Thread, restart: Restart) {
        let thread = Thread { stopping: false, ..thread.clone() };
        self.by_branch.insert(thread.branch.clone(), Bookmark { thread, restart });
    }

    /// Removes the thread's bookmark, and those of the branches inside it.
    fn remove(&mut self, thread: &Thread) {
        let from_here = self.by_branch.range(thread.branch.clone()..).map(|(branch, _)| branch);
        let inside = from_here.take_while(|branch| branch.starts_with(&thread.branch));
        for branch in Vec::from_iter(inside.cloned()) {
            self.by_branch.remove(&branch);
        }
        if thread.parent.is_none() {
            self.are_incomplete = false;
        }
    }

    /// The positions of a fan-out's branches that have bookmarks.
    pub fn positions_in(&self, fan: &FanOutState) -> impl Iterator<Item = usize> {
        let started = 0..fan.results.len();
        started.filter(|position| self.by_branch.contains_key(&fan.branch_name(*position)))
    }
}

impl State {
    /// A smaller state, for a host that cannot store this one. The run goes on as it would have, but
    /// a failure in the fan-out that is under way cannot be retried.
    pub fn without_bookmarks(&self) -> Self {
        let are_incomplete = !self.bookmarks.is_empty();
        Self { bookmarks: Bookmarks { are_incomplete, ..Bookmarks::default() }, ..self.clone() }
    }
}

impl FanOutState {
    pub(super) fn branch_name(&self, position: usize) -> String {
        format!("{}[{position}]/", self.visit.name())
    }
}

impl EventHandler<'_> {
    /// The thread is about to run this node.
    pub(super) fn bookmark_node(&mut self, thread: &Thread, visit: &Visit, node: &Node) {
        match &node.kind {
            _ if thread.ended.is_some() => {}
            Kind::Raise(raise) if raise.code == FailureCode::LoopExhausted => {
                let item = visit.node.rsplit_once(':').map_or(&*visit.node, |(item, _)| item);
                // The count of its tries is under `nodes`.
                let context = thread.context.with("nodes", Data::empty());
                let afresh = Thread { context, ..thread.clone() };
                self.state.bookmarks.add(&afresh, Restart::Loop(item.to_owned()));
            }
            Kind::Dispatch(..)
            | Kind::FanOut(_)
            | Kind::Signal(..)
            | Kind::Human(..)
            | Kind::Sleep(_) => self.state.bookmarks.remove(thread),
            _ => {}
        }
    }

    /// The thread's work is over, and the thread has yet to act on that.
    pub(super) fn bookmark_attempt(
        &mut self,
        thread: &Thread,
        task: &Task,
        step: &Step,
        thrown: Option<&Thrown>,
    ) {
        let has_failed = step.error.is_some();
        let has_bookmark = self.state.bookmarks.by_branch.contains_key(&thread.branch);
        // Whatever made the thread end matters more than the epilogue that followed.
        if thread.ended.is_some() && (has_bookmark || !has_failed) {
            return;
        }
        if has_failed {
            // A handler makes every failure after which a tool may have written a permanent one.
            let is_tool = self.node(&task.visit.node).acts_as() == NodeType::Mcp;
            let may_have_written = is_tool && thrown.is_some_and(|thrown| thrown.permanent);
            let restart = Restart::Work { task: task.clone(), may_have_written };
            return self.state.bookmarks.add(thread, restart);
        }
        self.state.bookmarks.remove(thread);
        if thread.stopping {
            self.bookmark_after(thread.clone(), task, step);
        }
    }

    /// Work that succeeded too late, such as a push, must not be done again.
    fn bookmark_after(&mut self, mut thread: Thread, task: &Task, step: &Step) {
        let Kind::Dispatch(_, handling) = &self.node(&task.visit.node).kind else { return };
        let commands_before = self.commands.len();
        let next = self.handle(&mut thread, task.clone(), handling, step.clone(), None);
        self.commands.truncate(commands_before);
        match next {
            Ok(Next::Enter(id)) => self.state.bookmarks.add(&thread, Restart::Enter(id)),
            Ok(Next::End(ending)) => self.state.bookmarks.add(&thread, Restart::End(ending)),
            Ok(Next::Pause(_)) | Err(_) => {}
        }
    }

    /// The thread's wait has timed out, or is being stopped.
    pub(super) fn bookmark_wait(&mut self, thread: &Thread, step: &Step) {
        let mut step = Box::new(step.clone());
        if !thread.stopping {
            if step.visit.node_type == NodeType::Sleep {
                return;
            }
            // Those who approved agreed to a decision before the deadline.
            if let Some(question) = &mut step.question {
                question.answers.clear();
            }
        }
        self.state.bookmarks.add(thread, Restart::Wait(step));
    }

    /// The last branch of the thread's fan-out has ended.
    pub(super) fn bookmark_fan_out(&mut self, thread: &Thread, fan: &FanOutState) {
        let settings = self.settings(fan);
        let bookmarked = self.state.bookmarks.positions_in(fan).count();
        let succeeded = match settings.gather {
            Some(_) => fan.results.iter().filter(|entry| entry.get("value").is_some()).count(),
            None => fan.succeeded,
        };
        let could_succeed = match settings.on_branch_fail {
            OnBranchFail::Block => succeeded + bookmarked == fan.results.len(),
            OnBranchFail::Continue => fan.failure.is_none(),
        };
        let is_too_large = fan.result_bytes > Data::MAX_BYTES;
        if could_succeed && !is_too_large && (bookmarked > 0 || thread.stopping) {
            self.state.bookmarks.add(thread, Restart::FanOut(Box::new(fan.clone())));
        } else {
            self.state.bookmarks.remove(thread);
        }
    }

    /// The thread has come to this end.
    pub(super) fn bookmark_end(&mut self, thread: &Thread, ending: &Ending) {
        if ending.status.is_success() && thread.ended.is_none() {
            self.state.bookmarks.remove(thread);
        }
    }
}
