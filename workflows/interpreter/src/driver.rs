//! The local host's main loop: it carries out the state machine's commands, and feeds their outcomes
//! back to the machine as events.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sandstep_workflow::spec::{Node, NodeType};
use sandstep_workflow::{Command, Event, Outcome, Refusal, Spec, Status};
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::{Call, Handlers, Lease, Observer, Run, RunnerLost, StoreError};

/// Nested fan-outs can have thousands of steps ready. The runner's queue is for all its callers.
const MAX_CALLS: usize = 64;
/// How soon a deadline, or another process's event, is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How far to drive a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// To its end.
    Ended,
    /// Or until it only waits.
    Waiting,
}

/// Why a run was left unfinished. It can be resumed.
#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    /// Its progress cannot be stored.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Its runner cannot be reached.
    #[error(transparent)]
    Runner(#[from] RunnerLost),
}

/// Does a run's work, and cancels the run when `cancel` completes. Dropping this future leaves the
/// run as a crash would: on a standing runner its jobs go on, and the next driver joins them.
pub async fn drive(
    run: &mut Run,
    lease: &Lease,
    handlers: &Handlers,
    observer: &dyn Observer,
    until: Until,
    cancel: impl Future<Output = ()>,
) -> Result<(), DriveError> {
    let spec = run.machine().spec().clone();
    let dispatcher = Dispatcher {
        spec: &spec,
        lease,
        handlers,
        observer,
        call_permits: Semaphore::new(MAX_CALLS),
    };
    let mut working = FuturesUnordered::new();
    let mut stops = HashMap::new();
    let mut cancel = pin!(cancel.fuse());
    let mut poll = interval(POLL_INTERVAL);
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // The first commands may be for work that an earlier process had begun.
    let mut inherited = true;
    run.advance(Vec::new())?;
    loop {
        for command in run.take_commands() {
            match command {
                Command::Dispatch(task) => {
                    let stop = CancellationToken::new();
                    stops.insert(task.visit.number, stop.clone());
                    working.push(dispatcher.work(
                        run.fact_tracker().call(&spec, task),
                        inherited,
                        stop,
                    ));
                }
                Command::Stop(number) => {
                    if let Some(stop) = stops.get(&number) {
                        stop.cancel();
                    }
                }
                Command::Record(step) => observer.step(&step),
                // The run fires its own timers whenever it advances.
                Command::StartTimer(..) | Command::CancelTimer(_) | Command::Finish(_) => {}
            }
        }
        inherited = false;
        let status = run.machine().status();
        if status.is_final() || (status == Status::Waiting && until == Until::Waiting) {
            return Ok(());
        }
        tokio::select! {
            Some(first) = working.next() => {
                // Whatever else has ended goes to disk in the same write.
                let more = std::iter::from_fn(|| working.next().now_or_never().flatten());
                let mut events = Vec::new();
                let mut lost = Ok(());
                for (number, outcome) in [first].into_iter().chain(more) {
                    stops.remove(&number);
                    match outcome {
                        Ok(outcome) => events.push(Event::Finished(number, outcome)),
                        Err(error) => lost = Err(error),
                    }
                }
                run.advance(events)?;
                lost?;
            }
            () = &mut cancel => match run.advance(vec![Event::Cancel]) {
                Err(StoreError::Refused(Refusal::Ended(_))) => {}
                other => other?,
            },
            _ = poll.tick() => if run.is_behind()? {
                run.advance(Vec::new())?;
            },
        }
    }
}

/// Runs the calls of one run, at most [`MAX_CALLS`] at a time.
struct Dispatcher<'a> {
    spec: &'a Spec,
    lease: &'a Lease,
    handlers: &'a Handlers,
    observer: &'a dyn Observer,
    call_permits: Semaphore,
}

impl Dispatcher<'_> {
    async fn work(
        &self,
        call: Call,
        inherited: bool,
        stop: CancellationToken,
    ) -> (u64, Result<Outcome, DriveError>) {
        let _permit = tokio::select! {
            permit = self.call_permits.acquire() => permit.ok(),
            // A call that never began has no job to stop, so it need not wait for a permit.
            () = stop.cancelled(), if !inherited => None,
        };
        let visit = &call.task.visit;
        let outcome = async {
            // A runner knows a job by its key. Only this host knows whether a tool was called.
            let may_have_begun = match self.spec.nodes().get(&visit.node).map(Node::acts_as) {
                Some(NodeType::Mcp) => self.lease.begin(visit.number)?,
                _ => inherited,
            };
            Ok(self.handlers.call(&call, may_have_begun, &stop, self.observer).await?)
        };
        (visit.number, outcome.await)
    }
}
