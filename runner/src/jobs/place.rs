//! A job's place with the scheduler: first in the queue, and then in a slot.
//!
//! Every change is made under one lock, and is followed by starting whichever jobs now fit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sandstep_policy::{Policy, Share};
use tokio::sync::oneshot;

use super::queue_error::QueueError;
use super::scheduler::{Capacity, Demand, NoRoom, Scheduler, Stage, Ticket};
use crate::lock::lock;

type Verdict = Result<(), QueueError>;

/// The places of all jobs.
pub struct Places(Arc<Mutex<State>>);

struct State {
    scheduler: Scheduler,
    max_waiting: usize,
    last_ticket: Ticket,
    /// Tells each waiting job that it may start, or never will.
    verdicts: HashMap<Ticket, oneshot::Sender<Verdict>>,
    is_closed: bool,
}

/// Holds whatever the job has got from the scheduler, until it is dropped.
pub struct Place {
    state: Arc<Mutex<State>>,
    team: String,
    ticket: Ticket,
}

/// Ends when the job may start.
pub struct Turn(oneshot::Receiver<Verdict>);

impl Places {
    pub fn new(capacity: Capacity) -> Self {
        Self(Arc::new(Mutex::new(State {
            scheduler: Scheduler::new(capacity),
            max_waiting: capacity.waiting_jobs,
            last_ticket: 0,
            verdicts: HashMap::new(),
            is_closed: false,
        })))
    }

    /// Gives a job a place, unless it would have to wait and there is no room for that.
    pub fn take(&self, demand: Demand, share: Share) -> Result<(Place, Turn), QueueError> {
        let team = demand.team.clone();
        let (verdict, turn) = oneshot::channel();
        let mut state = lock(&self.0);
        if state.is_closed {
            return Err(QueueError::ShuttingDown);
        }
        state.last_ticket += 1;
        let ticket = state.last_ticket;
        state.verdicts.insert(ticket, verdict);
        state.scheduler.add(ticket, demand, share);
        state.start_jobs();

        let limit = state.max_waiting;
        match state.scheduler.make_room(&team, ticket) {
            Ok(None) => {}
            Ok(Some(displaced)) => state.tell(displaced, Err(QueueError::Displaced { limit })),
            Err(no_room) => {
                state.remove(&team, ticket);
                return Err(match no_room {
                    NoRoom::InTeam(limit) => QueueError::TooManyTeamJobs { team, limit },
                    NoRoom::InQueue => QueueError::TooManyJobs { limit },
                });
            }
        }
        Ok((Place { state: self.0.clone(), team, ticket }, Turn(turn)))
    }

    /// Applies the teams' caps in `policy` from now on. No job that has started is stopped for them.
    pub fn apply_policy(&self, policy: &Policy) {
        let mut state = lock(&self.0);
        let share_of = |name: &str| policy.team(name).map(|team| team.share()).unwrap_or_default();
        state.scheduler.update_shares(share_of);
        state.start_jobs();
    }

    /// Turns away every job that has not started, now and from now on.
    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        state.verdicts.clear();
    }
}

impl State {
    fn start_jobs(&mut self) {
        while let Some(ticket) = self.scheduler.start_next() {
            self.tell(ticket, Ok(()));
        }
    }

    fn tell(&mut self, ticket: Ticket, verdict: Verdict) {
        if let Some(sender) = self.verdicts.remove(&ticket) {
            // This fails only if the job has been cancelled, and is about to drop its place.
            let _ = sender.send(verdict);
        }
    }

    fn remove(&mut self, team: &str, ticket: Ticket) {
        self.verdicts.remove(&ticket);
        self.scheduler.remove(team, ticket);
        self.start_jobs();
    }
}

impl Place {
    /// Gives back what the job no longer needs at this stage.
    pub fn advance(&self, stage: Stage) {
        let mut state = lock(&self.state);
        state.scheduler.advance(self.ticket, stage);
        state.start_jobs();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.state).remove(&self.team, self.ticket);
    }
}

impl Turn {
    pub async fn wait(self) -> Verdict {
        self.0.await.unwrap_or(Err(QueueError::ShuttingDown))
    }
}
