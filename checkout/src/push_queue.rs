//! One queue for each branch that a team is pushing to, so that its steps do not race each other.
//!
//! The queues only save retries. What makes a push safe, also between runners, is that the server
//! moves a branch only from the commit that the push expects.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

use crate::mirror::Target;
use crate::task::lock;

/// Tokio's mutex serves those who wait for it in order.
type Queue = tokio::sync::Mutex<()>;

#[derive(PartialEq, Eq, Hash)]
struct QueueId {
    /// A push holds its lock while it waits for the server, so two teams never share a queue.
    team: String,
    url: String,
    branch: String,
}

/// A queue exists only while a push holds it or waits for it.
#[derive(Default)]
pub(crate) struct PushQueues(Mutex<HashMap<QueueId, Weak<Queue>>>);

/// Holds up the team's later pushes to one branch, until it is dropped.
pub(crate) type BranchLock = OwnedMutexGuard<()>;

impl PushQueues {
    /// Waits until the team's earlier pushes to the branch have ended.
    pub(crate) async fn lock(&self, target: &Target) -> BranchLock {
        self.queue_for(target).lock_owned().await
    }

    fn queue_for(&self, target: &Target) -> Arc<Queue> {
        let id = QueueId {
            team: target.connection.team.clone(),
            url: target.connection.url.to_string(),
            branch: target.name.to_string(),
        };
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        if let Some(queue) = queues.get(&id).and_then(Weak::upgrade) {
            return queue;
        }
        let queue = Arc::default();
        queues.insert(id, Arc::downgrade(&queue));
        queue
    }
}
