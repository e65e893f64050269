//! Ownership of one container and its directory: both go when the [`Container`] is dropped.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use bollard::errors::Error::{DockerContainerWaitError, DockerResponseServerError};
use bollard::query_parameters::{RemoveContainerOptions, WaitContainerOptions};
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::directory::Directory;
use crate::{Engine, SandboxError};

/// A container's name is this and its directory's.
pub const NAME_PREFIX: &str = "sandstep-";
/// How long a container gets to go by itself once init's socket is closed.
const GRACE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

pub struct Container {
    pub engine: Engine,
    pub directory: Directory,
    /// Docker's answer to the start request, which comes well after init is ready.
    pub starting: Option<JoinHandle<Result<(), SandboxError>>>,
    /// Init is idle, so closing its socket is enough to end the container.
    pub idle: bool,
    slot: Option<OwnedSemaphorePermit>,
    /// Keeps the engine from closing before this has been dropped and its removal has begun.
    _tracked: TaskTrackerToken,
}

impl Container {
    pub async fn reserve(engine: &Engine) -> Self {
        Self {
            slot: engine.0.containers.clone().acquire_owned().await.ok(),
            directory: Directory::new(&engine.sandboxes_path()),
            engine: engine.clone(),
            starting: None,
            idle: false,
            _tracked: engine.0.background.token(),
        }
    }

    /// Chosen by us, so that the container can be found even if Docker's answer was lost.
    pub fn name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.directory.id)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let (engine, name, idle) = (self.engine.clone(), self.name(), self.idle);
        let (root, starting, slot) =
            (self.directory.root.clone(), self.starting.take(), self.slot.take());
        self.engine.0.background.spawn(async move {
            if let Some(starting) = starting {
                let _ = timeout(GRACE, starting).await;
            }
            if !(idle && engine.has_gone(&name).await) {
                engine.remove_when_possible(&name).await;
            }
            engine.remove_directory(root).await;
            drop(slot);
        });
    }
}

impl Engine {
    /// Kills and removes a container, and succeeds if it is gone, whoever removed it.
    pub(crate) async fn remove_container(&self, name: &str) -> Result<(), SandboxError> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match self.0.docker.remove_container(name, Some(options)).await {
            Ok(()) | Err(DockerResponseServerError { status_code: 404, .. }) => Ok(()),
            // Docker's own removal may be under way.
            Err(DockerResponseServerError { .. }) if self.has_gone(name).await => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Outlasts a restart of the engine. At shutdown it gives up; the next start finishes the job.
    pub(crate) async fn remove_when_possible(&self, name: &str) {
        let mut pause = RETRY;
        while let Err(error) = self.remove_container(name).await {
            tracing::warn!(container = name, %error, "cannot remove a container yet");
            if self.0.background.is_closed() {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(RETRY * 8);
        }
    }

    async fn has_gone(&self, name: &str) -> bool {
        let removed = WaitContainerOptions { condition: "removed".into() };
        // The client turns any exit code but 0 into an error, though the container has gone.
        match timeout(GRACE, self.0.docker.wait_container(name, Some(removed)).next()).await {
            Ok(Some(Ok(_) | Err(DockerResponseServerError { status_code: 404, .. }))) => true,
            Ok(Some(Err(DockerContainerWaitError { error, .. }))) => error.is_empty(),
            _ => false,
        }
    }

    pub(crate) async fn remove_directory(&self, root: PathBuf) {
        let remove_tree = self.0.settings.remove_tree;
        let removal = tokio::task::spawn_blocking(move || match remove_tree(&root) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(path = %root.display(), %error, "cannot remove a sandbox's files");
            }
            _ => {}
        });
        let _ = removal.await;
    }
}
