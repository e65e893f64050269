//! The state machine: an event goes in, and commands come out.
//!
//! A run is a tree of threads. An event wakes one, which walks until it pauses or ends; an end
//! wakes its parent. So an event costs only the nodes that it lets run, however wide the fan-out.
//!
//! A thread ends only after its children and its work have. When a fan-out or a run is over,
//! nothing that it started is still running.
//!
//! The same spec, start, events and times always give the same commands. A host can therefore
//! keep either the events or the [`State`].

mod bookmark;
mod call;
mod command;
mod env;
mod event;
mod failure;
mod fan_out;
mod fault;
mod gather;
mod retry;
mod state;
mod stubbing;
mod tracing;
mod wait;
mod walk;
mod work;

use std::sync::Arc;

pub(crate) use call::root;
pub use command::{Command, Ending, Status, Step, Task, Visit};
pub use event::{Event, Outcome, Refusal, Start, Thrown};
pub use failure::{Failure, FailureCode};
pub use retry::{NoRetry, Rerun};
pub use state::State;
use state::{Blocked, Next, ROOT, Thread};
use stubbing::Stubbing;

use crate::{Data, Oversized, Spec, Tracer};

/// One run of a spec.
#[derive(Clone, Debug)]
pub struct Machine {
    spec: Arc<Spec>,
    state: State,
    tracer: Option<Tracer>,
}

/// The handling of one event.
struct EventHandler<'a> {
    spec: &'a Spec,
    state: &'a mut State,
    now: i64,
    commands: Vec<Command>,
    tracer: Option<&'a Tracer>,
}

impl Machine {
    /// Begins a run. Times are in milliseconds since 1970.
    pub fn start(
        spec: Arc<Spec>,
        start: Start,
        now: i64,
    ) -> Result<(Self, Vec<Command>), Oversized> {
        Self::start_traced(spec, start, now, None)
    }

    /// The same, and tells `tracer` all that the run does.
    pub fn start_traced(
        spec: Arc<Spec>,
        mut start: Start,
        now: i64,
        tracer: Option<Tracer>,
    ) -> Result<(Self, Vec<Command>), Oversized> {
        let stubbing = start.stubs.take().map(|stubs| Box::new(Stubbing::new(stubs)));
        if let Some(tracer) = &tracer {
            tracer.with(|trace| trace.request = Some(start.request.clone()));
        }
        let Start {
            id,
            request,
            workspace,
            max_transitions,
            fanout_concurrency,
            signed_answers,
            rules,
            ..
        } = start;
        let context = Data::object([
            ("request", rules.precision().of_data(request)),
            ("context", Data::object([("workspace", workspace)])),
            ("nodes", Data::empty()),
            ("workflow", Data::object([("id", id.as_str().into())])),
        ])
        .bounded()?;
        let root = Thread { id: ROOT, context, ..Thread::default() };
        let state = State {
            id,
            max_transitions,
            fanout_concurrency,
            signed_answers,
            rules,
            stubbing,
            ..State::default()
        };
        let entry = spec.entry().to_owned();
        let mut machine = Self::restore(spec, state).traced(tracer);
        let mut handler = machine.handler(now);
        handler.proceed(root, Next::Enter(entry));
        let commands = handler.close();
        Ok((machine, commands))
    }

    /// Takes a run up again. The spec must be the one that the state came from.
    pub fn restore(spec: Arc<Spec>, state: State) -> Self {
        Self { spec: state.rules.precision().of_spec(spec), state, tracer: None }
    }

    /// The same machine, which from now on tells `tracer` all that the run does.
    pub fn traced(self, tracer: Option<Tracer>) -> Self {
        if let Some(tracer) = &tracer {
            tracer.with(|trace| {
                trace.spec = Some(self.spec.clone());
                trace.status = Some(self.status());
            });
        }
        Self { tracer, ..self }
    }

    fn handler(&mut self, now: i64) -> EventHandler<'_> {
        let Self { spec, state, tracer } = self;
        EventHandler { spec, state, now, commands: Vec::new(), tracer: tracer.as_ref() }
    }

    /// Takes an event that happened at `now`.
    pub fn apply(&mut self, event: Event, now: i64) -> Result<Vec<Command>, Refusal> {
        if matches!(event, Event::Retry) {
            self.reruns()?;
        } else if let Some(ending) = self.ending() {
            return Err(Refusal::Ended(ending.status));
        }
        let event = self.state.rules.precision().of_event(event);
        let mut handler = self.handler(now);
        match event {
            Event::Finished(step, outcome) => handler.finished(step, outcome)?,
            Event::TimerFired(step) => handler.timed_out(step)?,
            Event::Signal(name, payload) => handler.signalled(name, payload).map_err(|why| {
                if handler.spec.is_flow() { Refusal::InvalidSignal(why.into()) } else { why }
            })?,
            Event::Answer(step, answer) => handler.answered(step, answer)?,
            Event::Cancel => _ = handler.state.halt.get_or_insert(Ending::empty(Status::Cancelled)),
            Event::Retry => handler.retry(),
        }
        Ok(handler.close())
    }

    /// The spec.
    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    /// All that must be kept to [`restore`](Self::restore) it.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// How it ended, if it has.
    pub fn ending(&self) -> Option<&Ending> {
        self.state.ending.as_ref()
    }

    /// The run's status.
    pub fn status(&self) -> Status {
        self.state.status()
    }

    /// The deadline and the step of the timer that is due first.
    pub fn next_timer(&self) -> Option<(i64, u64)> {
        self.state.timers.first().copied()
    }

    /// The commands that are still in force, for a host that takes the run up again.
    pub fn outstanding(&self) -> Vec<Command> {
        let mut commands = Vec::new();
        for (thread, blocked) in self.state.threads.values() {
            match blocked {
                Blocked::Work(task) => {
                    commands.push(Command::Dispatch(task.clone()));
                    if thread.stopping {
                        commands.push(Command::Stop(task.visit.number));
                    }
                }
                Blocked::Wait(step) => {
                    if let Some(deadline) = step.deadline_ms {
                        commands.push(Command::StartTimer(step.visit.number, deadline));
                    }
                }
                Blocked::FanOut(_) => {}
            }
        }
        commands
    }

    /// The steps that wait for a signal or a person, oldest first.
    pub fn waits(&self) -> impl Iterator<Item = &Step> {
        self.state.waiting.values().filter_map(|thread| match self.state.threads.get(thread)? {
            (_, Blocked::Wait(step)) => Some(&**step),
            _ => None,
        })
    }
}

impl EventHandler<'_> {
    fn record(&mut self, step: Step) {
        self.trace(|trace| trace.path.recorded(&step));
        if step.visit.number != Visit::GLUE {
            self.commands.push(Command::Record(Box::new(step)));
        }
    }

    /// Walks a thread, and then each ancestor that its end sets free.
    fn proceed(&mut self, mut thread: Thread, mut next: Next) {
        while let Some((ended, ending)) = self.walk(thread, next) {
            let Some((parent, position)) = ended.parent else { return self.finish(ending) };
            let Some((mut parent, Blocked::FanOut(mut fan))) = self.state.threads.remove(&parent)
            else {
                return;
            };
            self.collect(&mut fan, position, ending, &ended.context);
            next = self.start_branches(&mut parent, fan);
            thread = parent;
        }
    }

    /// Cancels a paused thread. Gives its end, unless it has work that must stop or be done first.
    fn stop(&mut self, id: u64) -> Option<Ending> {
        let cancelled = Ending::empty(Status::Cancelled);
        let Some((mut thread, mut blocked)) = self.state.threads.remove(&id) else {
            return Some(cancelled);
        };
        let is_idle = match &mut blocked {
            _ if thread.ended.is_some() || std::mem::replace(&mut thread.stopping, true) => false,
            Blocked::Work(task) => {
                self.commands.push(Command::Stop(task.visit.number));
                false
            }
            Blocked::Wait(step) => {
                self.end_wait(step);
                self.bookmark_wait(&thread, step);
                self.record(Step { status: Status::Cancelled, ..(**step).clone() });
                true
            }
            Blocked::FanOut(fan) => {
                self.stop_branches(fan);
                if fan.live.is_empty() {
                    self.bookmark_fan_out(&thread, fan);
                    self.record(Step::new(&fan.visit, Status::Cancelled));
                }
                fan.live.is_empty()
            }
        };
        let next = if is_idle { Next::End(cancelled) } else { Next::Pause(blocked) };
        self.walk(thread, next).map(|(_, ending)| ending)
    }

    fn finish(&mut self, ending: Ending) {
        let ending = self.state.halt.take().unwrap_or(ending);
        self.state.ending = Some(ending.clone());
        self.commands.push(Command::Finish(ending));
    }

    fn stop_if_halted(&mut self) {
        if self.state.halt.is_some()
            && let Some(ending) = self.stop(ROOT)
        {
            self.finish(ending);
        }
    }

    fn close(mut self) -> Vec<Command> {
        // Stubs move the clock.
        let now = self.now;
        self.stop_if_halted();
        self.play_stubs();
        self.trace_commands(now);
        self.withhold_work();
        self.commands
    }
}
