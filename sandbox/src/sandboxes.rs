//! The entry point: all of one runner's sandboxes, on one backend.
//!
//! It starts sandboxes, and removes whatever a crash has left behind.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::statvfs::{FsFlags, statvfs};
use sandstep_policy::{Limits, MemoryLimit, Policy};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::backend::{Backend, BackendKind};
use crate::blocking::run_blocking;
use crate::cgroup::Hierarchy;
use crate::cleanup::{Cleanup, ContainerGuard};
use crate::directory::SandboxDirectory;
use crate::error::{OpenError, SandboxError};
use crate::install::install_program;
use crate::kept::{self, Keeper, KeptCheckout};
use crate::own_disk::image::DiskImage;
use crate::shape::{Shape, User};
use crate::signatures::SignatureCheck;
use crate::start::start_and_check;
use crate::unused::UnusedSandbox;

/// The statically linked program that is PID 1 of every sandbox.
pub const INIT: &[u8] = include_bytes!(env!("SANDSTEP_INIT"));
/// The name of the parent of every sandbox's directory, within [`Settings::directory`].
pub const SANDBOXES_DIRECTORY: &str = "sandboxes";
const KEPT_DIRECTORY: &str = "kept";
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// What [`Sandboxes`] needs from the runner.
pub struct Settings {
    /// An absolute path that only the runner can enter, and that the backend sees at the same
    /// place. `init`, `sandboxes/` and `kept/` are kept in it.
    pub directory: PathBuf,
    /// How many containers may exist at once. Starts wait when removals fall behind.
    pub max_containers: usize,
    /// The same for the containers of services. They are counted apart, so that steps which each hold
    /// some containers cannot all be waiting for one more.
    pub max_service_containers: usize,
    /// Checks the images of teams that require a signature.
    pub signatures: Box<dyn SignatureCheck>,
}

/// Starts and removes one runner's sandboxes. Clones share their state.
#[derive(Clone)]
pub struct Sandboxes {
    shared: Arc<Shared>,
}

struct Shared {
    backend: Box<dyn Backend>,
    signatures: Box<dyn SignatureCheck>,
    cgroups: Arc<Hierarchy>,
    /// Where [`INIT`] is installed on the host.
    init_path: PathBuf,
    /// The parent of every sandbox's directory.
    sandboxes_path: PathBuf,
    /// One permit for each container that may exist.
    container_permits: Arc<Semaphore>,
    service_permits: Arc<Semaphore>,
    /// Whether each sandbox gets a disk of its own.
    has_own_disks: AtomicBool,
    /// The limit on a workspace in the policy that is in force.
    workspace_bytes: AtomicU64,
    cleanup: Cleanup,
}

impl Sandboxes {
    /// Installs init, and starts to remove what an earlier process of this runner left behind.
    pub async fn open(backend: Box<dyn Backend>, settings: Settings) -> Result<Self, OpenError> {
        let directory = settings.directory.clone();
        let shared = run_blocking(move || Shared::new(backend, settings)).await?;
        let sandboxes = Self { shared: Arc::new(shared) };

        // This comes first, because it may free the disk space that installing needs.
        sandboxes.remove_leftovers().await.map_err(OpenError::Leftovers)?;

        let shared = sandboxes.shared.clone();
        let installed = run_blocking(move || shared.install_init()).await;
        installed.map_err(|cause| OpenError::Directory { path: directory, cause })?;
        Ok(sandboxes)
    }

    /// Which backend makes the containers.
    pub fn backend_kind(&self) -> BackendKind {
        self.shared.backend.kind()
    }

    /// Whether a sandbox's checkout can be an overlay. If not, it is a plain directory.
    pub fn supports_overlays(&self) -> bool {
        self.shared.backend.supports_overlays()
    }

    /// Tells the backend which policy is in force. It says how images are pulled and how many are kept.
    pub fn apply_policy(&self, policy: &Policy) {
        self.shared.backend.apply_policy(policy);
        self.shared.signatures.apply_policy(policy);
        self.shared.workspace_bytes.store(policy.limits().workspace_bytes, Ordering::Relaxed);
    }

    /// Gives each later sandbox a disk of its own, so that the kernel limits its workspace. It fails,
    /// and changes nothing, if a trial sandbox shows that this host cannot do that.
    pub async fn use_own_disks(&self) -> Result<(), SandboxError> {
        let limit_bytes = self.shared.workspace_bytes.load(Ordering::Relaxed);
        self.start_in_background(self.empty_shape().await?, Some(limit_bytes)).await?;
        self.shared.has_own_disks.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether [`Self::use_own_disks`] has succeeded.
    pub fn has_own_disks(&self) -> bool {
        self.shared.has_own_disks.load(Ordering::Relaxed)
    }

    /// Returns the backend's version, which shows that it works.
    pub async fn backend_version(&self) -> Result<String, SandboxError> {
        self.shared.backend.version().await
    }

    /// Starts a sandbox, and returns it once its confinement has been checked.
    pub async fn start(&self, shape: Shape) -> Result<UnusedSandbox, SandboxError> {
        self.start_sized_for(shape, self.shared.workspace_bytes.load(Ordering::Relaxed)).await
    }

    /// Does what [`Self::start`] does, for a workspace whose limit may differ from the policy's.
    pub async fn start_sized_for(
        &self,
        shape: Shape,
        max_workspace_bytes: u64,
    ) -> Result<UnusedSandbox, SandboxError> {
        self.start_in_background(shape, self.has_own_disks().then_some(max_workspace_bytes)).await
    }

    async fn start_in_background(
        &self,
        shape: Shape,
        disk_limit_bytes: Option<u64>,
    ) -> Result<UnusedSandbox, SandboxError> {
        // The start has a task of its own, so that it goes on if the caller gives up. A request to
        // the backend that is abandoned halfway could create a container after the clean-up has run.
        let shared = self.shared.clone();
        let starting = self.background().spawn(async move {
            match timeout(START_TIMEOUT, shared.start(shape, disk_limit_bytes)).await {
                Ok(outcome) => outcome,
                Err(_elapsed) => Err(SandboxError::StartTimedOut(START_TIMEOUT)),
            }
        });
        starting.await.map_err(SandboxError::not_ready)?
    }

    /// Shows that this host can confine a step, by starting an empty sandbox and dropping it.
    pub async fn start_trial_sandbox(&self) -> Result<(), SandboxError> {
        self.start_empty().await.map(drop)
    }

    /// Starts a sandbox whose image has no files, and that has no disk of its own.
    pub async fn start_empty(&self) -> Result<UnusedSandbox, SandboxError> {
        self.start_in_background(self.empty_shape().await?, None).await
    }

    async fn empty_shape(&self) -> Result<Shape, SandboxError> {
        Ok(Shape {
            image: self.shared.backend.empty_image().await?,
            user: User::for_step(None),
            egress: false,
            is_service: false,
            memory: MemoryLimit::default(),
            millicpus: 1000,
            pids: Limits::default().pids,
        })
    }

    /// Waits until the sandbox that [kept](UnusedSandbox::keep_checkout) its checkout under `name` has
    /// been removed, and returns those files. `None` if there are none.
    pub async fn kept_checkout(&self, name: &str) -> Option<KeptCheckout> {
        self.shared.cleanup.keeper.find(name).await
    }

    /// Lists the kept checkouts by name, each with the time for which it has been kept.
    pub async fn kept_checkouts_newest_first(&self) -> Vec<(String, Duration)> {
        let keeper = self.shared.cleanup.keeper.clone();
        run_blocking(move || keeper.newest_first()).await
    }

    /// Deletes a kept checkout, if there is one of this name.
    pub async fn discard_kept_checkout(&self, name: &str) {
        self.shared.cleanup.keeper.discard(name).await;
    }

    /// Removes containers that belong to no sandbox, and the backend's unused data.
    ///
    /// A backend can create a container after whoever asked for it has died or given up. Such a
    /// container has no directory, while the container of a sandbox in use always has one.
    pub async fn sweep(&self) -> Result<(), SandboxError> {
        for mut container in self.shared.backend.list_containers().await? {
            let Some(id) = container.sandbox_id() else { continue };
            let directory = self.shared.sandboxes_path.join(id);
            if let Ok(false) = tokio::fs::try_exists(directory).await {
                container.remove().await?;
            }
        }
        self.shared.backend.remove_unused_data().await
    }

    /// Waits until every dropped sandbox has been removed, sweeps, and closes the backend.
    pub async fn close(&self) -> Result<(), SandboxError> {
        self.background().close();
        self.background().wait().await;
        let swept = self.sweep().await;
        self.shared.backend.close().await;
        swept
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.shared.backend.as_ref()
    }

    pub(crate) fn signatures(&self) -> &dyn SignatureCheck {
        self.shared.signatures.as_ref()
    }

    /// The tasks that [`Self::close`] waits for.
    pub(crate) fn background(&self) -> &TaskTracker {
        &self.shared.cleanup.tasks
    }

    /// Removes all of this runner's containers and directories, so it is only for start-up.
    ///
    /// They are listed now and removed in the background, so that neither a large directory nor a
    /// stuck container delays the first step.
    async fn remove_leftovers(&self) -> Result<(), SandboxError> {
        let mut containers = self.shared.backend.list_containers().await?;
        let parent = self.shared.sandboxes_path.clone();
        let keeper = self.shared.cleanup.keeper.clone();
        let (of_sessions, of_steps): (Vec<_>, Vec<_>) = run_blocking(move || {
            list_directory(&parent).into_iter().partition(|directory| {
                kept::name_in(directory).inspect(|name| keeper.expect(name)).is_some()
            })
        })
        .await;

        let cleanup = self.shared.cleanup.clone();
        self.background().spawn(async move {
            let containers_and_sessions = async {
                let removals =
                    containers.iter_mut().map(|old| cleanup.remove_container(old.as_mut()));
                let all_are_gone = !join_all(removals).await.contains(&false);
                for directory in of_sessions {
                    cleanup.keep_checkout_and_remove(directory, all_are_gone).await;
                }
            };
            let steps = of_steps.into_iter().map(|old| cleanup.remove_directory(old));
            tokio::join!(containers_and_sessions, join_all(steps));
        });
        Ok(())
    }
}

impl Shared {
    fn new(backend: Box<dyn Backend>, settings: Settings) -> Result<Self, OpenError> {
        check_directory(&settings.directory)?;
        Ok(Self {
            backend,
            signatures: settings.signatures,
            cgroups: Arc::new(Hierarchy::of_host()),
            init_path: settings.directory.join("init"),
            sandboxes_path: settings.directory.join(SANDBOXES_DIRECTORY),
            container_permits: Arc::new(Semaphore::new(settings.max_containers)),
            service_permits: Arc::new(Semaphore::new(settings.max_service_containers)),
            has_own_disks: AtomicBool::new(false),
            workspace_bytes: AtomicU64::new(Limits::default().workspace_bytes),
            cleanup: Cleanup {
                tasks: TaskTracker::new(),
                keeper: Keeper::new(settings.directory.join(KEPT_DIRECTORY)),
            },
        })
    }

    async fn start(
        &self,
        shape: Shape,
        disk_limit_bytes: Option<u64>,
    ) -> Result<UnusedSandbox, SandboxError> {
        let permits =
            if shape.is_service { &self.service_permits } else { &self.container_permits };
        let permit = permits.clone().acquire_owned().await;
        let permit = permit.map_err(SandboxError::not_ready)?;
        let directory = SandboxDirectory::with_random_id(&self.sandboxes_path);
        let container = self.backend.new_container(&directory.id);
        let guard = ContainerGuard::new(container, directory, permit, self.cleanup.clone());
        start_and_check(guard, shape, disk_limit_bytes, &self.init_path, self.cgroups.clone()).await
    }

    fn install_init(&self) -> io::Result<()> {
        fs::create_dir_all(&self.sandboxes_path)?;
        install_program(&self.init_path, INIT)
    }
}

/// Checks that `path` can be [`Settings::directory`]. It blocks.
pub fn check_directory(path: &Path) -> Result<(), OpenError> {
    let unsuitable = |problem| OpenError::UnsuitableDirectory { path: path.to_owned(), problem };
    if path.to_str().is_none() {
        return Err(unsuitable("its path is not UTF-8"));
    }
    let file_system = statvfs(path)
        .map_err(|cause| OpenError::Directory { path: path.to_owned(), cause: cause.into() })?;
    // Init is run from a bind mount of this directory, and a bind mount keeps the flag.
    if file_system.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(unsuitable("it is mounted noexec"));
    }
    Ok(())
}

/// Returns the paths in a directory, or none if it does not exist.
fn list_directory(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Unmounts the disks that a killed runner has left in `directory`, which frees their loop devices.
pub fn unmount_disks_in(directory: &Path) -> io::Result<()> {
    for sandbox in fs::read_dir(directory.join(SANDBOXES_DIRECTORY))? {
        if let Some(image) = DiskImage::find_in(&sandbox?.path()) {
            image.unmount()?;
        }
    }
    Ok(())
}
