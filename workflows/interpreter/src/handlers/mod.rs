//! Doing the work of a dispatch node. Any host can use these.
//!
//! A [`Call`] goes in and an [`Outcome`] comes out. Both are JSON, and a handler keeps no state.

mod agent;
mod archive;
mod call;
mod captured;
mod chat;
mod eval;
mod gate;
mod http;
mod invoke;
mod judge;
mod key;
mod mcp;
mod mcp_failure;
mod preview;
mod push;
mod request;
mod retry;
mod sandboxed;
mod send;
mod step;
mod via_runner;

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use sandstep_protocol::{Client, ClientError};
use sandstep_workflow::spec::Action;
use sandstep_workflow::{
    Contract, Data, Finding, Outcome, Place, Step, Task, Thrown, Violation, Visit,
};
use tokio_util::sync::CancellationToken;

pub(crate) use archive::destination;
pub(crate) use judge::AGENT as JUDGE;
pub(crate) use key::causes;
pub(crate) use push::settings as push_settings;
pub use send::{PushGuard, Request};
pub(crate) use step::unfold;

use self::key::EndpointAccess;
use crate::catalog::{Endpoint, Unknown};
use crate::resources::{Resource, ResourceError};
use crate::{Call, Catalog, Facts};

/// Where a run's containers run. A spec cannot change it by writing to its context.
#[derive(Clone, Debug)]
pub struct RunnerAccess {
    /// The runner.
    pub client: Client,
    /// A connection in its policy.
    pub connection: String,
    /// The branch of a shell node that names none.
    pub branch: String,
    /// How long to wait for a runner that cannot be reached.
    pub outage_timeout: Duration,
    /// If this is set, no job pushes without its consent.
    pub push_guard: Option<Arc<dyn PushGuard>>,
}

/// The handlers of one run.
#[derive(Clone, Debug, Default)]
pub struct Handlers {
    /// A run with no container needs none.
    pub runner_access: Option<RunnerAccess>,
    /// What its nodes may name.
    pub catalog: Arc<Catalog>,
    /// Runs share cached results only if this is the same.
    pub connection: Option<String>,
    /// Its connection has no repository behind it.
    pub lacks_repository: bool,
}

/// Is told what a run does, as it does it.
pub trait Observer: Sync {
    /// A step began or changed.
    fn step(&self, _step: &Step) {}
    /// A step printed this.
    fn output(&self, _visit: &Visit, _text: &str) {}
    /// A step is held up by the runner, and will be sent again.
    fn delay(&self, _visit: &Visit, _cause: &ClientError) {}
    /// A model or a service failed, and will be asked again after a pause.
    fn retry(&self, _visit: &Visit, _cause: &str, _pause: Duration) {}
}

/// Ignores everything.
impl Observer for () {}

/// The runner stayed unreachable, so nobody knows how the step went. That is not the step's failure, so
/// it is not left to `onFail`.
#[derive(Debug, thiserror::Error)]
#[error("step {step} has no outcome: {cause}")]
pub struct RunnerLost {
    step: String,
    cause: Box<ClientError>,
}

impl Handlers {
    /// Does a call's work. Once `stop` is cancelled, it returns when the work has stopped.
    ///
    /// `inherited` says that an earlier process may have begun this very call. Its job is then
    /// joined, and a tool that writes is not called again. So pass `false` if it surely never began.
    pub async fn call(
        &self,
        call: &Call,
        inherited: bool,
        stop: &CancellationToken,
        observer: &dyn Observer,
    ) -> Result<Outcome, RunnerLost> {
        let Call { task, node, facts } = call;
        match Action::read(task.visit.node_type, node, &Place::node(&task.visit.node)) {
            Ok(action) => {
                Work { handlers: self, task, facts, inherited, stop, observer }.run(&action).await
            }
            Err(found) => {
                Ok(Outcome::Thrown(Thrown::permanent(format!("{}: {}", found.path, found.message))))
            }
        }
    }
}

/// Why a handler has no output.
enum HandlerError {
    Thrown(Thrown),
    Lost(RunnerLost),
}

impl HandlerError {
    /// Another attempt would end the same way.
    fn permanent(cause: impl ToString) -> Self {
        Self::Thrown(Thrown::permanent(cause))
    }

    /// Another attempt may go better.
    fn retryable(cause: impl ToString) -> Self {
        Self::Thrown(Thrown { permanent: false, ..Thrown::permanent(cause) })
    }

    fn cancelled() -> Self {
        Self::permanent(call::CANCELLED)
    }

    /// Gives it a flow's `cause_code`.
    fn with_code(self, code: &str) -> Self {
        match self {
            Self::Thrown(thrown) => Self::Thrown(Thrown { code: Some(code.into()), ..thrown }),
            lost => lost,
        }
    }

    /// Puts `subject` before the message.
    fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Thrown(thrown) => {
                Self::Thrown(Thrown { message: format!("{subject}: {}", thrown.message), ..thrown })
            }
            lost => lost,
        }
    }
}

impl From<Unknown> for HandlerError {
    fn from(unknown: Unknown) -> Self {
        Self::permanent(unknown)
    }
}

impl From<Finding> for HandlerError {
    fn from(found: Finding) -> Self {
        let place = found.file.map(|file| format!("{file}:{}: ", found.line));
        Self::permanent(place.unwrap_or_default() + &found.message).with_code("NOT_CONFIGURED")
    }
}

/// Refuses a value that does not fit its contract. `what` starts the message.
fn check_contract(
    contract: Option<&Contract>,
    value: &Data,
    what: &str,
) -> Result<(), HandlerError> {
    let checked = contract.map_or(Ok(()), |contract| contract.check(value));
    checked.map_err(|violation| {
        HandlerError::permanent(violation).about(what).with_code(Violation::CODE)
    })
}

/// Runs `work` on a blocking thread, since it may wait on a disk or on another process.
async fn on_disk<T: Send + 'static>(
    resource: &Resource,
    work: impl FnOnce(&Resource) -> Result<T, ResourceError> + Send + 'static,
) -> Result<T, HandlerError> {
    let resource = resource.clone();
    let done = tokio::task::spawn_blocking(move || work(&resource))
        .await
        .map_err(HandlerError::permanent)?;
    done.map_err(|error| HandlerError::permanent(error).with_code("RESOURCE_FAILED"))
}

/// One call under way. Each file here gives it the methods for one node type.
struct Work<'a> {
    handlers: &'a Handlers,
    task: &'a Task,
    facts: &'a Facts,
    inherited: bool,
    stop: &'a CancellationToken,
    observer: &'a dyn Observer,
}

impl Work<'_> {
    async fn run(&self, action: &Action) -> Result<Outcome, RunnerLost> {
        let output = match action {
            _ if self.stop.is_cancelled() => self.abandon().await,
            Action::Step(step) => self.step(step).await,
            typed => self.typed(typed, &self.task.inputs).await,
        };
        // A host stores the outcome before the machine sees it, and could not read this one back.
        let unkept = |limit| {
            HandlerError::permanent(format!("its output cannot be kept: {limit}"))
                .with_code("RESULT_TOO_LARGE")
        };
        match output.and_then(|output| output.bounded().map_err(unkept)) {
            Ok(output) => Ok(Outcome::Output(output)),
            Err(HandlerError::Thrown(thrown)) => Ok(Outcome::Thrown(thrown)),
            Err(HandlerError::Lost(lost)) => Err(lost),
        }
    }

    /// Does the work of any action but a `step` node, which may resolve to one of these.
    async fn typed(&self, action: &Action, inputs: &Data) -> Result<Data, HandlerError> {
        match action {
            Action::Agent(agent) => self.agent(agent, inputs).await,
            Action::Mcp(tool) => self.mcp(tool, inputs).await,
            Action::Eval(eval) => self.eval(eval, inputs).await,
            Action::Invoke(call, container) => {
                self.invoke(call, container.as_deref(), inputs).await
            }
            Action::Archive(archive) => self.archive(archive, inputs).await,
            Action::Shell(..) if self.facts.shows_patch => {
                let answer = self.sandboxed(sandboxed::Job::new(action, inputs)).await?;
                self.with_patch_preview(answer).await
            }
            other => self.sandboxed(sandboxed::Job::new(other, inputs)).await,
        }
    }

    /// The way to `url`, which is at this endpoint.
    async fn access<'a>(
        &self,
        endpoint: &'a Endpoint,
        url: &Url,
    ) -> Result<EndpointAccess<'a>, HandlerError> {
        let runner = self.handlers.runner_access.as_ref();
        self.until_stopped(EndpointAccess::to(endpoint, url, runner)).await?
    }

    fn runner_access(&self) -> Result<&RunnerAccess, HandlerError> {
        let runner_access = self.handlers.runner_access.as_ref();
        runner_access.ok_or_else(|| HandlerError::permanent("the run has no runner"))
    }

    fn catalog(&self) -> &Catalog {
        &self.handlers.catalog
    }

    /// Drops `work` when the step is stopped.
    async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, HandlerError> {
        self.stop.run_until_cancelled(work).await.ok_or_else(HandlerError::cancelled)
    }
}
