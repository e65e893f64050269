//! Installs and starts the launcher, and starts it again if it has died.
//!
//! Running sandboxes do not depend on the launcher, only on their own monitors.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use sandstep_launcher::{Greeting, Settings, StartRequest};
use sandstep_sandbox::SandboxError;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::socket::Socket;

/// The launcher's program, statically linked.
pub const PROGRAM: &[u8] = include_bytes!(env!("SANDSTEP_LAUNCHER"));
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const BUSY_RETRY_DELAY: Duration = Duration::from_millis(10);

/// What is needed to start a launcher.
pub struct Recipe {
    /// Where [`PROGRAM`] is installed.
    pub program: PathBuf,
    pub settings: Settings,
    /// The locked record of the runner's cgroups, which the launcher keeps open as its stdout.
    pub lock: File,
}

pub struct Launcher {
    recipe: Recipe,
    running: Mutex<Running>,
    /// Why a checkout cannot be an overlay on this host, if it cannot.
    pub no_overlays_because: Option<String>,
}

struct Running {
    process: Child,
    socket: Socket,
}

impl Launcher {
    pub async fn start(recipe: Recipe) -> io::Result<Self> {
        let (running, no_overlays_because) = recipe.start().await?;
        Ok(Self { recipe, running: Mutex::new(running), no_overlays_because })
    }

    /// Asks for a sandbox. Its monitor will use `monitor_socket`.
    pub async fn request(
        &self,
        request: &StartRequest,
        monitor_socket: OwnedFd,
    ) -> Result<(), SandboxError> {
        let mut running = self.running.lock().await;
        let attachment = Some(monitor_socket.as_fd());
        if running.socket.send(request, attachment).await.is_ok() {
            return Ok(());
        }
        self.replace(&mut running).await?;
        running.socket.send(request, attachment).await.map_err(down)
    }

    /// Makes sure that a launcher is running.
    pub async fn check(&self) -> Result<(), SandboxError> {
        let mut running = self.running.lock().await;
        match running.process.try_wait() {
            Ok(None) => Ok(()),
            Ok(Some(_)) | Err(_) => self.replace(&mut running).await,
        }
    }

    /// Lets the launcher remove the runner's cgroup, and waits until it has exited.
    pub async fn stop(&self) {
        let mut running = self.running.lock().await;
        running.socket.finish_sending();
        // A process that is stuck in the kernel keeps its monitor, and so the launcher, alive.
        if timeout(EXIT_TIMEOUT, running.process.wait()).await.is_err() {
            tracing::warn!("a sandbox has not ended; the next start will remove its cgroup");
        }
    }

    async fn replace(&self, running: &mut Running) -> Result<(), SandboxError> {
        tracing::warn!("the launcher has gone, and is started again");
        // A launcher that ended by itself would remove the runner's cgroup under the new one.
        let _ = running.process.kill().await;
        (*running, _) = self.recipe.start().await.map_err(down)?;
        Ok(())
    }
}

impl Recipe {
    /// Also returns why overlays do not work, if they do not.
    async fn start(&self) -> io::Result<(Running, Option<String>)> {
        timeout(GREETING_TIMEOUT, async {
            let running = self.spawn().await?;
            running.socket.send(&self.settings, None).await?;
            match running.socket.receive().await.map(|received| received.message) {
                Some(Greeting::Ready { no_overlays_because }) => Ok((running, no_overlays_because)),
                Some(Greeting::Failed(cause)) => Err(io::Error::other(cause)),
                None => Err(io::Error::other("it exited without an answer")),
            }
        })
        .await?
    }

    async fn spawn(&self) -> io::Result<Running> {
        let (socket, launchers_socket) = Socket::pair()?;
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir("/").stdin(launchers_socket).stdout(self.lock.try_clone()?);
        loop {
            match command.spawn() {
                // A child that another thread forked during the installation still has the file open.
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                    sleep(BUSY_RETRY_DELAY).await;
                }
                outcome => return Ok(Running { process: outcome?, socket }),
            }
        }
    }
}

fn down(cause: io::Error) -> SandboxError {
    SandboxError::BackendDown(format!("the native backend's launcher does not run: {cause}"))
}
