//! A run's state machine, and what it has asked for that the driver has yet to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::OnceLock;
use std::time::Duration;

use sandstep_interpreter::{Call, FactTracker, Notice, job_to_push, pushes_patches};
use sandstep_workflow::{
    Answer, Command, Data, Event, Machine, NoRetry, Outcome, Refusal, Rules, Start, State, Status,
    Step, Strict, Thrown, Tracer,
};
use sandstep_workflow_cli::RunReport;
use serde::{Deserialize, Serialize};
use temporalio_common::data_converters::RawValue;

use super::patch_homes::{PatchHome, PatchHomes};
use super::retry::{RetryClaim, RetryOffer};
use super::view::NewsFeed;
use super::workflow_input::{CarriedRun, WorkflowInput, WorkflowInputError};
use crate::activities::{NodeInput, NodeResult};
use crate::payload::{self, PayloadError};

/// A command that replays a run to get its trace sets this. The SDK makes the workflow, and has no
/// way to pass it anything but its argument.
pub static TRACER: OnceLock<Tracer> = OnceLock::new();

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
    workflow_input: WorkflowInput,
    /// What idempotency keys start with. A workflow's id would not do: it can be used again.
    key: String,
    machine: Machine,
    fact_tracker: FactTracker,
    /// Work that has no activity yet, by step.
    ready: BTreeMap<u64, Call>,
    /// Steps whose activities are to be cancelled.
    pub stops: Vec<u64>,
    /// The steps whose questions are open, and whose notices have not been delivered.
    pub unnotified: BTreeSet<u64>,
    /// Stays empty unless the spec has a `pushPatch` step.
    patch_homes: PatchHomes,
    pub worker_timeout: Duration,
    pub machine_wait: Duration,
    pub news: NewsFeed,
    /// How many messages, outcomes and deadlines this history has seen.
    pub events: u64,
    /// The size of their payloads, and of those of the activities.
    pub recorded_bytes: usize,
    /// Why this host cannot go on, whatever the machine says.
    pub failure: Option<String>,
    /// Why the run may not begin, unless an earlier release began it.
    pub misspelt_guard: Option<WorkflowInputError>,
    /// For a retry, what a worker has yet to confirm before the run may do anything.
    pub unconfirmed: Option<RetryClaim>,
}

impl Run {
    /// `execution` is Temporal's id for this history. `first_execution` stays the same after a reset.
    /// A run that is carried over from an earlier history keeps the rules that it has.
    pub fn begin(
        workflow_input: WorkflowInput,
        id: &str,
        execution: &str,
        first_execution: &str,
        rules: Rules,
        now: i64,
    ) -> Result<Self, WorkflowInputError> {
        let (spec, misspelt_guard) = workflow_input.spec()?;
        let misspelt_guard = misspelt_guard.filter(|_| !workflow_input.is_carrying());
        let carried = workflow_input.carried()?;
        let unconfirmed = RetryClaim::of(&workflow_input);
        if unconfirmed.is_some() && carried.is_none() {
            return Err(WorkflowInputError::NotFailed);
        }
        let tracer = TRACER.get().cloned();
        let patch_homes = carried.as_ref().map(|run| run.patch_homes.clone()).unwrap_or_default();
        let unnotified = carried.as_ref().map(|run| run.unnotified.clone()).unwrap_or_default();
        let (machine, commands, key, fact_tracker, news) = match carried {
            Some(CarriedRun { key, state, fact_tracker, news, latest, .. }) => {
                let machine = Machine::restore(spec, state).traced(tracer);
                let commands = machine.outstanding();
                (machine, commands, key, fact_tracker, NewsFeed::resume(news, latest))
            }
            None => {
                let start = Start { rules, ..workflow_input.start(id, first_execution, &spec)? };
                let (machine, commands) = Machine::start_traced(spec, start, now, tracer)?;
                (
                    machine,
                    commands,
                    execution.to_owned(),
                    FactTracker::default(),
                    NewsFeed::default(),
                )
            }
        };
        let mut run = Self {
            id: id.to_owned(),
            worker_timeout: workflow_input.worker_timeout()?,
            machine_wait: workflow_input.machine_wait()?,
            patch_homes,
            unnotified,
            workflow_input,
            key,
            machine,
            fact_tracker,
            ready: BTreeMap::new(),
            stops: Vec::new(),
            news,
            events: 0,
            recorded_bytes: 0,
            failure: None,
            misspelt_guard,
            unconfirmed,
        };
        run.execute(commands, now);
        if run.unconfirmed.is_some() {
            run.apply(Event::Retry, now).map_err(|_| WorkflowInputError::NotFailed)?;
        }
        Ok(run)
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The run's status and result. A result too large for a payload becomes a failure.
    pub fn run_report(&self) -> RunReport {
        let run_report = RunReport::of(&self.id, &self.machine);
        let unsendable = || {
            let error = payload::write(&run_report).err()?;
            Some(format!(
                "it ended as {}, but its result cannot be kept: {error}",
                run_report.status
            ))
        };
        match self.failure.clone().or_else(unsendable) {
            None => run_report,
            Some(error) => run_report.over_limit(error),
        }
    }

    /// Temporal does not say when a signal was sent. One that it took while every worker was away
    /// may have been in time, so it wins over a deadline that has not fired.
    pub fn signal(&mut self, message: &RawValue, now: i64) -> Result<(), MessageError> {
        self.count_event(payload::size(message));
        let Signal { name, payload } = payload::read(&message.payloads)?;
        Ok(self.apply(Event::Signal(name, payload), now)?)
    }

    /// An update is never stored for later, so a late answer is known to be late.
    pub fn answer(&mut self, message: &RawValue, now: i64) -> Result<(), MessageError> {
        self.count_event(payload::size(message));
        let Reply { step, answer } = payload::read(&message.payloads)?;
        self.expire(now);
        let asking = self.machine.waits().find(|waiting| waiting.visit.number == step);
        if let Some(question) = asking.and_then(|step| step.question.as_ref()) {
            // The machine would take a misspelt option, and go on as if nobody had answered.
            question.check_reply(&answer).map_err(Refusal::from)?;
        }
        Ok(self.apply(Event::Answer(step, answer), now)?)
    }

    /// Fires each deadline up to `now` at its own time, so that the next wait begins on time too.
    pub fn expire(&mut self, now: i64) {
        while let Some((at, step)) = self.machine.next_timer().filter(|(at, _)| *at <= now)
            && self.apply(Event::TimerFired(step), at).is_ok()
        {
            self.count_event(0);
        }
    }

    pub fn cancel(&mut self, now: i64) {
        // Only a run that has ended refuses.
        _ = self.apply(Event::Cancel, now);
    }

    pub fn finished(&mut self, step: u64, result: NodeResult, bytes: usize, now: i64) {
        self.count_event(bytes);
        if result.runner_queue.is_some() && pushes_patches(self.machine.spec()) {
            self.patch_homes.record(&result);
        }
        _ = self.apply(Event::Finished(step, result.outcome), now);
        self.news.locate(step, result.machine);
    }

    /// The oldest work that is ready, if its activity's argument is at most `room` bytes.
    pub fn next_activity(&mut self, room: usize, now: i64) -> Option<(Call, RawValue)> {
        loop {
            let (step, call) = self.ready.pop_first()?;
            let node_input = NodeInput { call, settings: self.workflow_input.settings(&self.id) };
            match payload::write(&node_input) {
                Ok(argument) if payload::size(&argument) <= room => {
                    self.recorded_bytes += payload::size(&argument);
                    return Some((node_input.call, argument));
                }
                Ok(_) => {
                    self.ready.insert(step, node_input.call);
                    return None;
                }
                Err(_) if let Some(lighter) = node_input.call.without_values() => {
                    self.ready.insert(step, lighter);
                }
                Err(error) => {
                    let result = NodeResult::thrown(format!("its inputs cannot be sent: {error}"));
                    self.finished(step, result, 0, now);
                }
            }
        }
    }

    /// The one runner that can do this call, if it pushes a stored patch.
    pub fn home_of(&self, call: &Call) -> Option<PatchHome> {
        self.patch_homes.of(&job_to_push(self.machine.spec(), &call.task)?).cloned()
    }

    /// The argument of the activity that sends the notice of a step's question.
    pub fn notice(&mut self, step: u64) -> Option<RawValue> {
        let asking = self.machine.waits().find(|waiting| waiting.visit.number == step)?;
        let notice = Notice::of(&self.id, self.machine.spec().name(), asking)?;
        let argument = payload::write(&notice).ok()?;
        self.recorded_bytes += payload::size(&argument);
        Some(argument)
    }

    /// The argument of a new history. No activity may be under way.
    pub fn carry(&self) -> Result<RawValue, WorkflowInputError> {
        let write = |state| {
            let workflow_input = self.carrying(state)?;
            payload::write(&workflow_input).map_err(|error| std::io::Error::other(error).into())
        };
        // That the run goes on matters more than that it could be retried.
        let state = self.machine.state();
        write(state.clone()).or_else(|_: WorkflowInputError| write(state.without_bookmarks()))
    }

    /// What a retry of this run would begin with. `execution` is Temporal's id for this history.
    pub fn retry_offer(&self, execution: &str) -> RetryOffer {
        if let Some(claim) = &self.unconfirmed {
            return RetryOffer::AskEarlier(claim.execution.clone());
        }
        let offer = || {
            let reruns = self.machine.reruns().map_err(|why| match (why, &self.failure) {
                (NoRetry::Unfinished(_), Some(failure)) => failure.clone(),
                (NoRetry::Unfinished(_), None) => "Temporal ended it, and no step failed".into(),
                (why, _) => why.to_string(),
            })?;
            let argument = self.carrying(self.machine.state().clone());
            let mut argument = Box::new(argument.map_err(|error| error.to_string())?);
            argument.retry_of = Some(execution.to_owned());
            Ok(RetryOffer::Ready { argument, reruns })
        };
        offer().unwrap_or_else(RetryOffer::Refused)
    }

    fn carrying(&self, state: State) -> Result<WorkflowInput, WorkflowInputError> {
        self.workflow_input.carrying(&CarriedRun {
            key: self.key.clone(),
            state,
            fact_tracker: self.fact_tracker.clone(),
            news: self.news.count(),
            latest: self.news.after(0).into_iter().cloned().collect(),
            patch_homes: self.patch_homes.clone(),
            unnotified: self.unnotified.clone(),
        })
    }

    /// A question is recorded when it opens, after each approval that is not the last, and at its end.
    fn track_question(&mut self, step: &Step) {
        let Some(question) = &step.question else { return };
        if step.status != Status::Waiting {
            self.unnotified.remove(&step.visit.number);
        } else if question.answers.is_empty() {
            self.unnotified.insert(step.visit.number);
        }
    }

    fn count_event(&mut self, bytes: usize) {
        self.events += 1;
        self.recorded_bytes += bytes;
    }

    fn apply(&mut self, event: Event, now: i64) -> Result<(), Refusal> {
        self.machine.apply(event, now).map(|commands| self.execute(commands, now))
    }

    fn execute(&mut self, commands: Vec<Command>, now: i64) {
        let mut batches = VecDeque::from([commands]);
        while let Some(commands) = batches.pop_front() {
            let spec = self.machine.spec().clone();
            for command in &commands {
                self.fact_tracker.observe(&spec, command);
            }
            for command in commands {
                match command {
                    Command::Dispatch(mut task) => {
                        task.key = format!("{}/{}", self.key, task.visit.number);
                        self.ready.insert(task.visit.number, self.fact_tracker.call(&spec, task));
                    }
                    Command::Stop(step) if self.ready.remove(&step).is_some() => {
                        let never_began = Outcome::Thrown(Thrown::permanent("it was cancelled"));
                        batches.extend(self.machine.apply(Event::Finished(step, never_began), now));
                    }
                    Command::Stop(step) => self.stops.push(step),
                    Command::Record(step) => {
                        self.track_question(&step);
                        self.news.step(&step);
                    }
                    // The driver asks the machine for these.
                    Command::StartTimer(..) | Command::CancelTimer(_) | Command::Finish(_) => {}
                }
            }
        }
    }
}
