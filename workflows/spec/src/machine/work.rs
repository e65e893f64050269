//! Dispatch nodes: attempts, and what a failure leads to.

use std::collections::BTreeMap;

use super::env::resolve_env;
use super::fault::{Fault, resolve, resolve_all};
use super::state::{Blocked, Next, Thread};
use super::{
    Command, Ending, EventHandler, Failure, FailureCode, Outcome, Refusal, Status, Step, Task,
    Thrown, Visit,
};
use crate::spec::{Action, Handling, Kind, NodeType, OnError, OnFail};
use crate::{Data, PatchPreview, Rules};

impl EventHandler<'_> {
    pub(super) fn begin_work(
        &mut self,
        thread: &Thread,
        visit: &Visit,
        action: &Action,
        handling: &Handling,
    ) -> Result<Next, Fault> {
        let context = &thread.context;
        let rules = self.state.rules;
        let env = resolve_env(&handling.env, context, rules)?;
        let mut inputs = resolve_all(&handling.inputs, "inputs", context, rules)?;
        if let Action::Eval(eval) = action {
            let branch =
                eval.candidate_ref.as_ref().map(|b| resolve(b, "candidateRef", context, rules));
            inputs = Data::sparse([
                ("target", resolve(&eval.target, "target", context, rules)?),
                ("candidateRef", branch.transpose()?.map(Option::unwrap_or_default)),
            ]);
        }
        if let Action::Archive(_) = action {
            inputs = super::retry::archive_inputs(inputs, thread);
        }
        // A gate must not fall back to the run's own branch when its candidate went missing.
        if self.node(&visit.node).acts_as() == NodeType::Eval
            && handling.inputs.iter().any(|(name, _)| name == "candidateRef")
            && matches!(action, Action::Step(_))
            && inputs.get("candidateRef").is_none()
        {
            inputs.write(&["candidateRef"], Some(Data::Null)).map_err(Fault::Context)?;
        }
        Ok(self.dispatch(thread, visit.clone(), inputs, env, None))
    }

    fn dispatch(
        &mut self,
        thread: &Thread,
        visit: Visit,
        inputs: Data,
        env: BTreeMap<String, String>,
        first_attempt: Option<u64>,
    ) -> Next {
        self.record(Step::new(&visit, Status::Running));
        self.state.working.insert(visit.number, thread.id);
        let key = format!("{}/{}", self.state.id, visit.number);
        let task = Task { key, visit, inputs, env, first_attempt };
        self.commands.push(Command::Dispatch(task.clone()));
        Next::Pause(Blocked::Work(task))
    }

    pub(super) fn finished(&mut self, number: u64, mut outcome: Outcome) -> Result<(), Refusal> {
        let paused =
            self.state.working.remove(&number).and_then(|id| self.state.threads.remove(&id));
        let Some((mut thread, Blocked::Work(task))) = paused else {
            return Err(Refusal::NotWaiting(number));
        };
        if task.visit.node_type == NodeType::Shell {
            keep_patch_preview(&mut thread, &task.visit.node, &mut outcome);
        }
        let (step, thrown) = record_of_attempt(&task.visit, outcome);
        self.bookmark_attempt(&thread, &task, &step, thrown.as_ref());
        let next = match &self.node(&task.visit.node).kind {
            // An epilogue, whose output nothing reads.
            _ if thread.ended.is_some() => {
                self.record(step);
                Next::End(thrown.map_or(Ending::empty(Status::Success), |why| why.failure().into()))
            }
            Kind::Dispatch(_, handling) if !thread.stopping => {
                let visit = task.visit.clone();
                let next = self.handle(&mut thread, task, handling, step, thrown);
                next.unwrap_or_else(|fault| self.fail(&mut thread, &visit, fault))
            }
            _ => {
                // Work that got to its end first, such as a push, is on record as what it was.
                let status = if step.output.is_some() { step.status } else { Status::Cancelled };
                self.record(Step { status, ..step });
                Next::End(Ending::empty(Status::Cancelled))
            }
        };
        self.proceed(thread, next);
        Ok(())
    }

    pub(super) fn handle(
        &mut self,
        thread: &mut Thread,
        task: Task,
        handling: &Handling,
        step: Step,
        thrown: Option<Thrown>,
    ) -> Result<Next, Fault> {
        let output = step.output.clone();
        let error = step.error.clone();
        let threw = thrown.is_some();
        let refusal = output.as_ref().and_then(|output| output.get("refusedByPolicy"));
        let is_refused = self.state.rules >= Rules::V2 && refusal == Some(&Data::Bool(true));
        let permanent = is_refused || thrown.as_ref().is_some_and(|why| why.permanent);
        let skips =
            threw && handling.on_error == OnError::Continue && handling.on_failure.is_none();
        self.record(if skips { Step { status: Status::Skipped, ..step } } else { step });

        let Task { visit, inputs, env, first_attempt, .. } = task;
        let has_retry = matches!(handling.on_fail, OnFail::Retry(most) if visit.attempt <= most);
        if error.is_some() && has_retry && !permanent && !skips {
            let first_attempt = first_attempt.or(Some(visit.number));
            let retry = Visit { number: self.next_number(), attempt: visit.attempt + 1, ..visit };
            return Ok(self.dispatch(thread, retry, inputs, env, first_attempt));
        }

        if let (Some(thrown), Some(catch)) = (thrown, &self.node(&visit.node).catch) {
            return Ok(catch.raise(thread, thrown.failure()));
        }

        let output = output.unwrap_or_default();
        thread.write_node_field(&visit.node, "output", Some(output.clone()))?;
        // Also clears the error of an earlier visit, which would make this one look failed.
        let kept = error.as_deref().filter(|_| threw || handling.on_failure.is_some());
        thread.write_node_field(&visit.node, "error", kept.map(Data::from))?;
        Ok(match (error, &handling.on_failure) {
            (Some(_), Some(detour)) => Next::detour(detour),
            (Some(error), None) if !skips && handling.on_fail != OnFail::Warn => {
                Next::End(Ending::failure(&visit.node, error))
            }
            _ => {
                if let Some(path) = &handling.store_as {
                    thread.write(path, Some(output))?;
                }
                Next::along(handling.next.as_ref())
            }
        })
    }
}

impl Thrown {
    fn failure(self) -> Failure {
        let code = self.code.as_deref().unwrap_or("DISPATCH_FAILED");
        Failure::new(FailureCode::StepFailed, &self.message).caused_by(code)
    }
}

/// Replaces the preview of the node's last attempt, also when this one has none.
fn keep_patch_preview(thread: &mut Thread, node: &str, outcome: &mut Outcome) {
    thread.patches.remove(node);
    if let Outcome::Output(output) = outcome
        && let Some(preview) = PatchPreview::take_from(output)
    {
        thread.patches.insert(node.to_owned(), preview);
    }
}

/// The attempt's record, and why it has no output, if so.
fn record_of_attempt(visit: &Visit, outcome: Outcome) -> (Step, Option<Thrown>) {
    let output = match outcome {
        Outcome::Output(output) => output
            .bounded()
            .map_err(|limit| Thrown::permanent(format!("its output cannot be kept: {limit}"))),
        Outcome::Thrown(thrown) => Err(thrown),
    };
    match output {
        Err(thrown) => (
            Step { job_id: thrown.job_id.clone(), ..Step::failed(visit, &thrown.message) },
            Some(thrown),
        ),
        Ok(output) => {
            let text = |key| output.get(key).and_then(Data::as_str);
            let step = match output.get("passed") {
                Some(Data::Bool(false)) => {
                    Step::failed(visit, text("summary").unwrap_or("it did not pass"))
                }
                _ => Step::new(visit, Status::Success),
            };
            (Step { job_id: text("jobId").map(String::from), output: Some(output), ..step }, None)
        }
    }
}
