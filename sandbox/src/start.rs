//! Starts a container and waits until its init is ready and found confined.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use bollard::query_parameters::{CreateContainerOptions, StartContainerOptions};
use sandstep_init::{Command, Order, Report};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::confinement::Observed;
use crate::container::Container;
use crate::directory::{give, write_public};
use crate::{Engine, Network, Output, Running, SandboxError, Shape, WORKSPACE, request};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long init may take to connect after Docker has said that it started.
const INIT_TIMEOUT: Duration = Duration::from_secs(15);

/// A started, confined container in which nothing of the image has run. It serves one step.
pub struct Sandbox {
    pub(crate) live: Live,
    shape: Shape,
    output: Output,
}

/// A container with its init. The channel comes first so that it is closed first.
pub(crate) struct Live {
    pub channel: Channel,
    pub container: Container,
    pub cgroup: Cgroup,
    pub init_pid: u32,
}

impl Engine {
    /// Starts a sandbox.
    pub async fn start(&self, shape: Shape) -> Result<Sandbox, SandboxError> {
        // In a task of its own: abandoning Docker in mid-request could leave a container that
        // appears only after we have looked for it.
        let engine = self.clone();
        let starting = self.0.background.spawn(async move {
            let start = async { start(Container::reserve(&engine).await, shape).await };
            timeout(START_TIMEOUT, start).await.map_err(|_| SandboxError::TooSlow(START_TIMEOUT))?
        });
        starting.await.map_err(not_ready)?
    }
}

async fn start(mut container: Container, shape: Shape) -> Result<Sandbox, SandboxError> {
    let engine = container.engine.clone();
    let directory = container.directory.clone();
    let listener = directory.create(&engine.init_path(), &shape).map_err(SandboxError::Storage)?;
    let id = create(&container, &shape).await?;
    let stream = launch(&mut container, listener).await?;

    let init_pid = stream.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
    let mut channel = Channel::new(stream);
    let descriptors = match channel.receive().await.map_err(not_ready)? {
        (Report::Ready, descriptors) => descriptors,
        (Report::Unfit(cause), _) => return Err(not_ready(cause)),
        (other, _) => return Err(not_ready(format!("it reported {other:?}"))),
    };
    let output = output(descriptors, &shape)?;

    directory.clear_workspace().map_err(|cause| {
        SandboxError::ImageUnfit(format!("its links lead into {WORKSPACE} ({cause})"))
    })?;
    let located = init_pid.and_then(|pid| Some((pid, engine.0.cgroups.find(pid, &id)?)));
    let (init_pid, cgroup) = located.ok_or_else(|| {
        let cause = "its cgroup is not visible; the runner needs the host's /proc and cgroup tree \
                     (in a container, --pid host and a mount of /sys/fs/cgroup)";
        SandboxError::Unconfined(cause.into())
    })?;
    Observed::read(init_pid, cgroup.limits())
        .and_then(|observed| observed.check(&shape))
        .map_err(SandboxError::Unconfined)?;

    container.idle = true;
    Ok(Sandbox { live: Live { channel, container, cgroup, init_pid }, shape, output })
}

fn output(descriptors: Vec<OwnedFd>, shape: &Shape) -> Result<Output, SandboxError> {
    let mut descriptors = descriptors.into_iter();
    let mut next = || descriptors.next().ok_or_else(|| not_ready("it sent too few descriptors"));
    Ok(Output {
        stdout: pipe::Receiver::from_owned_fd(next()?).map_err(not_ready)?,
        stderr: pipe::Receiver::from_owned_fd(next()?).map_err(not_ready)?,
        network: match shape.egress {
            true => Some(Network { dns_udp: next()?, dns_tcp: next()?, relay: next()? }),
            false => None,
        },
    })
}

async fn create(container: &Container, shape: &Shape) -> Result<String, SandboxError> {
    let shared = &container.engine.0;
    let body = request::create(&shared.settings.runner_id, shape, &container.directory);
    let options = CreateContainerOptions { name: Some(container.name()), ..Default::default() };
    let _filling = match shape.image.volumes.is_empty() {
        true => None,
        false => Some(shared.volumes.lock().await),
    };
    Ok(shared.docker.create_container(Some(options), body).await?.id)
}

/// Starts the container and takes init's connection, the only one that the socket will accept.
async fn launch(
    container: &mut Container,
    socket: UnixListener,
) -> Result<UnixStream, SandboxError> {
    let (docker, name) = (container.engine.0.docker.clone(), container.name());
    let starting = container.starting.insert(tokio::spawn(async move {
        Ok(docker.start_container(&name, None::<StartContainerOptions>).await?)
    }));
    let accepted = tokio::select! {
        accepted = socket.accept() => accepted,
        started = starting => {
            container.starting = None;
            started.map_err(not_ready)??;
            let accepted = timeout(INIT_TIMEOUT, socket.accept()).await;
            accepted.map_err(|_| not_ready("it did not connect"))?
        }
    };
    fs::remove_file(container.directory.control().join("socket")).map_err(SandboxError::Storage)?;
    Ok(accepted.map_err(not_ready)?.0)
}

fn not_ready(cause: impl ToString) -> SandboxError {
    SandboxError::NotReady(cause.to_string())
}

impl Sandbox {
    /// What it was started as.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether init is still there. It says nothing until it is given a step.
    pub fn is_alive(&self) -> bool {
        self.live.channel.is_quiet()
    }

    /// The host's path of the empty directory that the step sees as `/workspace`.
    pub fn workspace(&self) -> PathBuf {
        self.live.container.directory.workspace()
    }

    /// Makes a directory of the step's in the workspace, and returns the step's path of it.
    pub fn add_directory(&self, name: &str) -> io::Result<String> {
        let path = self.workspace().join(name);
        fs::create_dir(&path)?;
        give(&path, self.shape.user)?;
        Ok(format!("{WORKSPACE}/{name}"))
    }

    /// Gives the step a read-only file outside the workspace, and returns the step's path of it.
    pub fn add_file(&self, name: &str, content: &[u8]) -> io::Result<String> {
        let directory = &self.live.container.directory;
        write_public(&directory.control().join(name), content)?;
        Ok(format!("{}/{name}", directory.control_target()))
    }

    /// Changes the home directory in the step's passwd entry from `/tmp`.
    pub fn set_home(&self, home: &str) -> io::Result<()> {
        self.live.container.directory.write_passwd(self.shape.user, home)
    }

    /// Starts the step. From here on the sandbox is hostile.
    pub async fn run(self, command: Command) -> Result<(Running, Output), SandboxError> {
        let Self { mut live, output, .. } = self;
        let before = live.cgroup.counters();
        live.container.idle = false;
        let sent = timeout(INIT_TIMEOUT, live.channel.send(&Order::Run(command))).await;
        sent.map_err(not_ready)?.map_err(not_ready)?;
        Ok((Running::new(live, before), output))
    }
}
