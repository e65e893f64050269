//! Doing the work of a dispatch node. Any host can use these.

mod call;
mod request;

use std::time::Duration;

use sandstep_protocol::{Client, ClientError};
use sandstep_workflow::spec::Action;
use sandstep_workflow::{Outcome, Step, Task, Thrown, Visit};
use tokio_util::sync::CancellationToken;

use call::Attempt;

/// Where a run's containers run. A spec cannot change it by writing to its context.
#[derive(Clone, Debug)]
pub struct Workplace {
    /// The runner.
    pub client: Client,
    /// A connection in its policy.
    pub connection: String,
    /// The branch of a shell node that names none.
    pub branch: String,
    /// How long to wait for a runner that is away.
    pub patience: Duration,
}

/// The handlers of one run.
#[derive(Clone, Debug, Default)]
pub struct Handlers {
    /// A run with no container node needs none.
    pub workplace: Option<Workplace>,
}

/// Hears what a run does, as it does it.
pub trait Observer: Sync {
    /// A step began or changed.
    fn step(&self, _step: &Step) {}
    /// A step printed this.
    fn output(&self, _visit: &Visit, _text: &str) {}
    /// A step is held up by the runner, and will be sent again.
    fn delay(&self, _visit: &Visit, _cause: &ClientError) {}
}

/// Hears nothing.
impl Observer for () {}

/// The runner stayed away, so nobody knows how the step went. That is not the step's failure: an
/// `onFail` retry has a new key, and could push a second time.
#[derive(Debug, thiserror::Error)]
#[error("step {step} has no outcome: {cause}")]
pub struct RunnerLost {
    step: String,
    cause: Box<ClientError>,
}

impl Handlers {
    /// Whether [`run`](Self::run) can do this kind of work.
    pub fn supports(action: &Action) -> bool {
        matches!(action, Action::Shell(..) | Action::Container(..))
    }

    /// Does a task's work. Once `stop` is cancelled, it returns when the work has stopped.
    /// `inherited` says that an earlier process may have begun the task.
    pub async fn run(
        &self,
        action: &Action,
        task: &Task,
        inherited: bool,
        stop: &CancellationToken,
        observer: &dyn Observer,
    ) -> Result<Outcome, RunnerLost> {
        let refuse = |why: String| Ok(Outcome::Thrown(Thrown::permanent(why)));
        let (workplace, request) = match (action, &self.workplace) {
            (Action::Shell(shell, sandbox), Some(workplace)) => {
                (workplace, request::shell(shell, sandbox, task, workplace))
            }
            (Action::Container(step, sandbox), Some(workplace)) => {
                match request::container(step, sandbox, task, workplace) {
                    Ok(request) => (workplace, request),
                    Err(error) => return refuse(format!("its inputs cannot be sent: {error}")),
                }
            }
            _ if stop.is_cancelled() => return Ok(call::cancelled()),
            _ if Self::supports(action) => return refuse("the run has no runner".into()),
            _ => return refuse(format!("this release cannot run {} nodes", task.visit.node_type)),
        };
        let attempt = Attempt { workplace, request, task, stop, observer };
        attempt
            .see_through(inherited)
            .await
            .map_err(|cause| RunnerLost { step: task.visit.name(), cause: cause.into() })
    }
}
