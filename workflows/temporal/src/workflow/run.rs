//! A run's state machine, and what it has asked for that the driver has yet to do.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use sandstep_interpreter::{Call, Ledger};
use sandstep_workflow::{Answer, Command, Data, Event, Machine, Outcome, Refusal, Strict, Thrown};
use sandstep_workflow_cli::Standing;
use serde::{Deserialize, Serialize};
use temporalio_common::data_converters::RawValue;

use super::order::{Carried, Order, OrderError};
use super::view::Bulletin;
use crate::activities::{Assignment, Done};
use crate::payload::{self, PayloadError};

/// Temporal has no handler for signals of any name, so a spec's signals travel in this.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name, and perhaps a payload")]
pub struct Signal {
    pub name: String,
    #[serde(default, deserialize_with = "Strict::read")]
    pub payload: Data,
}

/// An answer, and the step that asks.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a step and an answer")]
pub struct Reply {
    pub step: u64,
    pub answer: Answer,
}

#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("it is malformed: {0}")]
    Malformed(#[from] PayloadError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub struct Run {
    id: String,
    order: Order,
    /// What idempotency keys start with. A workflow's id would not do: it can be used again.
    key: String,
    machine: Machine,
    ledger: Ledger,
    /// Work that has no activity yet, by step.
    ready: BTreeMap<u64, Call>,
    /// Steps whose activities are to be cancelled.
    pub stops: Vec<u64>,
    pub worker_timeout: Duration,
    pub news: Bulletin,
    /// How many messages, outcomes and deadlines this history has seen.
    pub events: u64,
    /// The size of their payloads, and of those of the activities.
    pub recorded_bytes: usize,
    /// Why this host cannot go on, whatever the machine says.
    pub failure: Option<String>,
}

impl Run {
    /// `execution` is Temporal's id for this history.
    pub fn begin(order: Order, id: &str, execution: &str, now: i64) -> Result<Self, OrderError> {
        let spec = order.spec()?;
        let (machine, commands, key, ledger, news) = match order.carried()? {
            Some(Carried { key, state, ledger, news, latest }) => {
                let machine = Machine::restore(spec, state);
                let commands = machine.outstanding();
                (machine, commands, key, ledger, Bulletin::resume(news, latest))
            }
            None => {
                let start = order.start(id, &spec)?;
                let (machine, commands) = Machine::start(spec, start, now)?;
                (machine, commands, execution.to_owned(), Ledger::default(), Bulletin::default())
            }
        };
        let mut run = Self {
            id: id.to_owned(),
            worker_timeout: order.worker_timeout()?,
            order,
            key,
            machine,
            ledger,
            ready: BTreeMap::new(),
            stops: Vec::new(),
            news,
            events: 0,
            recorded_bytes: 0,
            failure: None,
        };
        run.obey(commands, now);
        Ok(run)
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// It always fits in a payload.
    pub fn standing(&self) -> Standing {
        let standing = Standing::of(&self.id, &self.machine);
        let unsendable = || {
            let error = payload::write(&standing).err()?;
            Some(format!("it ended as {}, but its result cannot be kept: {error}", standing.status))
        };
        match self.failure.clone().or_else(unsendable) {
            None => standing,
            Some(error) => standing.over_limit(error),
        }
    }

    /// Temporal does not say when a signal was sent. One that it took while every worker was away
    /// may have been in time, so it wins over a deadline that has not fired.
    pub fn signal(&mut self, message: &RawValue, now: i64) -> Result<(), MessageError> {
        self.count(payload::size(message));
        let Signal { name, payload } = payload::read(&message.payloads)?;
        Ok(self.apply(Event::Signal(name, payload), now)?)
    }

    /// An update is never stored for later, so a late answer is known to be late.
    pub fn answer(&mut self, message: &RawValue, now: i64) -> Result<(), MessageError> {
        self.count(payload::size(message));
        let Reply { step, answer } = payload::read(&message.payloads)?;
        self.expire(now);
        let asking = self.machine.waits().find(|waiting| waiting.visit.number == step);
        if let Some(question) = asking.and_then(|step| step.question.as_ref()) {
            // The machine would take a misspelt option, and go on as if nobody had answered.
            question.check(&answer).map_err(Refusal::from)?;
        }
        Ok(self.apply(Event::Answer(step, answer), now)?)
    }

    /// Fires each deadline up to `now` at its own time, so that the next wait begins on time too.
    pub fn expire(&mut self, now: i64) {
        while let Some((at, step)) = self.machine.next_timer().filter(|(at, _)| *at <= now)
            && self.apply(Event::TimerFired(step), at).is_ok()
        {
            self.count(0);
        }
    }

    pub fn cancel(&mut self, now: i64) {
        // Only a run that has ended refuses.
        _ = self.apply(Event::Cancel, now);
    }

    pub fn finished(&mut self, step: u64, done: Done, bytes: usize, now: i64) {
        self.count(bytes);
        _ = self.apply(Event::Finished(step, done.outcome), now);
        self.news.locate(step, done.machine);
    }

    /// The oldest work that is ready, if its activity's argument is at most `room` bytes.
    pub fn assign(&mut self, room: usize, now: i64) -> Option<(Call, RawValue)> {
        loop {
            let (step, call) = self.ready.pop_first()?;
            let assignment = Assignment { call, settings: self.order.settings(&self.id) };
            match payload::write(&assignment) {
                Ok(argument) if payload::size(&argument) <= room => {
                    self.recorded_bytes += payload::size(&argument);
                    return Some((assignment.call, argument));
                }
                Ok(_) => {
                    self.ready.insert(step, assignment.call);
                    return None;
                }
                Err(_) if let Some(lighter) = assignment.call.without_values() => {
                    self.ready.insert(step, lighter);
                }
                Err(error) => {
                    let done = Done::thrown(format!("its inputs cannot be sent: {error}"));
                    self.finished(step, done, 0, now);
                }
            }
        }
    }

    /// The argument of a new history. No activity may be under way.
    pub fn carry(&self) -> Result<RawValue, OrderError> {
        let order = self.order.carrying(&Carried {
            key: self.key.clone(),
            state: self.machine.state().clone(),
            ledger: self.ledger.clone(),
            news: self.news.count(),
            latest: self.news.after(0).into_iter().cloned().collect(),
        })?;
        payload::write(&order).map_err(|error| std::io::Error::other(error).into())
    }

    fn count(&mut self, bytes: usize) {
        self.events += 1;
        self.recorded_bytes += bytes;
    }

    fn apply(&mut self, event: Event, now: i64) -> Result<(), Refusal> {
        self.machine.apply(event, now).map(|commands| self.obey(commands, now))
    }

    fn obey(&mut self, commands: Vec<Command>, now: i64) {
        let mut batches = VecDeque::from([commands]);
        while let Some(commands) = batches.pop_front() {
            let spec = self.machine.spec().clone();
            commands.iter().for_each(|command| self.ledger.observe(&spec, command));
            for command in commands {
                match command {
                    Command::Dispatch(mut task) => {
                        task.key = format!("{}/{}", self.key, task.visit.number);
                        self.ready.insert(task.visit.number, self.ledger.call(&spec, task));
                    }
                    Command::Stop(step) if self.ready.remove(&step).is_some() => {
                        let never_began = Outcome::Thrown(Thrown::permanent("it was cancelled"));
                        batches.extend(self.machine.apply(Event::Finished(step, never_began), now));
                    }
                    Command::Stop(step) => self.stops.push(step),
                    Command::Record(step) => self.news.step(&step),
                    // The driver asks the machine for these.
                    Command::StartTimer(..) | Command::CancelTimer(_) | Command::Finish(_) => {}
                }
            }
        }
    }
}
