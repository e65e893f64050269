//! Finds this runner's containers, volumes and directories by label and place, and removes them.

use std::collections::HashMap;
use std::fs;

use bollard::errors::Error::DockerResponseServerError;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions, RemoveVolumeOptions};
use futures_util::future::join_all;

use crate::container::NAME_PREFIX;
use crate::{Engine, RUNNER_LABEL, SandboxError};

impl Engine {
    /// Only for start-up: it does not spare sandboxes in use. The leftovers are listed now and
    /// removed later, so that neither a large tree nor a stuck container delays the first step.
    pub(crate) async fn remove_leftovers(&self) -> Result<(), SandboxError> {
        let containers = self.containers().await?;
        let directories = fs::read_dir(self.sandboxes_path()).into_iter().flatten().flatten();
        let (directories, engine): (Vec<_>, _) = (directories.collect(), self.clone());
        self.0.background.spawn(async move {
            let containers =
                join_all(containers.iter().map(|name| engine.remove_when_possible(name)));
            let directories =
                join_all(directories.iter().map(|d| engine.remove_directory(d.path())));
            tokio::join!(containers, directories);
        });
        Ok(())
    }

    /// Removes unused volumes, and containers that Docker made after whoever asked for them had
    /// died or given up. A container that someone owns always has its directory.
    pub async fn sweep(&self) -> Result<(), SandboxError> {
        for name in self.containers().await? {
            let directory = name.strip_prefix(NAME_PREFIX).map(|id| self.sandboxes_path().join(id));
            if directory.is_some_and(|directory| matches!(directory.try_exists(), Ok(false))) {
                self.remove_container(&name).await?;
            }
        }
        self.remove_unused_volumes().await
    }

    async fn containers(&self) -> Result<Vec<String>, SandboxError> {
        let ours = ListContainersOptions { all: true, filters: self.ours(), ..Default::default() };
        let listed = self.0.docker.list_containers(Some(ours)).await?.into_iter();
        let names = listed.filter_map(|container| container.names?.into_iter().next());
        Ok(names.map(|name| name.trim_start_matches('/').to_owned()).collect())
    }

    /// Removes the read-only copies of images' `VOLUME`s that no container has mounted.
    async fn remove_unused_volumes(&self) -> Result<(), SandboxError> {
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
