//! The table of open sessions. The queue limits how many there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use super::state::Session;

/// How many sessions have their work rescued at once. Each needs a checkout, and may need a sandbox.
const MAX_RESCUES: usize = 4;

pub struct Sessions {
    /// By id, and so from the oldest to the newest.
    open: watch::Sender<BTreeMap<String, Arc<Session>>>,
    pub(super) rescues: Semaphore,
}

/// Keeps a session in the table, until it is dropped.
pub(super) struct Listed<'a> {
    table: &'a Sessions,
    id: String,
}

impl Sessions {
    pub fn new() -> Self {
        Self { open: watch::Sender::default(), rescues: Semaphore::new(MAX_RESCUES) }
    }

    pub(super) fn insert(&self, session: Arc<Session>) -> Listed<'_> {
        let id = session.job.id.to_string();
        self.open.send_modify(|open| drop(open.insert(id.clone(), session)));
        Listed { table: self, id }
    }

    /// The open session with this id, of whatever team.
    pub fn get(&self, id: &str) -> Option<Arc<Session>> {
        self.open.borrow().get(id).cloned()
    }

    /// Waits until the session with this id is open, which may be never.
    pub async fn wait_until_open(&self, id: &str) -> Arc<Session> {
        let mut changes = self.open.subscribe();
        loop {
            if let Some(session) = self.get(id) {
                return session;
            }
            // This cannot fail, since `self` has the sender.
            let _ = changes.changed().await;
        }
    }

    pub fn newest_first(&self) -> Vec<Arc<Session>> {
        self.open.borrow().values().rev().cloned().collect()
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.table.open.send_modify(|open| drop(open.remove(&self.id)));
    }
}
