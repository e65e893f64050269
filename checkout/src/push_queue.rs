//! One queue for each branch that a team is pushing to, so that its steps do not race each other.
//!
//! The queues only save retries. What makes a push safe, also between runners, is that the server
//! moves a branch only from the commit that the push expects.

use tokio::sync::OwnedMutexGuard;

use crate::keyed_locks::KeyedLocks;
use crate::mirror::Target;

#[derive(PartialEq, Eq, Hash)]
struct QueueId {
    /// A push holds its lock while it waits for the server, so two teams never share a queue.
    team: String,
    url: String,
    branch: String,
}

/// A queue exists only while a push holds it or waits for it.
#[derive(Default)]
pub(crate) struct PushQueues(KeyedLocks<QueueId>);

/// Holds up the team's later pushes to one branch, until it is dropped.
pub(crate) type BranchLock = OwnedMutexGuard<()>;

impl PushQueues {
    /// Waits until the team's earlier pushes to the branch have ended.
    pub(crate) async fn lock(&self, target: &Target) -> BranchLock {
        let id = QueueId {
            team: target.connection.team.clone(),
            url: target.connection.url.to_string(),
            branch: target.name.to_string(),
        };
        self.0.get(id).lock_owned().await
    }
}
