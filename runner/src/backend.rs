//! Chooses the backend when a runner starts, and shows that it can confine a step.
//!
//! `auto` takes the native backend if a trial sandbox on it passes the check of its confinement, and
//! Docker otherwise. A runner keeps its backend until it stops.

use std::fs;
use std::path::PathBuf;

use sandstep_docker::{ConnectError, DockerBackend};
use sandstep_images::Images;
use sandstep_native::{Host, HostError, NativeBackend};
use sandstep_policy::Policy;
use sandstep_sandbox::{
    Backend, BackendKind, OpenError, SANDBOXES_DIRECTORY, SandboxError, Sandboxes, check_directory,
};
use sandstep_state::ballast;
use sandstep_state::blocking::run_blocking_in_place;

use crate::disk_limit::{self, DiskLimitChoice, NoKernelLimit};
use crate::store::{self, Artifacts, StateDir, StoreError};

/// How many containers may be waiting for their removal while every slot already has a new one.
const MAX_CONTAINERS_BEING_REMOVED: usize = 16;

/// Which backend the operator wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendChoice {
    /// The native backend where the host allows it, and Docker elsewhere.
    Auto,
    /// The native backend, or none.
    Native,
    /// Docker, or none.
    Docker,
}

/// Why no backend could be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum BackendError {
    #[error(transparent)]
    Docker(#[from] ConnectError),
    #[error(
        "a trial sandbox failed: {0}; the engine must run on this host and see the state directory at the same path"
    )]
    DockerTrial(SandboxError),
    #[error("the native backend cannot be used: {0}")]
    Host(#[from] HostError),
    #[error(
        "the native backend cannot be used: a trial sandbox failed: {0}; {remedy}",
        remedy = sandstep_native::remedy_for_a_failed_start()
    )]
    NativeTrial(SandboxError),
    #[error("the native backend cannot be used: {0}")]
    Images(#[from] sandstep_images::StoreError),
    #[error("{native}. Docker cannot be used either: {docker}")]
    Neither { native: Box<Self>, docker: Box<Self> },
    #[error(transparent)]
    Directory(#[from] OpenError),
    #[error(transparent)]
    DiskFull(StoreError),
    #[error("{0}; with --disk-limit auto, the runner would poll instead")]
    DiskLimit(NoKernelLimit),
}

impl BackendError {
    /// Whether the runner would fail to start in the same way until someone changes the host.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Docker(failure) => failure.is_permanent(),
            Self::DockerTrial(failure) => failure.is_permanent(),
            Self::Host(failure) => failure.is_permanent(),
            Self::NativeTrial(failure) => !failure.is_retryable(),
            Self::Neither { native, docker } => native.is_permanent() && docker.is_permanent(),
            Self::Directory(failure) => failure.is_permanent(),
            Self::Images(failure) => failure.is_permanent(),
            Self::DiskFull(_) => false,
            Self::DiskLimit(failure) => failure.is_permanent(),
        }
    }

    /// Whether the fault lies with the state directory, so that the other backend would meet it too.
    fn concerns_every_backend(&self) -> bool {
        matches!(
            self,
            Self::Directory(_)
                | Self::DiskFull(_)
                | Self::Host(HostError::Storage { .. })
                | Self::NativeTrial(SandboxError::Storage(_))
        )
    }
}

/// What is needed to open either backend.
pub(crate) struct BackendOpener<'a> {
    pub state_dir: &'a StateDir,
    /// The policy that the runner starts with.
    pub policy: &'a Policy,
    /// Where the native backend keeps images.
    pub image_dir: PathBuf,
    /// Whether the operator has turned overlays off.
    pub plain_checkouts: bool,
    pub disk_limit: DiskLimitChoice,
    /// These are evicted if the disk has no room for a sandbox.
    pub artifacts: &'a Artifacts,
    /// How many sandboxes may run a step or wait in the pool.
    pub max_sandboxes: usize,
    /// Whether this is a private runner.
    pub private: bool,
}

/// The sandboxes of the backend that was chosen.
pub(crate) struct Chosen {
    pub sandboxes: Sandboxes,
    /// Why it is this backend, for the log and for health.
    pub reason: String,
    /// Why the limit on a workspace is enforced as it is.
    pub disk_limit_reason: String,
}

impl BackendOpener<'_> {
    pub async fn open(&self, choice: BackendChoice) -> Result<Chosen, BackendError> {
        let state_dir = self.state_dir;
        let follows_a_crash = run_blocking_in_place(|| {
            sandstep_native::remove_leftovers(state_dir.root(), state_dir.runner_id());
            check_directory(state_dir.root()).map(|()| has_sandbox_directories(state_dir))
        })?;

        let asked_for = |sandboxes| (sandboxes, "it was asked for".to_owned());
        let (sandboxes, reason) = match choice {
            BackendChoice::Auto => self.open_native_or_docker().await?,
            BackendChoice::Native => asked_for(self.open_native().await?),
            BackendChoice::Docker => asked_for(self.open_docker().await?),
        };
        let backend = sandboxes.backend_kind();
        tracing::info!(%backend, reason, "the backend is chosen");
        if follows_a_crash && backend == BackendKind::Native {
            tokio::spawn(remove_docker_leftovers(state_dir.runner_id().to_owned()));
        }

        let disk_limit_reason = match disk_limit::apply(self.disk_limit, &sandboxes).await {
            Ok(reason) => reason,
            Err(error) => {
                let _ = sandboxes.close().await;
                return Err(BackendError::DiskLimit(error));
            }
        };
        if !self.private
            && let Err(error) = run_blocking_in_place(|| ballast::create(state_dir.root()))
        {
            tracing::warn!(%error, "no disk space is held for the records");
        }
        Ok(Chosen { sandboxes, reason, disk_limit_reason })
    }

    /// Also returns why it is that backend.
    async fn open_native_or_docker(&self) -> Result<(Sandboxes, String), BackendError> {
        let native = match self.open_native().await {
            Ok(sandboxes) => return Ok((sandboxes, "this host allows it".to_owned())),
            Err(error) if error.concerns_every_backend() => return Err(error),
            Err(error) => error,
        };
        match self.open_docker().await {
            Ok(sandboxes) => Ok((sandboxes, native.to_string())),
            Err(docker) => {
                Err(BackendError::Neither { native: native.into(), docker: docker.into() })
            }
        }
    }

    async fn open_native(&self) -> Result<Sandboxes, BackendError> {
        let host = run_blocking_in_place(Host::check)?;
        let runner_id = self.state_dir.runner_id().to_owned();
        let image_settings = sandstep_images::Settings {
            directory: self.image_dir.clone(),
            runner_id: runner_id.clone(),
        };
        let settings = sandstep_native::Settings {
            runner_id,
            state_dir: self.state_dir.root().to_owned(),
            layers_directory: self.state_dir.layout().git().join("layers"),
            plain_checkouts: self.plain_checkouts,
            images: Images::open(image_settings).await?,
        };
        let sandboxes = self.open_sandboxes(NativeBackend::open(host, settings).await?).await?;

        if let Err(error) = sandboxes.start_trial_sandbox().await {
            let _ = sandboxes.close().await;
            return Err(BackendError::NativeTrial(error));
        }
        Ok(sandboxes)
    }

    async fn open_docker(&self) -> Result<Sandboxes, BackendError> {
        let backend = DockerBackend::connect(self.state_dir.runner_id()).await?;
        let sandboxes = self.open_sandboxes(backend).await?;
        // A private runner skips this slow trial, since its first step shows the same failures.
        if !self.private {
            sandboxes.start_trial_sandbox().await.map_err(BackendError::DockerTrial)?;
        }
        Ok(sandboxes)
    }

    async fn open_sandboxes(
        &self,
        backend: impl Backend + 'static,
    ) -> Result<Sandboxes, BackendError> {
        let settings = sandstep_sandbox::Settings {
            directory: self.state_dir.root().to_owned(),
            max_containers: self.max_sandboxes + MAX_CONTAINERS_BEING_REMOVED,
            max_service_containers: self.max_sandboxes * sandstep_protocol::MAX_SERVICES
                + MAX_CONTAINERS_BEING_REMOVED,
            signatures: Box::new(sandstep_images::Signatures::default()),
        };
        let sandboxes = Sandboxes::open(Box::new(backend), settings).await?;
        sandboxes.apply_policy(self.policy);
        // That has begun to remove the workspaces that a crash left, which may be enough.
        let freed = run_blocking_in_place(|| store::free_space_for_steps(self.artifacts));
        freed.map_err(|cause| BackendError::DiskFull(StoreError::Io(cause)))?;
        Ok(sandboxes)
    }
}

/// A runner that stops in order leaves none. It blocks.
fn has_sandbox_directories(state_dir: &StateDir) -> bool {
    let entries = fs::read_dir(state_dir.root().join(SANDBOXES_DIRECTORY));
    entries.is_ok_and(|mut entries| entries.next().is_some())
}

/// The runner that crashed may have used Docker, where a container that is frozen or was never
/// started stays for good. With no engine, there is nothing to do.
async fn remove_docker_leftovers(runner_id: String) {
    let Ok(docker) = DockerBackend::connect(&runner_id).await else { return };
    let remove_all = async {
        for mut container in docker.list_containers().await? {
            container.remove().await?;
        }
        docker.remove_unused_data().await
    };
    if let Err(error) = remove_all.await {
        tracing::warn!(%error, "cannot remove what an earlier runner left in the engine");
    }
}
