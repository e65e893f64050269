//! Limits how many connections the runner serves, in all and for one Unix user, so that callers
//! cannot use up its memory and descriptors and one user cannot lock the others out.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use sandstep_protocol::{ApiError, ErrorBody, ErrorCode};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many connections are served on top of one for each job that may exist.
const EXTRA_CONNECTIONS: usize = 256;
/// At least this many are served, however short the queue is. A stalled one takes about 45 KB.
const MIN_CONNECTIONS: usize = 1024;
/// How many of them one user must leave to the other users.
const RESERVED_FOR_OTHER_USERS: usize = 64;

pub struct ConnectionLimits {
    /// One permit for each connection that may be served.
    connections: Arc<Semaphore>,
    max_per_user: usize,
    /// A reference count for each uid. Each of that user's connections holds one clone.
    counts: HashMap<u32, Arc<()>>,
}

/// Counts one connection against both limits, until it is dropped.
pub struct ConnectionPermit {
    _connection: OwnedSemaphorePermit,
    _user_count: Arc<()>,
}

impl ConnectionLimits {
    pub fn new(max_jobs: usize) -> Self {
        let max_connections = MIN_CONNECTIONS.max(max_jobs + EXTRA_CONNECTIONS);
        Self {
            connections: Arc::new(Semaphore::new(max_connections)),
            max_per_user: max_connections - RESERVED_FOR_OTHER_USERS,
            counts: HashMap::new(),
        }
    }

    /// Waits until another connection may be served; further callers wait in the socket's backlog
    /// meanwhile. Gives `None` at once if this user is at its own limit.
    pub async fn acquire(&mut self, uid: u32) -> Option<ConnectionPermit> {
        self.counts.retain(|_uid, count| open_connections(count) > 0);
        let user_count = self.counts.entry(uid).or_default();
        if open_connections(user_count) >= self.max_per_user {
            return None;
        }
        let user_count = user_count.clone();
        let connection = self.connections.clone().acquire_owned().await.ok()?;
        Some(ConnectionPermit { _connection: connection, _user_count: user_count })
    }

    /// Answers a user who is at its limit with a 429, without reading the request, and hangs up.
    pub fn refuse(&self, stream: UnixStream) {
        let message = format!(
            "the queue is full: your user has {} connections open; try again later",
            self.max_per_user
        );
        let error = ApiError::new(ErrorCode::QueueFull, message);
        let body = serde_json::to_string(&ErrorBody { error }).unwrap_or_default();
        let answer = format!(
            "HTTP/1.1 429 Too Many Requests\r\ncontent-type: application/json\r\n\
             connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        // The socket is non-blocking, and a new one has room for this much.
        if let Ok(mut stream) = stream.into_std() {
            let _ = stream.write_all(answer.as_bytes());
        }
    }
}

/// The table's own reference is not a connection.
fn open_connections(count: &Arc<()>) -> usize {
    Arc::strong_count(count) - 1
}
