//! Runs the part of a request that must not be abandoned when its caller hangs up.
//!
//! Hyper drops a handler as soon as its connection closes. That frees the handler's permits, but
//! does not stop a thread that it has started, so a caller could get round every limit by hanging
//! up. Work in one of these tasks keeps its permits to the end. It also keeps counting as one of
//! its caller's connections, so the tasks themselves cannot pile up.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::connections::ConnectionPermit;

/// Starts tasks on behalf of one connection. `server` attaches it to each of its requests.
#[derive(Clone)]
pub struct ConnectionTasks {
    /// The server's tasks, for which a stopping runner waits a short while. The jobs' tasks would
    /// not do: the runner waits for those without limit, so endless refusals could keep it running.
    server_tasks: TaskTracker,
    permit: Arc<ConnectionPermit>,
}

impl ConnectionTasks {
    /// The connection counts against its limits until this, its clones and its tasks are all gone.
    pub fn new(server_tasks: TaskTracker, permit: ConnectionPermit) -> Self {
        Self { server_tasks, permit: Arc::new(permit) }
    }

    /// Runs `work` to its end. If the handle has been dropped by then, so is the output.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let permit = self.permit.clone();
        self.server_tasks.spawn(async move {
            let output = work.await;
            drop(permit);
            output
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::super::connections::ConnectionLimits;
    use super::*;

    #[tokio::test]
    async fn a_closed_connection_counts_against_its_user_until_its_task_ends() {
        const UID: u32 = 1000;
        let mut limits = ConnectionLimits::new(0);
        let mut permits = Vec::new();
        while let Some(permit) = limits.acquire(UID).await {
            permits.push(permit);
        }
        let server_tasks = TaskTracker::new();
        let connection = ConnectionTasks::new(server_tasks.clone(), permits.pop().unwrap());
        let (report_start, started) = oneshot::channel();
        let (end_work, ended) = oneshot::channel();
        drop(connection.spawn(async move {
            report_start.send(()).unwrap();
            ended.await.unwrap();
        }));
        drop(connection);
        started.await.unwrap();
        assert!(limits.acquire(UID).await.is_none());

        end_work.send(()).unwrap();
        server_tasks.close();
        server_tasks.wait().await;
        assert!(limits.acquire(UID).await.is_some());
    }
}
