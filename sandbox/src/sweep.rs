//! Finds this runner's containers, volumes and directories by label and place, and removes them.

use std::collections::HashMap;
use std::fs;

use bollard::errors::Error::DockerResponseServerError;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions, RemoveVolumeOptions};

use crate::{Engine, RUNNER_LABEL, SandboxError};

impl Engine {
    /// Only for start-up: it does not spare sandboxes in use.
    pub(crate) async fn remove_leftovers(&self) -> Result<(), SandboxError> {
        let ours = ListContainersOptions { all: true, filters: self.ours(), ..Default::default() };
        for container in self.0.docker.list_containers(Some(ours)).await? {
            self.remove_container(&container.id.unwrap_or_default()).await?;
        }
        // Listed now and deleted later, so that large trees do not delay the first step.
        for entry in fs::read_dir(self.sandboxes_path()).into_iter().flatten().flatten() {
            let engine = self.clone();
            self.0.background.spawn(async move { engine.remove_directory(entry.path()).await });
        }
        self.remove_unused_volumes().await
    }

    /// Removes the read-only copies of images' `VOLUME`s that no container has mounted.
    pub async fn remove_unused_volumes(&self) -> Result<(), SandboxError> {
        let _nobody_is_filling_one = self.0.volumes.lock().await;
        let ours = ListVolumesOptions { filters: self.ours() };
        for volume in self.quick().list_volumes(Some(ours)).await?.volumes.unwrap_or_default() {
            match self.0.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await {
                Ok(()) | Err(DockerResponseServerError { status_code: 404 | 409, .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn ours(&self) -> Option<HashMap<String, Vec<String>>> {
        let label = format!("{RUNNER_LABEL}={}", self.0.settings.runner_id);
        Some(HashMap::from([("label".to_owned(), vec![label])]))
    }
}
