//! A monitor: the process that owns one sandbox from its start until nothing of it is left.
//!
//! It stays outside the sandbox's namespaces and cgroup. It ends the sandbox as soon as the runner's
//! side of its socket closes, so a sandbox does not outlive a killed runner, even while it is frozen.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};
use sandstep_launcher::socket;
use sandstep_launcher::{Cgroup, Context, Failure, Order, Reply, Settings, StartRequest};

use crate::container::Container;
use crate::seccomp::Filters;
use crate::system_calls::{self, Forked};
use crate::{devices, overlay};

/// How much of what init printed is passed on to the runner.
const MAX_STDERR_BYTES: usize = 2000;

/// The sandbox's first process.
struct Init {
    /// A pidfd, which unlike a process id can never come to mean another process.
    process: OwnedFd,
    /// A file in memory. It is not a pipe, since a step can make closing a pipe block.
    stderr: File,
}

/// Runs in a new child of the launcher. It returns when the sandbox is gone.
pub fn run(settings: &Settings, filters: &Filters, request: &StartRequest, socket: &OwnedFd) {
    let cgroup = settings.cgroup.child(&request.sandbox);
    let container = Container { settings, filters, request, cgroup: &cgroup };

    let last_reply = match start(&container) {
        Ok(init) => {
            serve_orders(&container, &init, socket);
            Reply::Ended(init.kill_and_reap(&cgroup))
        }
        Err(failure) => Reply::Failed(failure.to_string()),
    };
    // If this fails, the runner finds the cgroup still there, and tries again.
    let _ = cgroup.kill_and_remove();
    let _ = socket::send(socket, &last_reply, None);
}

fn start(container: &Container) -> Result<Init, Failure> {
    let Container { settings, request, cgroup, .. } = container;
    leave_the_launcher()?;

    cgroup.create()?;
    cgroup.set_limits(request.limits)?;
    if settings.device_rules {
        devices::restrict(cgroup)?;
    }

    let stderr = memfd_create("stderr", MemfdFlags::CLOEXEC).to("make a file for init's errors")?;
    let v2_directory = match cgroup {
        Cgroup::V1(_) => None,
        Cgroup::V2(directory) => Some(File::open(directory).to("open the sandbox's cgroup")?),
    };
    let forked = system_calls::fork_into_new_namespaces(settings.rootless, v2_directory.as_ref());
    match forked.to("create the sandbox's namespaces")? {
        Forked::Parent(process) => Ok(Init { process, stderr: stderr.into() }),
        Forked::Child => {
            let Err(failure) = container.become_init(&stderr);
            eprintln!("{failure}");
            process::exit(1)
        }
    }
}

fn leave_the_launcher() -> Result<(), Failure> {
    // Stdin is the launcher's socket. While a monitor held it, the runner could not tell that the
    // launcher has died.
    let null = File::open("/dev/null").to("open /dev/null")?;
    rustix::stdio::dup2_stdin(null).to("close the launcher's socket")?;
    system_calls::reap_children_automatically(false).to("restore SIGCHLD")?;
    rustix::thread::set_name(c"sandstep-monitor").to("name the monitor")
}

/// Returns when init has exited, or the runner has closed the socket.
fn serve_orders(container: &Container, init: &Init, socket: &OwnedFd) {
    loop {
        let mut watched =
            [PollFd::new(&init.process, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        let polled = retry_on_intr(|| poll(&mut watched, None));
        let init_has_exited = !watched[0].revents().is_empty();
        if polled.is_err() || init_has_exited {
            return;
        }

        let Ok(Some(received)) = socket::receive::<Order>(socket) else { return };
        let sent = match carry_out(received.message, container, init) {
            Ok(descriptor) => {
                socket::send(socket, &Reply::Done, descriptor.as_ref().map(AsFd::as_fd))
            }
            Err(failure) => {
                // The sandbox may be half frozen or half mounted, so it is not kept.
                let _ = socket::send(socket, &Reply::Failed(failure.to_string()), None);
                return;
            }
        };
        if sent.is_err() {
            return;
        }
    }
}

/// Returns the descriptor that belongs to the reply, if there is one.
fn carry_out(order: Order, container: &Container, init: &Init) -> Result<Option<OwnedFd>, Failure> {
    let Container { settings, request, cgroup, .. } = container;
    match order {
        Order::MountOverlay(layers) => {
            overlay::mount_checkout(settings, &request.sandbox, &layers, &init.process).map(Some)
        }
        Order::Freeze => cgroup.freeze().map(|()| None),
        Order::Thaw => cgroup.thaw().map(|()| None),
    }
}

impl Init {
    /// Kills init, and with it every process of the sandbox. Returns a description of its end.
    fn kill_and_reap(self, cgroup: &Cgroup) -> String {
        let _ = pidfd_send_signal(&self.process, Signal::KILL);
        // On v1, a frozen process dies only after it has been thawed. The other processes would
        // then run until init's exit has reached them, so they are killed first.
        let _ = cgroup.kill_and_remove();

        let exited = || waitid(WaitId::PidFd(self.process.as_fd()), WaitIdOptions::EXITED);
        let status = retry_on_intr(exited).ok().flatten();
        let ending = match status.map(|status| (status.exit_status(), status.terminating_signal()))
        {
            Some((Some(code), _)) => format!("it exited with status {code}"),
            Some((None, Some(signal))) => format!("it was killed by signal {signal}"),
            _ => "it has gone".to_owned(),
        };

        let mut printed = [0; MAX_STDERR_BYTES];
        let length = self.stderr.read_at(&mut printed, 0).unwrap_or(0);
        match String::from_utf8_lossy(&printed[..length]).trim() {
            "" => ending,
            text => format!("{ending}: {text}"),
        }
    }
}
