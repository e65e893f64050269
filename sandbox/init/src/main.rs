//! PID 1 of a sandbox: starts one command, reaps, and says how it ended.
//!
//! It is static, and opens no file and reads no variable of the image. When it exits, for any reason,
//! the kernel kills every other process of the sandbox.

mod channel;
mod network;
mod privileges;
mod step;
mod syscalls;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use sandstep_init::{Account, Launch, Order, Report};

use channel::Channel;

fn main() -> io::Result<()> {
    // `kill(-1)` anywhere else would end every process of the user.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a sandbox"));
    }
    SigSet::all().thread_block()?;
    let launch: Launch = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let mut channel = Channel::connect(&launch.socket)?;
    let sockets = match prepare(launch.egress) {
        Ok(sockets) => sockets,
        Err(cause) => return channel.send(&Report::Unfit(cause.to_string()), &[]),
    };

    // Made under the final uid, or the step could not open /dev/stdout.
    let (stdout, stderr) = (io::pipe()?, io::pipe()?);
    let handed: Vec<OwnedFd> =
        [stdout.0.into(), stderr.0.into()].into_iter().chain(sockets).collect();
    channel.send(&Report::Ready, &handed.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(handed);

    let Some(Order::Run(command)) = channel.receive()? else { return Ok(()) };
    let exit = step::run(command, stdout.1, stderr.1, &mut channel)?;
    channel.send(&Report::Ended(exit, step::full()), &[])?;

    // The runner reads the cgroup now, and the cgroup goes when init does.
    while channel.receive()?.is_some() {}
    Ok(())
}

/// Returns the sockets through which the runner is to serve the step's egress, if it has any.
fn prepare(egress: Option<Account>) -> io::Result<Vec<OwnedFd>> {
    let mut sockets = Vec::new();
    if let Some(account) = egress {
        sockets.extend(network::set_up()?);
        privileges::drop_to(account)?;
    }
    // Last, because a change of uid resets whether a process is dumpable.
    confine()?;
    Ok(sockets)
}

fn confine() -> io::Result<()> {
    // The step has init's uid. This keeps it out of init's memory and descriptors.
    prctl::set_dumpable(false)?;
    // A core file would land in the checkout and be committed.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    syscalls::restrict()
}
