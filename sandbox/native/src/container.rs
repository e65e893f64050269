//! One native container, as the runner sees it: a socket to its monitor, and a cgroup.
//!
//! Closing that socket kills the container. So dropping this value does too.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use sandstep_images::{Images, RootLease};
use sandstep_launcher::socket::Received;
use sandstep_launcher::{Cgroup, Limits, Name, Order, Reply, StartRequest};
use sandstep_policy::quote;
use sandstep_sandbox::{
    Container, SandboxDirectory, SandboxError, Shape, Started, User, run_blocking,
};
use tokio::net::UnixListener;
use tokio::time::timeout;

use crate::launcher::Launcher;
use crate::socket::Socket;

/// How long a monitor gets to answer an order, or to remove its sandbox.
const MONITOR_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_QUOTED_CHARS: usize = 500;

/// What all of one runner's containers use.
pub struct Shared {
    pub launcher: Launcher,
    pub images: Images,
    /// The parent of each container's cgroup.
    pub cgroup: Cgroup,
    /// The highest CPU limit that the kernel accepts there, if there is one.
    pub max_millicpus: Option<u64>,
}

pub struct NativeContainer {
    shared: Arc<Shared>,
    sandbox_id: String,
    /// This is `None` before the start and after the removal, and for a leftover container.
    monitor: Option<Arc<Socket>>,
    /// Keeps the image in the store for as long as the container has it mounted.
    image: Option<RootLease>,
}

impl NativeContainer {
    pub fn new(shared: Arc<Shared>, sandbox_id: &str) -> Self {
        Self { shared, sandbox_id: sandbox_id.to_owned(), monitor: None, image: None }
    }

    fn start_request(
        &self,
        shape: &Shape,
        image: &RootLease,
    ) -> Result<StartRequest, SandboxError> {
        let User { uid, gid } = shape.user;
        let millicpus = u64::from(shape.millicpus);
        Ok(StartRequest {
            sandbox: to_name(&self.sandbox_id)?,
            image: to_name(image.name())?,
            user: sandstep_init::User { uid, gid },
            egress: shape.egress,
            data_directories: shape.data_directories(),
            limits: Limits {
                memory_bytes: shape.memory.bytes(),
                millicpus: millicpus.min(self.shared.max_millicpus.unwrap_or(millicpus)),
                pids: shape.pids,
            },
        })
    }

    /// Has the monitor carry out an order. Returns the descriptor that came with its reply.
    async fn order(&self, order: Order) -> Result<Option<OwnedFd>, SandboxError> {
        let monitor = self.monitor.as_ref().ok_or_else(|| refused(None))?;
        // If this fails, the monitor has gone, and may have left a reply that says why.
        let _ = monitor.send(&order, None).await;
        match timeout(MONITOR_TIMEOUT, monitor.receive()).await {
            Ok(Some(Received { message: Reply::Done, descriptor })) => Ok(descriptor),
            Ok(other) => Err(refused(other)),
            Err(_elapsed) => Err(monitor_is_silent()),
        }
    }
}

#[async_trait]
impl Container for NativeContainer {
    fn name(&self) -> &str {
        &self.sandbox_id
    }

    fn sandbox_id(&self) -> Option<&str> {
        Some(&self.sandbox_id)
    }

    async fn start(
        &mut self,
        shape: &Shape,
        _directory: &SandboxDirectory,
        listener: UnixListener,
    ) -> Result<Started, SandboxError> {
        let image = self.shared.images.lease(&shape.image).await?;
        let request = self.start_request(shape, &image)?;
        self.image = Some(image);

        let (monitor, monitors_end) = Socket::pair().map_err(not_ready)?;
        let monitor = self.monitor.insert(Arc::new(monitor)).clone();
        self.shared.launcher.request(&request, monitors_end).await?;

        let (init_socket, _address) = tokio::select! {
            // An init that connected and then exited has left a report, which says more than its exit.
            biased;
            accepted = listener.accept() => accepted.map_err(not_ready)?,
            reply = monitor.receive() => return Err(SandboxError::NotReady(describe(reply))),
        };
        Ok(Started {
            init_socket,
            cgroup_marker: self.sandbox_id.clone(),
            own_directory_names: Vec::new(),
            early_exit: async move { describe(monitor.receive().await) }.boxed(),
        })
    }

    async fn mount_overlay(&mut self, layers: &[String]) -> Result<OwnedFd, SandboxError> {
        let layers = layers.iter().map(|layer| to_name(layer)).collect::<Result<_, _>>()?;
        self.order(Order::MountOverlay(layers)).await?.ok_or_else(|| refused(None))
    }

    async fn freeze(&mut self) -> Result<(), SandboxError> {
        self.order(Order::Freeze).await.map(drop)
    }

    async fn thaw(&mut self) -> Result<(), SandboxError> {
        self.order(Order::Thaw).await.map(drop)
    }

    /// Killing an init that is about to exit costs nothing here, so this does not wait for the exit.
    async fn wait_until_gone(&mut self, limit: Duration) -> bool {
        matches!(timeout(limit, self.remove()).await, Ok(Ok(())))
    }

    async fn remove(&mut self) -> Result<(), SandboxError> {
        let mut monitor_has_gone = true;
        if let Some(monitor) = &self.monitor {
            monitor.finish_sending();
            let closed = async { while monitor.receive::<Reply>().await.is_some() {} };
            monitor_has_gone = timeout(MONITOR_TIMEOUT, closed).await.is_ok();
        }

        // The monitor has done this already, unless it was killed or is stuck.
        let cgroup = self.shared.cgroup.child(&to_name(&self.sandbox_id)?);
        let removed = run_blocking(move || cgroup.kill_and_remove()).await;
        removed.map_err(|failure| SandboxError::BackendRefused(failure.to_string()))?;

        // A monitor that is stuck before the start could still create the container.
        if !monitor_has_gone {
            return Err(monitor_is_silent());
        }
        self.monitor = None;
        self.image = None;
        Ok(())
    }
}

fn to_name(id: &str) -> Result<Name, SandboxError> {
    Name::try_from(id.to_owned())
        .map_err(|problem| SandboxError::BackendRefused(problem.to_string()))
}

/// Puts an unwanted reply into words. What init printed is quoted, since a step could have written it.
fn describe(reply: Option<Received<Reply>>) -> String {
    match reply.map(|received| received.message) {
        Some(Reply::Failed(text) | Reply::Ended(text)) => {
            quote(text).up_to(MAX_QUOTED_CHARS).to_string()
        }
        Some(Reply::Done) | None => "its monitor process has gone".to_owned(),
    }
}

fn refused(reply: Option<Received<Reply>>) -> SandboxError {
    SandboxError::BackendRefused(format!("the sandbox has ended: {}", describe(reply)))
}

fn monitor_is_silent() -> SandboxError {
    let seconds = MONITOR_TIMEOUT.as_secs();
    SandboxError::BackendRefused(format!("the sandbox's monitor did not answer within {seconds} s"))
}

fn not_ready(cause: std::io::Error) -> SandboxError {
    SandboxError::NotReady(cause.to_string())
}
