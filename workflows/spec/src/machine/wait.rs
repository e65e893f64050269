//! Waiting for signals and for people.

use std::collections::{BTreeSet, VecDeque};

use jiff::Timestamp;

use super::fault::{Fault, resolve};
use super::state::{Blocked, Next, Thread};
use super::{Command, EventHandler, Refusal, Status, Step, Visit};
use crate::spec::{Action, Approval, Heading, Human, Kind, NodeId, Signal, WaitLimit};
use crate::{Answer, AnswerError, Ask, BuiltIn, Data, Question, Reply, Rules};

const MAX_QUEUED: usize = 1000;

impl EventHandler<'_> {
    pub(super) fn listen(
        &mut self,
        thread: &mut Thread,
        visit: &Visit,
        signal: &Signal,
        wait_limit: &WaitLimit,
    ) -> Result<Next, Fault> {
        let name = &*signal.name;
        let deadline = self.deadline(thread, wait_limit)?;
        let step = Step { signal: Some(name.into()), ..Step::new(visit, Status::Waiting) };
        if deadline <= self.now {
            return Ok(self.give_up(Step {
                status: Status::TimedOut,
                deadline_ms: Some(deadline),
                ..step
            }));
        }
        let queued = self.state.queued.get_mut(name).and_then(VecDeque::pop_front);
        Ok(match queued.or_else(|| self.state.early.remove(name)) {
            Some(payload) => self.receive(thread, step, payload, Some(&signal.on_receive)),
            None => self.begin_wait(thread, step, deadline),
        })
    }

    pub(super) fn deadline(&self, thread: &Thread, wait_limit: &WaitLimit) -> Result<i64, Fault> {
        let relative = self.now.saturating_add(wait_limit.timeout.millis());
        let Some(until) = &wait_limit.until else { return Ok(relative) };
        let value = until
            .evaluate(&thread.context)
            .map_err(|error| Fault::Expression("until".into(), error))?;
        let moment = match &value {
            Some(Data::Number(seconds)) => {
                Timestamp::from_millisecond((seconds.as_f64() * 1000.0) as i64).ok()
            }
            Some(Data::Text(text)) => text.trim().parse().ok(),
            _ => None,
        };
        let moment =
            moment.ok_or_else(|| Fault::Deadline(value.unwrap_or_default().to_string()))?;
        Ok(relative.min(moment.as_millisecond()))
    }

    pub(super) fn ask(
        &mut self,
        thread: &Thread,
        visit: &Visit,
        human: &Human,
        heading: &Heading,
        wait_limit: &WaitLimit,
    ) -> Result<Next, Fault> {
        let (ask, shown) = match human {
            Human::Approval(approval) => {
                let approvers = approvers(approval, &thread.context, self.state.rules)?;
                let may_request_changes = approval.on_request_changes.is_some();
                (Ask::Approval { approvers, may_request_changes }, approval.context_from.as_ref())
            }
            Human::Decision(decision) => (
                Ask::Decision { options: decision.options.to_vec() },
                decision.context_from.as_ref(),
            ),
            Human::Input(input) => (Ask::Input { fields: input.fields.to_vec() }, None),
            Human::Review(review) => (Ask::Review, Some(&review.content_from)),
        };
        let patch_from = heading.patch_from.as_deref();
        let mut patch = patch_from.and_then(|node| thread.patches.get(node)).cloned();
        if let Human::Approval(approval) = human
            && let Some(target) = patch.as_mut().and_then(|patch| patch.target.as_mut())
            && let Some(branch) = self.branch_of_push(&approval.on_approve, &thread.context)
        {
            target.branch = branch;
        }
        let mut question = Question {
            title: heading.title.to_string(),
            description: heading.description.as_deref().map(String::from),
            content: shown.and_then(|path| path.read(&thread.context)),
            patch_from: patch_from.map(String::from),
            patch: patch.map(Box::new),
            ask,
            challenge: None,
            answers: Vec::new(),
        };
        if let Some(signed) = &self.state.signed_answers {
            question.challenge = Some(signed.challenge(visit.number, self.now, &question));
        }
        let step = Step { question: Some(question), ..Step::new(visit, Status::Waiting) };
        Ok(self.begin_wait(thread, step, self.deadline(thread, wait_limit)?))
    }

    /// The branch that a node will push to, if it is a `pushPatch` step that names its own.
    fn branch_of_push(&self, id: &str, context: &Data) -> Option<String> {
        let node = self.node(id);
        let Kind::Dispatch(_, handling) = &node.kind else { return None };
        let Action::Step(step) = node.action()? else { return None };
        if BuiltIn::of(node) != Some(BuiltIn::PushPatch) {
            return None;
        }
        if let Some(branch) = step.config.as_ref().and_then(|config| config.get("branch")?.as_str())
        {
            return Some(branch.to_owned());
        }
        let (_, binding) = handling.inputs.iter().find(|(name, _)| *name == "branch")?;
        resolve(binding, "branch", context, self.state.rules).ok()??.as_str().map(String::from)
    }

    pub(super) fn timed_out(&mut self, number: u64) -> Result<(), Refusal> {
        let (thread, step) = self.wake(number)?;
        self.bookmark_wait(&thread, &step);
        let slept = matches!(self.node(&step.visit.node).kind, Kind::Sleep(_));
        let status = if slept { Status::Success } else { Status::TimedOut };
        let next = self.give_up(Step { status, ..step });
        self.proceed(thread, next);
        Ok(())
    }

    pub(super) fn signalled(&mut self, name: String, payload: Data) -> Result<(), Refusal> {
        let payload = payload.bounded()?;
        let Some(&number) = self.state.listeners.get(&name).and_then(BTreeSet::first) else {
            return self.keep(name, payload);
        };
        let (mut thread, step) = self.wake(number)?;
        let edge = match &self.node(&step.visit.node).kind {
            Kind::Signal(signal, _) => Some(&signal.on_receive),
            _ => None,
        };
        let next = self.receive(&mut thread, step, payload, edge);
        self.proceed(thread, next);
        Ok(())
    }

    /// Only names that the spec has are kept, which bounds them and shows a sender's typo.
    fn keep(&mut self, name: String, payload: Data) -> Result<(), Refusal> {
        let known = self.spec.nodes().values().filter_map(|node| match &node.kind {
            Kind::Signal(signal, _) => Some(signal),
            _ => None,
        });
        let queues = known.clone().any(|signal| signal.queues);
        let known: BTreeSet<&str> = known.map(|signal| &*signal.name).collect();
        if !known.contains(&*name) {
            let list =
                if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
            return Err(Refusal::UnknownSignal(name, list));
        }
        if !queues {
            self.state.early.insert(name, payload);
            return Ok(());
        }
        let held = self.state.queued.values().flatten().chain([&payload]);
        let bytes: usize = held.clone().map(|payload| payload.extent().0).sum();
        if held.count() > MAX_QUEUED || bytes > Data::MAX_BYTES {
            return Err(Refusal::QueueFull(MAX_QUEUED));
        }
        self.state.queued.entry(name).or_default().push_back(payload);
        Ok(())
    }

    pub(super) fn answered(&mut self, number: u64, answer: Answer) -> Result<(), Refusal> {
        let paused = self.state.waiting.get(&number).and_then(|id| self.state.threads.get_mut(id));
        let Some((_, Blocked::Wait(step))) = paused else {
            return Err(Refusal::NotWaiting(number));
        };
        let question = step.question.as_mut().ok_or(Refusal::NotWaiting(number))?;
        let answer = match &self.state.signed_answers {
            Some(signed) => signed.verify(question, answer, self.now)?,
            None => Answer { signature: None, ..answer },
        };
        let answer = self.state.rules.precision().of_answer(answer);
        let unmatched = match question.check(&answer) {
            Ok(()) => None,
            Err(error @ AnswerError::NoSuchOption(..)) => Some(error.to_string()),
            Err(error) => return Err(error.into()),
        };
        question.answers.push(answer.clone());
        if let (Ask::Approval { approvers, .. }, Reply::Approve) = (&question.ask, &answer.reply)
            && question.answers.len() < *approvers
        {
            self.commands.push(Command::Record(step.clone()));
            return Ok(());
        }
        let (mut thread, step) = self.wake(number)?;
        let next = match (&self.node(&step.visit.node).kind, unmatched) {
            (Kind::Human(human, ..), None) => {
                let response = response(&answer, self.state.rules);
                self.receive(&mut thread, step, response, route(human, &answer.reply))
            }
            (_, error) => self.give_up(Step { status: Status::Failed, error, ..step }),
        };
        self.proceed(thread, next);
        Ok(())
    }

    pub(super) fn begin_wait(&mut self, thread: &Thread, step: Step, deadline: i64) -> Next {
        let number = step.visit.number;
        let step = Step { deadline_ms: Some(deadline), ..step };
        self.state.waiting.insert(number, thread.id);
        self.state.timers.insert((deadline, number));
        if let Some(name) = &step.signal {
            self.state.listeners.entry(name.clone()).or_default().insert(number);
        }
        self.record(step.clone());
        self.commands.push(Command::StartTimer(number, deadline));
        Next::Pause(Blocked::Wait(Box::new(step)))
    }

    pub(super) fn end_wait(&mut self, step: &Step) {
        let number = step.visit.number;
        self.state.waiting.remove(&number);
        self.state.timers.remove(&(step.deadline_ms.unwrap_or_default(), number));
        if let Some(listeners) =
            step.signal.as_ref().and_then(|name| self.state.listeners.get_mut(name))
        {
            listeners.remove(&number);
        }
        self.commands.push(Command::CancelTimer(number));
    }

    fn wake(&mut self, number: u64) -> Result<(Thread, Step), Refusal> {
        let paused = self.state.waiting.get(&number).and_then(|id| self.state.threads.remove(id));
        let Some((thread, Blocked::Wait(step))) = paused else {
            return Err(Refusal::NotWaiting(number));
        };
        self.end_wait(&step);
        Ok((thread, *step))
    }

    fn receive(
        &mut self,
        thread: &mut Thread,
        step: Step,
        value: Data,
        edge: Option<&NodeId>,
    ) -> Next {
        let store_as = self.node(&step.visit.node).store_as();
        let written = thread
            .write_node_field(&step.visit.node, "output", Some(value.clone()))
            .and_then(|()| store_as.map_or(Ok(()), |path| thread.write(path, Some(value.clone()))));
        if let Err(fault) = written {
            return self.fail(thread, &step.visit, fault);
        }
        self.record(Step { status: Status::Success, output: Some(value), ..step });
        Next::along(edge)
    }

    fn give_up(&mut self, step: Step) -> Next {
        let wait_limit = self.node(&step.visit.node).wait_limit();
        self.record(step);
        Next::along(wait_limit.map(|wait_limit| &wait_limit.on_timeout))
    }
}

/// A count that cannot be read is a failure: falling back to 1 would drop a second pair of eyes.
fn approvers(approval: &Approval, context: &Data, rules: Rules) -> Result<usize, Fault> {
    let Some(binding) = &approval.approver_count else { return Ok(1) };
    let value = resolve(binding, "approverCount", context, rules)?;
    let found = match &value {
        Some(Data::Number(number)) => number.to_string(),
        other => Data::kind(other.as_ref()).into(),
    };
    let count = value.as_ref().and_then(Approval::count_of);
    count.ok_or(Fault::Approvers(Approval::MAX_APPROVERS, found))
}

/// The edge of an answer that fits its question.
fn route<'a>(human: &'a Human, reply: &Reply) -> Option<&'a NodeId> {
    match (human, reply) {
        (Human::Approval(approval), Reply::Approve) => Some(&approval.on_approve),
        (Human::Approval(approval), Reply::RequestChanges) => approval.on_request_changes.as_ref(),
        (Human::Approval(approval), _) => Some(&approval.on_reject),
        (Human::Decision(decision), _) => {
            let is_chosen = |value: &str| matches!(reply, Reply::Choose(chosen) if chosen == value);
            decision
                .options
                .iter()
                .find(|choice| is_chosen(&choice.value))
                .map(|choice| &choice.next)
        }
        (Human::Input(input), _) => Some(&input.on_submit),
        (Human::Review(review), _) => Some(&review.on_submit),
    }
}

/// What the workflow sees of an answer. The comment on a yes stays in the record.
fn response(answer: &Answer, rules: Rules) -> Data {
    let note = answer.note().map(Data::from);
    let (action, value, comment) = match &answer.reply {
        Reply::Approve => (Some("approve"), None, None),
        Reply::Reject => (Some("reject"), None, note.filter(|_| rules >= Rules::V2)),
        Reply::RequestChanges => (Some("request_changes"), None, note),
        Reply::Choose(value) => (None, Some(value.as_str().into()), None),
        Reply::Form(answers) => (None, Some(answers.clone()), None),
        Reply::Reviewed => (None, note, None),
    };
    Data::sparse([
        ("action", action.map(Data::from)),
        ("value", value),
        ("comment", comment),
        ("resolvedBy", Some(answer.by.as_str().into())),
    ])
}
