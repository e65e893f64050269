//! Implements [`Backend`] with requests to the Docker engine.

use std::sync::Arc;

use async_trait::async_trait;
use bollard::errors::Error::DockerResponseServerError;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions, RemoveVolumeOptions};
use sandstep_policy::ImageRef;
use sandstep_sandbox::{Backend, BackendKind, Container, Image, PullError, SandboxError};

use crate::container::DockerContainer;
use crate::engine::Engine;
use crate::error::{ConnectError, engine_error};
use crate::{images, pull};

/// Runs one runner's sandboxes as Docker containers.
pub struct DockerBackend {
    engine: Arc<Engine>,
}

impl DockerBackend {
    /// Connects to the engine that the `docker` command would use, and checks that it is supported.
    pub async fn connect(runner_id: &str) -> Result<Self, ConnectError> {
        Ok(Self { engine: Arc::new(Engine::connect(runner_id).await?) })
    }
}

#[async_trait]
impl Backend for DockerBackend {
    fn kind(&self) -> BackendKind {
        BackendKind::Docker
    }

    fn supports_overlays(&self) -> bool {
        false
    }

    async fn version(&self) -> Result<String, SandboxError> {
        let answer = self.engine.query_client().version().await.map_err(engine_error)?;
        Ok(answer.version.unwrap_or_default())
    }

    async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        images::inspect(&self.engine, &name.canonical()).await
    }

    async fn pull_image(&self, name: &ImageRef) -> Result<(), PullError> {
        pull::pull(&self.engine.docker, &self.engine.default_registry, name).await
    }

    async fn empty_image(&self) -> Result<Arc<Image>, SandboxError> {
        images::find_or_import_empty(&self.engine).await
    }

    fn new_container(&self, sandbox_id: &str) -> Box<dyn Container> {
        Box::new(DockerContainer::for_sandbox(self.engine.clone(), sandbox_id))
    }

    async fn list_containers(&self) -> Result<Vec<Box<dyn Container>>, SandboxError> {
        let filters = Some(self.engine.own_label_filter());
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = self.engine.docker.list_containers(Some(options)).await;

        let mut containers: Vec<Box<dyn Container>> = Vec::new();
        for summary in listed.map_err(engine_error)? {
            if let Some(name) = summary.names.unwrap_or_default().first() {
                let name = name.trim_start_matches('/').to_owned();
                containers.push(Box::new(DockerContainer::named(self.engine.clone(), name)));
            }
        }
        Ok(containers)
    }

    /// Removes the read-only copies of images' `VOLUME`s that no container has mounted.
    async fn remove_unused_data(&self) -> Result<(), SandboxError> {
        let _no_volume_is_being_filled = self.engine.volumes_lock.lock().await;
        let options = ListVolumesOptions { filters: Some(self.engine.own_label_filter()) };
        let listed = self.engine.query_client().list_volumes(Some(options)).await;

        for volume in listed.map_err(engine_error)?.volumes.unwrap_or_default() {
            let removal =
                self.engine.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
            match removal.await {
                Ok(()) => {}
                // The volume has gone already, or a container is using it.
                Err(DockerResponseServerError { status_code: 404 | 409, .. }) => {}
                Err(failure) => return Err(engine_error(failure)),
            }
        }
        Ok(())
    }
}
