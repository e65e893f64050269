//! Implements [`Backend`] with the launcher and the image store.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use sandstep_images::Images;
use sandstep_policy::{ImageRef, Policy};
use sandstep_sandbox::{
    Backend, BackendKind, Container, Image, PullError, SANDBOXES_DIRECTORY, SECCOMP_PROFILE,
    SandboxError, can_watch_kernel_memory, install_program, run_blocking,
};

use crate::container::{NativeContainer, Shared};
use crate::error::HostError;
use crate::host::Host;
use crate::launcher::{Launcher, PROGRAM, Recipe};
use crate::{leftovers, parent_cgroup};

/// What the native backend needs from the runner.
pub struct Settings {
    /// The runner's id, which names its cgroup.
    pub runner_id: String,
    /// The directory that [`sandstep_sandbox::Settings`] names. The launcher is installed in it.
    pub state_dir: PathBuf,
    /// The parent of each lower layer of a checkout.
    pub layers_directory: PathBuf,
    /// Whether checkouts are plain directories even where they could be overlays.
    pub plain_checkouts: bool,
    /// The store from which images come.
    pub images: Images,
}

/// Runs one runner's sandboxes with no container engine.
pub struct NativeBackend {
    shared: Arc<Shared>,
    kernel_release: String,
    supports_overlays: bool,
}

impl NativeBackend {
    /// Makes the runner's cgroup, and starts the launcher.
    ///
    /// Call [`remove_leftovers`](crate::remove_leftovers) first.
    pub async fn open(host: Host, settings: Settings) -> Result<Self, HostError> {
        let kernel_release = host.kernel_release.clone();
        let images = settings.images.clone();
        let plain_checkouts = settings.plain_checkouts;
        let prepared = run_blocking(move || {
            let max_millicpus = parent_cgroup::max_millicpus(&host.parent_cgroup);
            prepare(&host, &settings).map(|recipe| (recipe, max_millicpus))
        });
        let (recipe, max_millicpus) = prepared.await?;

        let cgroup = recipe.settings.cgroup.clone();
        let launcher = match Launcher::start(recipe).await {
            Ok(launcher) => launcher,
            Err(cause) => {
                let _ = run_blocking(move || cgroup.remove()).await;
                return Err(HostError::Launcher(cause.to_string()));
            }
        };
        let no_overlays_because = if plain_checkouts {
            Some("the operator asked for that")
        } else if !run_blocking(can_watch_kernel_memory).await {
            Some("/proc/meminfo does not show the kernel's own memory")
        } else {
            launcher.no_overlays_because.as_deref()
        };
        if let Some(reason) = no_overlays_because {
            tracing::info!(reason, "checkouts are plain directories, and not overlays");
        }
        let supports_overlays = no_overlays_because.is_none();
        let shared = Arc::new(Shared { launcher, images, cgroup, max_millicpus });
        Ok(Self { shared, kernel_release, supports_overlays })
    }
}

/// Installs the launcher, and makes the runner's cgroup. It blocks.
fn prepare(host: &Host, settings: &Settings) -> Result<Recipe, HostError> {
    let state_dir = &settings.state_dir;
    let program = state_dir.join("sandstep-launcher");
    let installed = install_program(&program, PROGRAM);
    installed.map_err(|cause| HostError::Storage { path: program.clone(), cause })?;

    // The record comes first, so that no cgroup is ever unknown to the next runner.
    let lock = leftovers::record(state_dir, &host.parent_cgroup)?;
    let cgroup = leftovers::runner_cgroup(&host.parent_cgroup, &settings.runner_id)?;
    if let Err(failure) = cgroup.create().and_then(|()| cgroup.prepare_for_children()) {
        let _ = cgroup.remove();
        return Err(failure.into());
    }

    let settings = sandstep_launcher::Settings {
        sandboxes_directory: state_dir.join(SANDBOXES_DIRECTORY),
        images_directory: settings.images.roots_directory(),
        layers_directory: settings.layers_directory.clone(),
        probe_directory: state_dir.join("overlay-probe"),
        cgroup,
        rootless: host.rootless,
        device_rules: host.device_rules,
        seccomp_profile: SECCOMP_PROFILE.to_owned(),
    };
    Ok(Recipe { program, settings, lock })
}

#[async_trait]
impl Backend for NativeBackend {
    fn kind(&self) -> BackendKind {
        BackendKind::Native
    }

    fn supports_overlays(&self) -> bool {
        self.supports_overlays
    }

    fn apply_policy(&self, policy: &Policy) {
        self.shared.images.apply(policy);
    }

    /// This backend's version is that of the kernel.
    async fn version(&self) -> Result<String, SandboxError> {
        self.shared.launcher.check().await?;
        Ok(self.kernel_release.clone())
    }

    async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        self.shared.images.local(name).await
    }

    async fn pull_image(&self, name: &ImageRef) -> Result<(), PullError> {
        self.shared.images.pull(name).await
    }

    fn image_progress(&self, name: &ImageRef) -> Option<String> {
        self.shared.images.progress(name)
    }

    async fn empty_image(&self) -> Result<Arc<Image>, SandboxError> {
        self.shared.images.empty().await
    }

    fn new_container(&self, sandbox_id: &str) -> Box<dyn Container> {
        Box::new(NativeContainer::new(self.shared.clone(), sandbox_id))
    }

    async fn list_containers(&self) -> Result<Vec<Box<dyn Container>>, SandboxError> {
        let cgroup = self.shared.cgroup.clone();
        let names = run_blocking(move || cgroup.children()).await;
        Ok(names.iter().map(|name| self.new_container(name.as_str())).collect())
    }

    async fn remove_unused_data(&self) -> Result<(), SandboxError> {
        self.shared.images.trim().await
    }

    async fn close(&self) {
        self.shared.launcher.stop().await;
    }
}
