//! Init's main loop: it carries out the runner's orders, and reports each command's exit.
//!
//! Commands run with init's uid, so they can send it signals and slow it down. Init blocks every
//! signal, and takes one only as a hint to look at the clock and at its children. The runner in
//! turn does not rely on init: it has its own time limits, and checks the cgroup itself.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::statvfs::statvfs;
use nix::unistd::alarm;
use sandstep_init::{Background, Command, CommandEnd, Exit, FullFileSystems, Order, Report};

use crate::channel::{Channel, Wakeup};
use crate::processes::{self, Reaped};
use crate::spawn::{Child, Spawned, Streams, spawn};
use crate::{helper_process, program};

/// A connection on loopback succeeds or fails at once, unless the server's backlog is full.
const DIAL_TIMEOUT: Duration = Duration::from_millis(200);

struct Supervisor {
    channel: Channel,
    /// Becomes readable when a child has ended, or the alarm has gone off.
    signals: SignalFd,
    /// The write ends of the next command's stdout and stderr.
    next_pipes: Option<Streams>,
    running: Option<RunningCommand>,
    /// When init kills every process without being told to.
    deadline: Option<Instant>,
}

struct RunningCommand {
    child: Child,
    background: Background,
    started_in_workdir: bool,
    /// Set once every process has been asked to end.
    is_terminating: bool,
    /// Set once it has been reaped. The runner hears of that only when the others have been dealt with.
    exit: Option<Exit>,
}

/// Serves the runner until it closes the socket.
///
/// Init stays alive between commands and after the last one, because the runner reads the
/// sandbox's cgroup then, and the cgroup is deleted when init exits.
pub fn run(channel: Channel) -> io::Result<()> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals = SignalFd::with_flags(&(Signal::SIGCHLD | Signal::SIGALRM), flags)?;
    let mut supervisor =
        Supervisor { channel, signals, next_pipes: None, running: None, deadline: None };
    loop {
        if supervisor.channel.wait_for_order_or(supervisor.signals.as_fd())? == Wakeup::Order {
            match supervisor.channel.receive()? {
                Some(order) => supervisor.carry_out(order)?,
                None => return Ok(()),
            }
        }
        supervisor.signals.read_signal()?;
        supervisor.enforce_deadline();
        supervisor.reap_ended_processes()?;
    }
}

impl Supervisor {
    fn carry_out(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::OpenPipes => self.open_pipes(),
            Order::Exec(command) => self.exec(&command),
            Order::Dial(port) => {
                let connection = dial(port).map(OwnedFd::from);
                self.channel.hand_over(&Report::Dialled(port), Vec::from_iter(connection))
            }
            Order::TerminateAll => {
                if let Some(command) = &mut self.running {
                    command.is_terminating = true;
                    processes::terminate_all();
                }
                Ok(())
            }
            Order::KillAll => {
                self.kill_and_reap_all()?;
                self.channel.send(&Report::AllKilled)
            }
            Order::BeginSession(seconds) => {
                self.next_pipes = None;
                self.set_deadline(seconds);
                Ok(())
            }
            Order::StartHelper(number) => {
                helper_process::start(number, &self.channel, self.signals.as_fd())
            }
        }
    }

    /// Init makes the pipes, since a command can open `/dev/stdout` only if its own uid made them.
    fn open_pipes(&mut self) -> io::Result<()> {
        let (stdout_reader, stdout) = io::pipe()?;
        let (stderr_reader, stderr) = io::pipe()?;
        self.next_pipes = Some(Streams::of_pipes(stdout, stderr));
        self.channel.hand_over(&Report::Pipes, vec![stdout_reader.into(), stderr_reader.into()])
    }

    fn exec(&mut self, command: &Command) -> io::Result<()> {
        if self.running.is_some() {
            return Err(io::Error::other("a command is already running"));
        }
        let Some(pipes) = self.next_pipes.take() else {
            return Err(io::Error::other("the command has no pipes"));
        };

        self.set_deadline(command.deadline_seconds);

        let workdir = program::needed_workdir(command);
        let directory = Path::new(workdir.unwrap_or(&command.directory));
        let started_in_workdir = workdir.is_some();
        let background = command.background;
        let own_descriptors = [self.channel.socket(), self.signals.as_fd()];
        match spawn(command, directory, pipes, &own_descriptors)? {
            Spawned::Child(child) => {
                self.running = Some(RunningCommand {
                    child,
                    background,
                    started_in_workdir,
                    is_terminating: false,
                    exit: None,
                });
                Ok(())
            }
            Spawned::ForkFailed(errno) => {
                if background == Background::Kill {
                    self.kill_and_reap_all()?;
                }
                self.report_exit(Exit::NotStarted(errno as i32), started_in_workdir)
            }
        }
    }

    fn set_deadline(&mut self, seconds: u32) {
        let seconds = seconds.max(1);
        self.deadline = Some(Instant::now() + Duration::from_secs(seconds.into()));
        // The alarm only wakes the loop. A command can send the same signal, so the clock decides.
        alarm::set(seconds);
    }

    fn enforce_deadline(&self) {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            processes::kill_all();
        }
    }

    /// Reaps the processes that have ended. If the command is one of them, reports its exit.
    fn reap_ended_processes(&mut self) -> io::Result<()> {
        while !self.must_kill_the_rest()
            && let Some(reaped) = processes::reap_if_ended()?
        {
            self.note_exit(&reaped);
        }
        if self.must_kill_the_rest() {
            return self.kill_and_reap_all();
        }
        // A shell dies of `SIGTERM` at once. The programs that it started still get their time.
        let is_terminating = self.running.as_ref().is_some_and(|command| command.is_terminating);
        if is_terminating && processes::has_children() {
            return Ok(());
        }
        self.report_if_exited()
    }

    fn must_kill_the_rest(&self) -> bool {
        self.running.as_ref().is_some_and(|command| {
            command.exit.is_some()
                && command.background == Background::Kill
                && !command.is_terminating
        })
    }

    /// Returns when init is the only process. If a command was running, its exit is reported then.
    fn kill_and_reap_all(&mut self) -> io::Result<()> {
        processes::kill_all();
        while let Some(reaped) = processes::wait_and_reap()? {
            self.note_exit(&reaped);
        }
        self.report_if_exited()
    }

    fn note_exit(&mut self, Reaped { pid, exit }: &Reaped) {
        if let Some(command) = self.running.as_mut().filter(|command| command.child.pid == *pid) {
            command.exit.get_or_insert(*exit);
        }
    }

    fn report_if_exited(&mut self) -> io::Result<()> {
        match self.running.take_if(|command| command.exit.is_some()) {
            Some(RunningCommand { child, exit: Some(exit), started_in_workdir, .. }) => {
                self.report_exit(child.exit_to_report(exit), started_in_workdir)
            }
            _ => Ok(()),
        }
    }

    fn report_exit(&self, exit: Exit, started_in_workdir: bool) -> io::Result<()> {
        let full = FullFileSystems { tmp: is_full("/tmp"), shm: is_full("/dev/shm") };
        self.channel.send(&Report::Exited(CommandEnd { exit, full, started_in_workdir }))
    }
}

fn is_full(mount_point: &str) -> bool {
    statvfs(mount_point).is_ok_and(|file_system| file_system.blocks_available() == 0)
}

/// Connects to a server in the sandbox, which may listen on IPv4 or on IPv6.
fn dial(port: u16) -> Option<TcpStream> {
    for loopback in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
        let server = SocketAddr::new(loopback, port);
        let Ok(stream) = TcpStream::connect_timeout(&server, DIAL_TIMEOUT) else {
            continue;
        };
        // If nothing listens, a socket that is given `port` as its own port connects to itself.
        if stream.local_addr().is_ok_and(|own| own.port() != port) {
            return Some(stream);
        }
    }
    None
}
