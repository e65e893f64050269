//! Makes sure that every container and its directory are removed, however their sandbox ends.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::backend::Container;
use crate::blocking::run_blocking;
use crate::directory::SandboxDirectory;
use crate::kept::{self, Keeper};
use crate::overlay::Overlay;
use crate::own_disk::image::DiskImage;
use crate::remove::remove_tree;

/// How long a container gets to disappear by itself after init's socket has been closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);

/// Removes containers and directories, in tasks that the runner waits for when it stops.
#[derive(Clone)]
pub struct Cleanup {
    pub tasks: TaskTracker,
    pub keeper: Keeper,
}

impl Cleanup {
    /// Retries until the container is gone, so that it works across a restart of the backend.
    /// When the runner is stopping it gives up, and the next start removes the container.
    ///
    /// Returns whether the container is gone.
    pub async fn remove_container(&self, container: &mut dyn Container) -> bool {
        let mut delay = FIRST_RETRY_DELAY;
        while let Err(error) = container.remove().await {
            tracing::warn!(container = container.name(), %error, "cannot remove a container yet");
            if self.tasks.is_closed() {
                return false;
            }
            sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
        true
    }

    /// Removes a sandbox's directory, but first moves its checkout out if that is to be kept. If that
    /// cannot be done yet, the whole directory is left to the next start.
    pub async fn keep_checkout_and_remove(&self, path: PathBuf, container_is_gone: bool) {
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let keeper = self.keeper.clone();
            let sandbox = path.clone();
            let moved = run_blocking(move || match kept::name_in(&sandbox) {
                Some(_) if !container_is_gone => Err(ErrorKind::ResourceBusy.into()),
                _ => keeper.move_out_of(&sandbox),
            });
            let Err(error) = moved.await else { return self.remove_directory(path).await };
            tracing::warn!(path = %path.display(), %error, "cannot keep a session's files yet");
            if self.tasks.is_closed() {
                return;
            }
            sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }

    pub async fn remove_directory(&self, path: PathBuf) {
        run_blocking(move || {
            let unmounted = DiskImage::find_in(&path).map_or(Ok(()), |image| image.unmount());
            if let Err(error) = unmounted.and_then(|()| remove_tree(&path))
                && error.kind() != ErrorKind::NotFound
            {
                tracing::warn!(path = %path.display(), %error, "cannot remove a sandbox's files");
            }
        })
        .await;
    }
}

/// Owns one container and its directory. Dropping it removes both, in the background.
pub struct ContainerGuard {
    pub directory: SandboxDirectory,
    /// True while init is the only process and waits for an order. Such an init exits as soon as
    /// its socket is closed. In every other state, the backend has to kill the container.
    pub init_is_idle: bool,
    /// The checkout, if it is an overlay.
    pub overlay: Option<Arc<Overlay>>,
    /// This is `None` only during `drop`.
    owned: Option<Owned>,
    cleanup: Cleanup,
    /// Makes a runner that is stopping wait until this guard has been dropped.
    _in_use: TaskTrackerToken,
}

struct Owned {
    container: Box<dyn Container>,
    /// Counts the container against the runner's limit until it has been removed.
    permit: OwnedSemaphorePermit,
}

impl ContainerGuard {
    pub fn new(
        container: Box<dyn Container>,
        directory: SandboxDirectory,
        permit: OwnedSemaphorePermit,
        cleanup: Cleanup,
    ) -> Self {
        Self {
            directory,
            init_is_idle: false,
            overlay: None,
            owned: Some(Owned { container, permit }),
            _in_use: cleanup.tasks.token(),
            cleanup,
        }
    }

    pub fn keeper(&self) -> &Keeper {
        &self.cleanup.keeper
    }

    pub fn container(&mut self) -> &mut dyn Container {
        self.owned.as_mut().expect("only `drop` takes the container").container.as_mut()
    }
}

impl Drop for ContainerGuard {
    fn drop(&mut self) {
        let Some(Owned { mut container, permit }) = self.owned.take() else { return };
        let cleanup = self.cleanup.clone();
        let directory = self.directory.root.clone();
        let init_is_idle = self.init_is_idle;
        let overlay = self.overlay.take();
        let own_disk = self.directory.own_disk.clone();
        self.cleanup.tasks.spawn(async move {
            let mut has_gone = init_is_idle && container.wait_until_gone(EXIT_TIMEOUT).await;
            if !has_gone {
                has_gone = cleanup.remove_container(container.as_mut()).await;
            }
            if let Some(overlay) = overlay {
                // Closing the last descriptor unmounts the overlay, which can take a while.
                run_blocking(move || drop(overlay)).await;
            }
            if let Some(disk) = own_disk {
                run_blocking(move || disk.close()).await;
            }
            cleanup.keep_checkout_and_remove(directory, has_gone).await;
            drop(permit);
        });
    }
}
