//! Carries out a run's commands, and feeds it what comes of them.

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
const POLL: Duration = Duration::from_millis(50);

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
    /// Its progress cannot be kept.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Its runner is away.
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
    let crew = Crew { spec: &spec, lease, handlers, observer, calls: Semaphore::new(MAX_CALLS) };
    let (mut working, mut stops) = (FuturesUnordered::new(), HashMap::new());
    let (mut cancel, mut poll) = (pin!(cancel.fuse()), interval(POLL));
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut inherited = true;
    run.advance(Vec::new())?;
    loop {
        for command in run.take_commands() {
            match command {
                Command::Dispatch(task) => {
                    let stop = CancellationToken::new();
                    stops.insert(task.visit.number, stop.clone());
                    working.push(crew.work(run.ledger().call(&spec, task), inherited, stop));
                }
                Command::Stop(number) => {
                    stops.get(&number).into_iter().for_each(CancellationToken::cancel)
                }
                Command::Record(step) => observer.step(&step),
                // The run fires its own timers whenever it advances.
                Command::StartTimer(..) | Command::CancelTimer(_) | Command::Finish(_) => {}
            }
        }
        inherited = false;
        let status = run.machine().status();
        if status.is_final() || (status, until) == (Status::Waiting, Until::Waiting) {
            return Ok(());
        }
        tokio::select! {
            Some(first) = working.next() => {
                // Whatever else has ended goes to disk in the same write.
                let more = std::iter::from_fn(|| working.next().now_or_never().flatten());
                let (mut events, mut lost) = (Vec::new(), Ok(()));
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

struct Crew<'a> {
    spec: &'a Spec,
    lease: &'a Lease,
    handlers: &'a Handlers,
    observer: &'a dyn Observer,
    calls: Semaphore,
}

impl Crew<'_> {
    async fn work(
        &self,
        call: Call,
        inherited: bool,
        stop: CancellationToken,
    ) -> (u64, Result<Outcome, DriveError>) {
        let _turn = tokio::select! {
            turn = self.calls.acquire() => turn.ok(),
            // Only a job that may exist needs a call to stop it.
            () = stop.cancelled(), if !inherited => None,
        };
        let visit = &call.task.visit;
        let outcome = async {
            // A runner knows a job by its key. Only this host knows whether a tool was called.
            let begun = match self.spec.nodes().get(&visit.node).map(Node::acts_as) {
                Some(NodeType::Mcp) => self.lease.begin(visit.number)?,
                _ => inherited,
            };
            Ok(self.handlers.call(&call, begun, &stop, self.observer).await?)
        };
        (visit.number, outcome.await)
    }
}
