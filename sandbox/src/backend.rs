//! What a backend must do: find images, and start, freeze and remove containers.
//!
//! The backends are in `sandbox/native` and `sandbox/docker`. Commands never pass through a backend:
//! they go over init's own socket. A backend cannot make a sandbox by itself, and what it says about
//! confinement and freezing is checked against the kernel. It is relied on to kill a container whose
//! init fails.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sandstep_policy::{ImageRef, Policy};
use tokio::net::{UnixListener, UnixStream};

use crate::directory::SandboxDirectory;
use crate::error::SandboxError;
use crate::image::Image;
use crate::shape::Shape;

/// The system calls that a sandbox may make, in Docker's format. Every backend installs it.
///
/// Its `archMap` must stay. Only with that does an older runc answer `ENOSYS`, not `EPERM`, to the
/// calls that are too new for it, and programs fall back to an older call only after `ENOSYS`.
pub const SECCOMP_PROFILE: &str = include_str!("../seccomp.json");

/// Which of the backends something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// Sandstep's own launcher makes the containers.
    Native,
    /// A Docker engine makes the containers.
    Docker,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Docker => "docker",
        })
    }
}

/// A way to run containers on this host. It sees only the containers of one runner.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Which backend this is.
    fn kind(&self) -> BackendKind;

    /// Whether [`Container::mount_overlay`] works on this host.
    fn supports_overlays(&self) -> bool;

    /// Takes note of the policy that is in force from now on, if the backend has a use for it.
    fn apply_policy(&self, _policy: &Policy) {}

    /// Returns the backend's version, which shows that it works.
    async fn version(&self) -> Result<String, SandboxError>;

    /// Returns the image that `name` stands for now, if it is on this host.
    async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError>;

    /// Downloads an image from its registry.
    async fn pull_image(&self, name: &ImageRef) -> Result<(), PullError>;

    /// Says how far the backend has come with getting the image `name`, if it knows.
    fn image_progress(&self, _name: &ImageRef) -> Option<String> {
        None
    }

    /// Returns an image with no files, making it if need be.
    async fn empty_image(&self) -> Result<Arc<Image>, SandboxError>;

    /// Returns a handle for the container of a new sandbox, without creating anything. The handle
    /// comes first so that a start that fails or is abandoned can still be cleaned up.
    fn new_container(&self, sandbox_id: &str) -> Box<dyn Container>;

    /// Lists this runner's containers, including those of its earlier processes.
    async fn list_containers(&self) -> Result<Vec<Box<dyn Container>>, SandboxError>;

    /// Deletes data that the backend made for containers, and that none of them uses now.
    async fn remove_unused_data(&self) -> Result<(), SandboxError>;

    /// Ends whatever the backend keeps running. The runner calls it last, when it has no container.
    async fn close(&self) {}
}

/// The container of one sandbox.
#[async_trait]
pub trait Container: Send + Sync {
    /// The backend's name for the container, for the log.
    fn name(&self) -> &str;

    /// The id that was given to [`Backend::new_container`], if the container was made that way.
    fn sandbox_id(&self) -> Option<&str>;

    /// Starts init in a container of `shape`, with the files of `directory` mounted, and returns
    /// when init has connected to `listener`. None of the image's programs may run.
    async fn start(
        &mut self,
        shape: &Shape,
        directory: &SandboxDirectory,
        listener: UnixListener,
    ) -> Result<Started, SandboxError>;

    /// Mounts the checkout's overlay in a started container, and returns a descriptor of its root.
    async fn mount_overlay(&mut self, layers: &[String]) -> Result<OwnedFd, SandboxError>;

    /// Freezes the container's cgroup.
    async fn freeze(&mut self) -> Result<(), SandboxError>;

    /// Lets a frozen container run again.
    async fn thaw(&mut self) -> Result<(), SandboxError>;

    /// Waits for the container to disappear after init has exited, and returns whether it has.
    async fn wait_until_gone(&mut self, limit: Duration) -> bool;

    /// Kills and removes the container. It succeeds if the container is gone, whoever removed it.
    async fn remove(&mut self) -> Result<(), SandboxError>;
}

/// A container whose init has connected. Its confinement has not been checked yet.
pub struct Started {
    /// The connection from init.
    pub init_socket: UnixStream,
    /// Text that the path of the container's cgroup contains, and that of no other cgroup.
    pub cgroup_marker: String,
    /// The names of the backend's own directories from which the container has read-only mounts.
    pub own_directory_names: Vec<String>,
    /// Gives init's exit status and stderr, if init exits before it has reported.
    pub early_exit: BoxFuture<'static, String>,
}

/// Why an image was not pulled.
#[derive(Debug)]
pub struct PullError {
    /// What the backend or the registry said.
    pub cause: String,
    /// Whether a later try may succeed with nothing changed, as after an outage.
    pub retryable: bool,
}
