//! Plays a run's stubs: ends each piece of work and each wait at once, as its stub says.
//!
//! This happens inside the machine, and the commands to do work never leave it. So no host can do real
//! work for a stubbed run, however the run is taken up again. Time is simulated: when nothing else is
//! left to do, the clock jumps to the next deadline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::{Blocked, Thread};
use super::{Command, Ending, EventHandler, Failure, FailureCode, Machine, Outcome, Refusal};
use super::{Status, Step, Task, Thrown, Visit};
use crate::spec::NodeType;
use crate::stubs::{Sequence, Stub, short_name};
use crate::{Answer, Ask, Reply, Spec, Stubs, TestResult};

/// Who answers, and why they refuse, unless the stub says.
const STAND_IN: &str = "stub";

/// A run's stubs, and how far it has come with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stubbing {
    stubs: Stubs,
    /// How many of each list have been used.
    used: BTreeMap<String, usize>,
    /// The names of the steps, without the retries of `onFail`.
    path: Vec<String>,
    /// Why the stubs could not take the run to its end.
    problem: Option<String>,
}

impl Stubbing {
    pub fn new(stubs: Stubs) -> Self {
        Self { stubs, used: BTreeMap::new(), path: Vec::new(), problem: None }
    }

    /// The stub for this attempt. One for the step's own branch wins over one for its node.
    fn take(&mut self, spec: &Spec, visit: &Visit) -> Result<Stub, String> {
        let name = visit.name();
        let keys = [&name, short_name(spec, &name), &visit.node, short_name(spec, &visit.node)];
        let found = keys.into_iter().find_map(|key| self.stubs.nodes.get_key_value(key));
        match found {
            Some((_, Sequence::Always(stub))) => Ok((**stub).clone()),
            Some((key, Sequence::InTurn(list))) => {
                let used = self.used.entry(key.clone()).or_default();
                *used += 1;
                let count = list.len();
                let run_out =
                    || format!("{key:?} needs stub number {used}, and its list has {count}");
                list.get(*used - 1).cloned().ok_or_else(run_out)
            }
            None if visit.node_type == NodeType::Archive => Ok(Stub::default()),
            None => {
                let id = short_name(spec, &visit.node);
                Err(format!("the {} node {id:?} has no stub; add one under nodes", visit.node_type))
            }
        }
    }

    fn extend_path(&mut self, spec: &Spec, commands: &[Command]) {
        let mut last = 0;
        for command in commands {
            let Command::Record(step) = command else { continue };
            let Visit { number, attempt, node, .. } = &step.visit;
            let is_internal = spec.is_flow() && short_name(spec, node).contains(':');
            if *number > last && *attempt == 1 && !is_internal {
                self.path.push(short_name(spec, &step.visit.name()).to_owned());
            }
            last = last.max(*number);
        }
    }
}

impl Machine {
    /// For a stubbed run, whether it ended as its stub file expects.
    pub fn test_result(&self) -> Option<TestResult> {
        let Stubbing { stubs, path, problem, .. } = self.state.stubbing.as_deref()?;
        Some(TestResult::of(match problem {
            Some(problem) => vec![problem.clone()],
            None => stubs.expect.failures(self.ending()?, path),
        }))
    }
}

impl EventHandler<'_> {
    /// Takes a stubbed run to its end.
    pub(super) fn play_stubs(&mut self) {
        let Some(mut stubbing) = self.state.stubbing.take() else { return };
        stubbing.problem = None;
        // Each wait up to this step has been ended, or left to time out.
        let mut last_wait = 0;
        while self.state.ending.is_none() {
            let work = self.state.working.values().next();
            let wait = self.state.waiting.range(last_wait + 1..).next().map(|(_, thread)| thread);
            let paused = work.or(wait).and_then(|thread| self.state.threads.get(thread));
            let paused = paused.map(|(thread, blocked)| (is_stopped(thread), blocked.clone()));
            let played = match paused {
                Some((true, Blocked::Work(task))) => {
                    self.throw(task.visit.number, "it was cancelled");
                    Ok(())
                }
                Some((false, Blocked::Work(task))) => self.play_work(&mut stubbing, &task),
                Some((_, Blocked::Wait(step))) => {
                    last_wait = step.visit.number;
                    self.play_wait(&mut stubbing, &step)
                }
                _ => {
                    let Some(&(deadline, number)) = self.state.timers.first() else { break };
                    self.now = self.now.max(deadline);
                    self.timed_out(number).map_err(|refusal| refusal.to_string())
                }
            };
            if let Err(problem) = played {
                self.halt_for(stubbing.problem.get_or_insert(problem));
            }
            self.stop_if_halted();
        }
        stubbing.extend_path(self.spec, &self.commands);
        self.state.stubbing = Some(stubbing);
    }

    /// Leaves a stubbed run's host nothing to do but keep records.
    pub(super) fn withhold_work(&mut self) {
        if self.state.stubbing.is_some() {
            self.commands.retain(|it| matches!(it, Command::Record(_) | Command::Finish(_)));
        }
    }

    fn throw(&mut self, number: u64, message: &str) {
        // The step is at work, so this is not refused.
        _ = self.finished(number, Outcome::Thrown(Thrown::permanent(message)));
    }

    fn play_work(&mut self, stubbing: &mut Stubbing, task: &Task) -> Result<(), String> {
        let number = task.visit.number;
        let stub = stubbing.take(self.spec, &task.visit).inspect_err(|problem| {
            // Nothing stops an epilogue, so it must be ended here.
            if task.visit.node_type == NodeType::Archive {
                self.throw(number, problem);
            }
        })?;
        let outcome = stub.outcome(self.node(&task.visit.node), task);
        self.finished(number, outcome).map_err(|refusal| refusal.to_string())
    }

    fn play_wait(&mut self, stubbing: &mut Stubbing, step: &Step) -> Result<(), String> {
        if step.visit.node_type == NodeType::Sleep {
            return Ok(());
        }
        let stub = stubbing.take(self.spec, &step.visit)?;
        let played = match (&step.signal, &stub.signal, &stub.answer) {
            (Some(name), Some(payload), _) => self.signalled(name.clone(), payload.clone()),
            (Some(name), None, _) => {
                // It would take a signal that is meant for a later wait.
                self.state.listeners.entry(name.clone()).or_default().remove(&step.visit.number);
                Ok(())
            }
            (None, _, Some(reply)) => self.play_answer(step, &stub, reply),
            (None, _, None) => Ok(()),
        };
        played.map_err(|why| format!("the stub of {:?} does not fit: {why}", step.visit.name()))
    }

    /// An approval gets as many approvers as it needs.
    fn play_answer(&mut self, step: &Step, stub: &Stub, reply: &Reply) -> Result<(), Refusal> {
        let number = step.visit.number;
        let question = step.question.as_ref().ok_or(Refusal::NotWaiting(number))?;
        let needs_reason = matches!(reply, Reply::Reject | Reply::RequestChanges);
        let comment = stub.comment.clone().or(needs_reason.then(|| STAND_IN.to_owned()));
        let last = Answer::new(stub.by.as_deref().unwrap_or(STAND_IN), reply.clone(), comment);
        // The machine would take a misspelt option, and go on as if nobody had answered.
        question.check_reply(&last)?;
        if let (Ask::Approval { approvers, .. }, Reply::Approve) = (&question.ask, reply) {
            for other in 1..*approvers {
                let by = format!("{} {other}", last.by);
                self.answered(number, Answer { by, ..last.clone() })?;
            }
        }
        self.answered(number, last)
    }

    /// Ends the run where no handler can catch it: a gap in the stubs is no failure of a step.
    fn halt_for(&mut self, problem: &str) {
        let ending = if self.spec.is_flow() {
            Failure::new(FailureCode::StepFailed, problem).caused_by("NO_STUB").into()
        } else {
            Ending { error: Some(problem.to_owned()), ..Ending::empty(Status::Failed) }
        };
        if self.state.ending.is_none() {
            self.state.halt.get_or_insert(ending);
        }
    }
}

fn is_stopped(thread: &Thread) -> bool {
    thread.stopping && thread.ended.is_none()
}
