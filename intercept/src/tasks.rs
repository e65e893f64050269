//! The background tasks of one connection. They all end when the connection does, so that none of
//! them outlives the step.

use hyper::rt::Executor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    ended: CancellationToken,
    /// WebSockets go on after HTTP has ended on their connection.
    websockets: TaskTracker,
}

impl Tasks {
    /// Every task ends when the returned value is dropped.
    pub fn end_on_drop(&self) -> DropGuard {
        self.ended.clone().drop_guard()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub fn spawn_websocket(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.websockets.track_future(task));
    }

    pub async fn wait_for_websocket(&self) {
        self.websockets.close();
        self.websockets.wait().await;
    }
}

/// Hyper starts a task for each HTTP/2 stream.
impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
