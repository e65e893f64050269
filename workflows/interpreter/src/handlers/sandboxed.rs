//! Runs a container for a node of any type: builds the runner's request, sends it, and checks the result.

use sandstep_protocol::{ClientError, ContainerRequest};
use sandstep_workflow::spec::{Action, NodeType};
use sandstep_workflow::{Contract, Data, Outcome, Thrown};

use super::call::{self, Attempt};
use super::send::Request;
use super::{HandlerError, RunnerLost, Work, check_contract, request};

const KEY_CONFLICT: &str = "IDEMPOTENCY_CONFLICT";
const CHECKOUT_FAILED: &str = "CHECKOUT_FAILED";

/// One container to run.
pub struct Job<'a> {
    /// A shell or a container step.
    pub action: &'a Action,
    pub inputs: &'a Data,
    /// A container step gets a checkout.
    pub checkout: bool,
    /// The branch, tag or commit of that checkout, if not the run's branch.
    pub branch: Option<&'a str>,
    /// Which of its task's jobs it is, when there are several.
    pub part: Option<usize>,
    /// Its result may have no key twice.
    pub strict: bool,
}

impl<'a> Job<'a> {
    pub fn new(action: &'a Action, inputs: &'a Data) -> Self {
        Self { action, inputs, checkout: false, branch: None, part: None, strict: false }
    }
}

/// Checks an answer's `result` against the contract. A refusal names the job that has the result.
pub(super) fn check_result(
    answer: Data,
    contract: Option<&Contract>,
    what: &str,
) -> Result<Data, HandlerError> {
    match check_contract(contract, answer.get("result").unwrap_or(&Data::Null), what) {
        Err(HandlerError::Thrown(thrown)) => {
            let job_id = answer.get("jobId").and_then(Data::as_str).map(String::from);
            Err(HandlerError::Thrown(Thrown { job_id, ..thrown }))
        }
        other => other.map(|()| answer),
    }
}

fn threw(outcome: &Result<Outcome, ClientError>, code: &str) -> bool {
    matches!(outcome, Ok(Outcome::Thrown(thrown)) if thrown.code.as_deref() == Some(code))
}

impl Work<'_> {
    /// Gives the runner's answer.
    pub(super) async fn sandboxed(&self, job: Job<'_>) -> Result<Data, HandlerError> {
        let Self { handlers, task, stop, observer, .. } = *self;
        if handlers.lacks_repository && (job.checkout || job.action.has_own_checkout()) {
            return Err(HandlerError::permanent(
                "it needs a checkout, and the run has no repository",
            ));
        }
        let runner_access = self.runner_access()?;
        let mut request = match job.action {
            Action::Shell(shell, sandbox) => {
                request::shell(shell, sandbox, job.inputs, task, runner_access)?
            }
            Action::Container(step, sandbox) => {
                check_contract(
                    step.input_schema.as_ref(),
                    job.inputs,
                    "its inputs do not fit inputSchema",
                )?;
                let branch = job.checkout.then(|| job.branch.unwrap_or(&runner_access.branch));
                request::container(step, sandbox, job.inputs, branch, task, runner_access).map_err(
                    |error| HandlerError::permanent(format!("its inputs cannot be sent: {error}")),
                )?
            }
            _ => return Err(HandlerError::permanent("it has no container to run")),
        };
        let part = job.part.map(|part| format!("/{part}")).unwrap_or_default();
        let key = format!("{}{part}", task.key);
        if let Request::Shell(shell) = &mut request
            && shell.push != Some(false)
        {
            // The push of an earlier attempt may have landed unconfirmed, or may yet land.
            shell.commit_key = task.key_of_first_attempt().map(|first| first + &part);
        }
        let contract = match job.action {
            Action::Container(step, _) => step.output_schema.as_ref(),
            _ => None,
        };
        let strict = job.strict || contract.is_some();
        let send = async |request, key| {
            let attempt = Attempt { runner_access, request, key, task, strict, stop, observer };
            attempt.run_to_completion(self.inherited).await
        };
        let outcome = match request {
            Request::Container(request) if request.checkout_fallback.is_some() => {
                let mut outcome = send(Request::Container(request.clone()), key.clone()).await;
                // Version 0.1.0 sent no `checkoutFallback`, and may have begun this task. Its job
                // is joined as it was asked for, and left for a new one if it needs the fallback.
                if threw(&outcome, KEY_CONFLICT) {
                    let earlier = ContainerRequest { checkout_fallback: None, ..request.clone() };
                    outcome = send(Request::Container(earlier), key.clone()).await;
                    if threw(&outcome, CHECKOUT_FAILED) {
                        outcome = send(Request::Container(request), format!("{key}/base")).await;
                    }
                }
                outcome
            }
            request => send(request, key).await,
        };
        check_result(
            self.output_or_error(outcome)?,
            contract,
            "its result does not fit outputSchema",
        )
    }

    /// Stops the job that an earlier process may have left. It needs no catalog, so that a run can
    /// be cancelled when its catalog has changed or gone.
    pub(super) async fn abandon(&self) -> Result<Data, HandlerError> {
        let Some(runner_access) = self.handlers.runner_access.as_ref().filter(|_| self.inherited)
        else {
            return Err(HandlerError::cancelled());
        };
        let answer =
            self.output_or_error(call::abandon_with_retries(runner_access, self.task).await)?;
        match self.task.visit.node_type {
            NodeType::Shell | NodeType::ContainerStep => Ok(answer),
            NodeType::Step if answer.get("committedSha").is_some() => Ok(answer),
            _ => Err(HandlerError::cancelled()),
        }
    }

    pub(super) fn output_or_error(
        &self,
        outcome: Result<Outcome, ClientError>,
    ) -> Result<Data, HandlerError> {
        match outcome {
            Ok(Outcome::Output(output)) => Ok(output),
            Ok(Outcome::Thrown(thrown)) => Err(HandlerError::Thrown(thrown)),
            Err(cause) => Err(HandlerError::Lost(RunnerLost {
                step: self.task.visit.name(),
                cause: cause.into(),
            })),
        }
    }
}
