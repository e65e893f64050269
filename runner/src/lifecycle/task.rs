//! What a new job has yet to run, what it needs for that, and which rights it relies on.

use std::sync::Arc;

use sandstep_policy::{Connection, Grant, ImageRefusal};
use sandstep_protocol::Job;

use crate::admit::{AdmittedCommit, AdmittedPush, WaitingStep};
use crate::jobs::{BodyPermit, Demand};
use crate::session::Session;
use crate::store::IdempotencyKey;

pub struct PendingStep {
    pub task: Result<Task, ImageRefusal>,
    pub key: Option<IdempotencyKey>,
    /// The request's share of the queue's budgets, which it keeps until its step is over.
    pub body_permit: BodyPermit,
}

pub enum Task {
    Step(Box<WaitingStep>),
    /// The push of a stored patch.
    Push(Box<AdmittedPush>),
    /// A commit of a session's changes.
    Commit(Arc<Session>, Box<AdmittedCommit>),
}

impl Task {
    /// What the task needs from the scheduler. `record` is that of its job.
    pub fn demand(&self, record: &Job) -> Demand {
        // A push and a commit start no sandbox and have no inputs.
        let of_a_push = Demand {
            team: record.team.clone(),
            memory_bytes: 0,
            input_bytes: 0,
            git_server: Some(git_server(&self.grant().connection)),
            is_session: record.session,
        };
        let Self::Step(step) = self else { return of_a_push };
        Demand {
            memory_bytes: step.memory_bytes(),
            input_bytes: step.spooled_bytes(),
            git_server: of_a_push.git_server.clone().filter(|_| step.has_checkout()),
            ..of_a_push
        }
    }

    pub fn grant(&self) -> Arc<Grant> {
        match self {
            Self::Step(step) => step.grant().clone(),
            Self::Push(push) => Arc::new(Grant {
                images: push.images.clone(),
                pushes: true,
                ..Grant::new(&push.connection, &push.team)
            }),
            Self::Commit(session, commit) => Arc::new(Grant {
                images: session.admitted.grant().images.clone(),
                secrets: session.admitted.grant().secrets.clone(),
                pushes: commit.push,
                ..Grant::new(&commit.connection, &commit.team)
            }),
        }
    }
}

/// The server's host and port. A repository at a local path counts as a server of its own.
fn git_server(connection: &Connection) -> String {
    connection.url.server().map_or_else(|| connection.url.to_string(), ToString::to_string)
}
