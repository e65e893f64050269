//! One Docker container: creating and starting it, pausing it, and removing it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::errors::Error::{DockerContainerWaitError, DockerResponseServerError};
use bollard::query_parameters::{
    CreateContainerOptions, RemoveContainerOptions, StartContainerOptions, WaitContainerOptions,
};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use sandstep_sandbox::{Container, SandboxDirectory, SandboxError, Shape, Started};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::engine::Engine;
use crate::error::engine_error;
use crate::{early_exit, request};

/// A container's name is this prefix and its sandbox's id. The runner chooses the name, so that it
/// can remove the container even if the engine's answer to the creation was lost.
const NAME_PREFIX: &str = "sandstep-";
/// How long init may take to connect after Docker has said that the container started.
const INIT_CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait for Docker to finish a start or a removal that it has already begun.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct DockerContainer {
    engine: Arc<Engine>,
    name: String,
    /// The start request, while it is unanswered. Docker answers well after init has connected,
    /// and a step does not wait for that.
    start_request: Option<JoinHandle<Result<(), SandboxError>>>,
}

impl DockerContainer {
    pub fn for_sandbox(engine: Arc<Engine>, sandbox_id: &str) -> Self {
        Self::named(engine, format!("{NAME_PREFIX}{sandbox_id}"))
    }

    pub fn named(engine: Arc<Engine>, name: String) -> Self {
        Self { engine, name, start_request: None }
    }

    /// Creates the container, and returns Docker's id for it.
    async fn create(
        &self,
        shape: &Shape,
        directory: &SandboxDirectory,
    ) -> Result<String, SandboxError> {
        let body = request::create(&self.engine.runner_id, shape, directory);
        let mut body =
            body.map_err(|cause| SandboxError::NotReady(format!("cannot list /proc: {cause}")))?;
        if self.engine.uses_systemd {
            request::tell_systemd_of_no_swap(&mut body);
        }

        let mut _filling_volumes = None;
        if !shape.image.volumes.is_empty() {
            _filling_volumes = Some(self.engine.volumes_lock.lock().await);
        }
        let options =
            CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let created = self.engine.docker.create_container(Some(options), body).await;
        Ok(created.map_err(engine_error)?.id)
    }

    /// Asks Docker to start the container, and waits until init connects or the start has failed.
    async fn start_and_accept(
        &mut self,
        listener: UnixListener,
        early_exit: &mut BoxFuture<'static, String>,
    ) -> Result<UnixStream, SandboxError> {
        let docker = self.engine.docker.clone();
        let name = self.name.clone();
        let start_request = self.start_request.insert(tokio::spawn(async move {
            docker.start_container(&name, None::<StartContainerOptions>).await.map_err(engine_error)
        }));

        let answer = tokio::select! {
            accepted = accept(&listener) => return accepted,
            answer = start_request => answer,
        };
        self.start_request = None;
        answer.map_err(|panic| SandboxError::NotReady(panic.to_string()))??;

        tokio::select! {
            // An init that connected and then exited has left a report, which says more than its exit.
            biased;
            accepted = accept(&listener) => accepted,
            explanation = early_exit => Err(SandboxError::NotReady(explanation)),
            () = sleep(INIT_CONNECT_TIMEOUT) => {
                Err(SandboxError::NotReady("it did not connect".to_owned()))
            }
        }
    }

    /// Lets Docker finish starting the container, so that the next request does not overtake that.
    async fn wait_for_start_request(&mut self) {
        if let Some(start_request) = self.start_request.take() {
            let _ = timeout(SETTLE_TIMEOUT, start_request).await;
        }
    }
}

async fn accept(listener: &UnixListener) -> Result<UnixStream, SandboxError> {
    match listener.accept().await {
        Ok((socket, _address)) => Ok(socket),
        Err(error) => Err(SandboxError::NotReady(error.to_string())),
    }
}

#[async_trait]
impl Container for DockerContainer {
    fn name(&self) -> &str {
        &self.name
    }

    fn sandbox_id(&self) -> Option<&str> {
        self.name.strip_prefix(NAME_PREFIX)
    }

    async fn start(
        &mut self,
        shape: &Shape,
        directory: &SandboxDirectory,
        listener: UnixListener,
    ) -> Result<Started, SandboxError> {
        let container_id = self.create(shape, directory).await?;
        let mut early_exit = early_exit::watch(&self.engine.docker, &self.name).await?;
        let init_socket = self.start_and_accept(listener, &mut early_exit).await?;

        // Docker may mount `/etc/hostname` from a directory that is named after the container's id.
        let mut own_directory_names = vec![container_id.clone()];
        for path in &shape.image.volumes {
            own_directory_names.push(request::volume_name(&self.engine.runner_id, shape, path));
        }
        Ok(Started { init_socket, cgroup_marker: container_id, own_directory_names, early_exit })
    }

    async fn mount_overlay(&mut self, _layers: &[String]) -> Result<OwnedFd, SandboxError> {
        Err(SandboxError::BackendRefused("Docker cannot add a mount to a running container".into()))
    }

    async fn freeze(&mut self) -> Result<(), SandboxError> {
        self.wait_for_start_request().await;
        self.engine.docker.pause_container(&self.name).await.map_err(engine_error)
    }

    async fn thaw(&mut self) -> Result<(), SandboxError> {
        self.engine.docker.unpause_container(&self.name).await.map_err(engine_error)
    }

    async fn wait_until_gone(&mut self, limit: Duration) -> bool {
        self.wait_for_start_request().await;
        let options = WaitContainerOptions { condition: "removed".into() };
        let mut answers = self.engine.docker.wait_container(&self.name, Some(options));
        let Ok(Some(answer)) = timeout(limit, answers.next()).await else { return false };
        match answer {
            Ok(_) | Err(DockerResponseServerError { status_code: 404, .. }) => true,
            // The client library reports any exit code but 0 as an error with no text.
            Err(DockerContainerWaitError { error, .. }) => error.is_empty(),
            Err(_) => false,
        }
    }

    async fn remove(&mut self) -> Result<(), SandboxError> {
        self.wait_for_start_request().await;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let failure = match self.engine.docker.remove_container(&self.name, Some(options)).await {
            Ok(()) | Err(DockerResponseServerError { status_code: 404, .. }) => return Ok(()),
            Err(failure) => failure,
        };
        // Docker refuses to remove a container that it is already removing by itself.
        let was_refused = matches!(failure, DockerResponseServerError { .. });
        if was_refused && self.wait_until_gone(SETTLE_TIMEOUT).await {
            return Ok(());
        }
        Err(engine_error(failure))
    }
}
