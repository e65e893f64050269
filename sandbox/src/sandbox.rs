//! A sandbox in use: it runs a step's command, or starts the helpers of a session.
//!
//! Commands share init's uid, so the runner treats init's reports as hostile. A report gives a
//! command's exit status, which the command could choose anyway. It never proves that the processes
//! are gone: `stop` asks the kernel for that.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{ipproto, sockopt};
use sandstep_init::{Background, Command, CommandEnd, Order, Report};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::blocking::run_blocking;
use crate::cgroup::Counters;
use crate::channel::{Channel, Message};
use crate::cleanup::ContainerGuard;
use crate::confinement::Confinement;
use crate::disk::DiskWatch;
use crate::error::SandboxError;
use crate::helper::Helper;
use crate::monitor::Monitor;
use crate::output::Output;
use crate::shape::Shape;

/// How long init may take to accept an order, or to open a command's pipes.
const ORDER_TIMEOUT: Duration = Duration::from_secs(15);
/// A command starts only if its sandbox's limits were read at most this long before.
const MAX_LIMIT_CHECK_AGE: Duration = Duration::from_millis(10);

/// A running container whose confinement was read back from the kernel.
pub struct Sandbox {
    // Fields are dropped in this order. Closing the channel makes init exit, which the guard awaits.
    channel: Channel,
    pub(crate) guard: ContainerGuard,
    pub(crate) confinement: Arc<Confinement>,
    /// When the whole confinement, and so each limit, was last found to hold.
    pub(crate) checked_at: Instant,
    /// The cgroup's counters once init was idle, with which to leave out the cost of the start.
    pub(crate) counters_before_commands: Option<Counters>,
    egress_sockets: Option<EgressSockets>,
    /// The host's path of the program that copies output.
    init_path: PathBuf,
    /// The pipes of the next command, if they have been opened in advance.
    next_output: Option<Output>,
    /// How many orders to open pipes init has yet to answer. A cancelled `exec` can leave one.
    unanswered_pipe_orders: usize,
    /// The number of the latest order to start a helper.
    last_helper_number: u64,
    command: CommandState,
    /// What init does with background processes when the latest command exits.
    background: Background,
    /// Init has died, or has sent something that it never should. It is not listened to again.
    init_is_lost: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CommandState {
    NoneYet,
    Running,
    Ended(CommandEnd),
}

/// Sockets in the sandbox's network namespace, to which init redirects DNS and outbound TCP.
/// Nothing leaves the sandbox unless the runner reads it from these and passes it on.
pub struct EgressSockets {
    /// The socket that receives DNS queries over UDP.
    pub dns_udp: OwnedFd,
    /// The listener for DNS queries over TCP.
    pub dns_tcp: OwnedFd,
    /// The listener for every other outbound TCP connection.
    pub relay: OwnedFd,
}

/// The outcome of [`Sandbox::dial`].
pub enum Dial {
    /// A connection to the server in the sandbox.
    Connected(TcpStream),
    /// Nothing listens on the port yet.
    Refused,
    /// The command has ended.
    Ended,
}

impl Sandbox {
    pub(crate) fn new(
        channel: Channel,
        mut guard: ContainerGuard,
        confinement: Confinement,
        egress_sockets: Option<EgressSockets>,
        init_path: &Path,
    ) -> Self {
        guard.init_is_idle = true;
        Self {
            channel,
            guard,
            confinement: Arc::new(confinement),
            checked_at: Instant::now(),
            counters_before_commands: None,
            egress_sockets,
            init_path: init_path.to_owned(),
            next_output: None,
            unanswered_pipe_orders: 0,
            last_helper_number: 0,
            command: CommandState::NoneYet,
            background: Background::Kill,
            init_is_lost: false,
        }
    }

    /// The shape that it was started with.
    pub fn shape(&self) -> &Shape {
        &self.confinement.shape
    }

    /// Hands out the egress sockets, once. A sandbox whose shape has no egress has none.
    pub fn take_egress_sockets(&mut self) -> Option<EgressSockets> {
        self.egress_sockets.take()
    }

    /// Starts a command, and returns its output. The previous command must have ended.
    pub async fn exec(&mut self, command: Command) -> Result<Output, SandboxError> {
        if self.command == CommandState::Running {
            return Err(SandboxError::Busy);
        }
        // A slow fetch or an earlier command may have come after the last check.
        if self.checked_at.elapsed() > MAX_LIMIT_CHECK_AGE
            && let Some(gap) = self.confinement.read(Confinement::lifted_limit).await
        {
            return Err(SandboxError::LimitLifted(gap));
        }

        let output = match self.next_output.take() {
            Some(output) => output,
            None => self.open_output().await?,
        };
        self.guard.init_is_idle = false;
        self.command = CommandState::Running;
        self.background = command.background;
        let sent = timeout(ORDER_TIMEOUT, self.channel.send(&Order::Exec(command))).await;
        sent.map_err(SandboxError::not_ready)?.map_err(SandboxError::not_ready)?;
        Ok(output)
    }

    /// Waits until the command has ended. Returns `None` if init was lost before it reported that.
    ///
    /// It has no time limit of its own, and it is cancel safe.
    pub async fn wait(&mut self) -> Option<CommandEnd> {
        while self.command == CommandState::Running {
            self.next_message().await?;
        }
        self.command_end()
    }

    /// Sends `SIGTERM` to every process, and waits for up to `grace` until they have all ended.
    pub async fn terminate(&mut self, grace: Duration) {
        let signal_and_wait = async {
            self.send(&Order::TerminateAll).await?;
            self.wait().await
        };
        let _ = timeout(grace, signal_and_wait).await;
    }

    /// Connects to `port` on the sandbox's loopback, while a command runs.
    ///
    /// Init makes the connection and sends it to the runner, so the port is published nowhere.
    pub async fn dial(&mut self, port: u16) -> Dial {
        if self.command != CommandState::Running || self.send(&Order::Dial(port)).await.is_none() {
            return Dial::Ended;
        }
        while self.command == CommandState::Running {
            let Some(mut message) = self.next_message().await else { break };
            if message.report == Report::Dialled(port) {
                return match message.descriptors.pop().map(to_tcp_stream) {
                    Some(Ok(stream)) => Dial::Connected(stream),
                    Some(Err(_)) | None => Dial::Refused,
                };
            }
        }
        Dial::Ended
    }

    /// Returns a watch on the disk space that the sandbox uses.
    pub fn disk_watch(&self) -> DiskWatch {
        DiskWatch::new(&self.guard.directory, self.guard.overlay.clone(), self.confinement.clone())
    }

    /// Returns a way to ask the kernel about the sandbox.
    pub fn monitor(&self) -> Monitor {
        Monitor { confinement: self.confinement.clone(), has_overlay: self.guard.overlay.is_some() }
    }

    /// Makes this a session's sandbox, which has helpers and no [`Self::exec`]. After `deadline`, init
    /// kills every process by itself, in case the runner has hung.
    pub async fn begin_session(&mut self, deadline: Duration) -> Result<(), SandboxError> {
        self.next_output = None;
        self.guard.init_is_idle = false;
        self.background = Background::Keep;
        let order = Order::BeginSession(u32::try_from(deadline.as_secs()).unwrap_or(u32::MAX));
        self.send(&order).await.ok_or_else(|| SandboxError::not_ready("it has gone"))
    }

    /// Starts a helper. It is cancel safe.
    pub async fn start_helper(&mut self) -> Result<Helper, SandboxError> {
        let answer = timeout(ORDER_TIMEOUT, self.ask_for_helper()).await;
        let Ok(Some(mut descriptors)) = answer else {
            return Err(SandboxError::not_ready("it did not start a helper"));
        };
        let socket = descriptors.pop().ok_or(SandboxError::NoRoomForProcess)?;
        let (helper, pid) = Helper::from_descriptor(socket).map_err(SandboxError::not_ready)?;
        if let Some(pid) = pid {
            self.confinement.helpers.add(pid);
        }
        Ok(helper)
    }

    async fn ask_for_helper(&mut self) -> Option<Vec<OwnedFd>> {
        self.last_helper_number += 1;
        let number = self.last_helper_number;
        self.send(&Order::StartHelper(number)).await?;
        loop {
            // The answers to orders that were given up are dropped, which ends their helpers.
            let message = self.next_message().await?;
            if message.report == Report::Helper(number) {
                return Some(message.descriptors);
            }
        }
    }

    /// Whether init is still there.
    pub fn is_alive(&self) -> bool {
        !self.init_is_lost && self.channel.is_open()
    }

    /// How the latest command ended, if init has reported that.
    pub(crate) fn command_end(&self) -> Option<CommandEnd> {
        match self.command {
            CommandState::Ended(end) => Some(end),
            CommandState::NoneYet | CommandState::Running => None,
        }
    }

    /// Has init kill every other process. Returns whether init says that it has.
    pub(crate) async fn ask_init_to_kill_all(&mut self) -> bool {
        if self.command != CommandState::Running && self.background == Background::Kill {
            // Init killed them before it reported the command's exit.
            return !self.init_is_lost;
        }
        if self.send(&Order::KillAll).await.is_none() {
            return false;
        }
        while let Some(message) = self.next_message().await {
            if message.report == Report::AllKilled {
                // Init reports the exit of a running command before it answers.
                return self.command != CommandState::Running;
            }
        }
        false
    }

    /// Whether init is waiting for an order, and the next command's pipes are open.
    pub(crate) fn is_ready_for_a_command(&self) -> bool {
        let copiers_are_alive = self.next_output.as_ref().is_some_and(Output::is_alive);
        copiers_are_alive && self.channel.is_open_and_empty()
    }

    /// Opens the next command's pipes in advance.
    pub(crate) async fn open_next_output(&mut self) -> Result<(), SandboxError> {
        self.next_output = Some(self.open_output().await?);
        Ok(())
    }

    async fn open_output(&mut self) -> Result<Output, SandboxError> {
        let answer = timeout(ORDER_TIMEOUT, self.ask_for_pipes()).await;
        let Ok(Some(descriptors)) = answer else {
            self.init_is_lost = true;
            return Err(SandboxError::not_ready("it did not open the command's pipes"));
        };
        let Ok([stdout, stderr]) = <[OwnedFd; 2]>::try_from(descriptors) else {
            return Err(SandboxError::not_ready("it sent too few descriptors"));
        };
        let init_path = self.init_path.clone();
        let confinement = self.confinement.clone();
        let (output, counters) = run_blocking(move || {
            let output = Output::start_copying(&init_path, stdout, stderr);
            (output, confinement.cgroup.counters())
        })
        .await;
        self.counters_before_commands.get_or_insert(counters);
        output.map_err(|cause| {
            SandboxError::NotReady(format!("cannot start to copy its output: {cause}"))
        })
    }

    /// Has init open new pipes, and returns their read ends.
    async fn ask_for_pipes(&mut self) -> Option<Vec<OwnedFd>> {
        self.send(&Order::OpenPipes).await?;
        self.unanswered_pipe_orders += 1;
        loop {
            // Answers to orders that were given up come first. Init uses only the newest pipes.
            let message = self.next_message().await?;
            if self.unanswered_pipe_orders == 0 {
                return Some(message.descriptors);
            }
        }
    }

    /// Sends an order. Returns `None` if init is lost.
    async fn send(&mut self, order: &Order) -> Option<()> {
        if self.init_is_lost {
            return None;
        }
        self.channel.send(order).await.ok()
    }

    /// Receives one report, and notes it if it is the command's exit. Returns `None` if init is lost.
    async fn next_message(&mut self) -> Option<Message> {
        if self.init_is_lost {
            return None;
        }
        let message = self.channel.receive().await.ok();
        match message.as_ref().map(|message| &message.report) {
            Some(Report::Exited(end)) if self.command == CommandState::Running => {
                self.command = CommandState::Ended(*end);
            }
            Some(Report::Pipes) if self.unanswered_pipe_orders > 0 => {
                self.unanswered_pipe_orders -= 1;
            }
            Some(Report::Dialled(_) | Report::AllKilled) => {}
            Some(Report::Helper(number)) if *number <= self.last_helper_number => {}
            Some(_) | None => {
                self.init_is_lost = true;
                return None;
            }
        }
        message
    }
}

/// Accepts only a TCP socket, since any other kind of descriptor could block a thread of the runner.
fn to_tcp_stream(descriptor: OwnedFd) -> io::Result<TcpStream> {
    if sockopt::socket_protocol(&descriptor)? != Some(ipproto::TCP) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let stream = std::net::TcpStream::from(descriptor);
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}
