//! Init: PID 1 of every sandbox. It starts commands for the runner, and reports how they end.
//!
//! Init trusts the runner, and nothing in the image. It is linked statically, and it loads no file
//! and reads no environment variable of the image. When init exits, for any reason, the kernel
//! kills every other process of the sandbox.
//!
//! This file is init's start-up, and `supervisor` is all that it does afterwards. In a session, its
//! children run `helper_process`. The same program has two more jobs, each chosen by its argument.
//! It copies a command's output on the host, and it shows `sandstep doctor` that the seccomp profile
//! applies.

mod channel;
mod copy_output;
mod helper_process;
mod network;
mod privileges;
mod processes;
mod program;
mod seccomp;
mod spawn;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use sandstep_init::{COPY_OUTPUT, Launch, Report};

use channel::Channel;

/// The argument with which the doctor's `inspect.sh` runs this program.
const CHECK_SECCOMP: &str = "check-seccomp";

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let outcome = match argument.as_str() {
        COPY_OUTPUT => copy_output::run(),
        CHECK_SECCOMP => {
            println!("unfiltered {}", seccomp::call_that_got_through().unwrap_or("none"));
            Ok(())
        }
        launch => run_as_init(launch),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run_as_init(launch: &str) -> io::Result<()> {
    // Init calls `kill(-1)`, which outside a sandbox would end every process of the user.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a sandbox"));
    }
    SigSet::all().thread_block()?;

    let launch: Launch = serde_json::from_str(launch)?;
    let channel = Channel::connect(&launch.socket).map_err(|cause| {
        io::Error::other(format!("cannot connect to the runner's socket: {cause}"))
    })?;
    if let Some(call) = seccomp::call_that_got_through() {
        return channel.send(&Report::SeccompMissing(call.to_owned()));
    }
    match set_up(&launch) {
        Ok(egress_sockets) => channel.hand_over(&Report::Ready, egress_sockets)?,
        Err(cause) => return channel.send(&Report::SetUpFailed(cause.to_string())),
    }
    supervisor::run(channel)
}

/// Returns the sockets on which the runner will serve the sandbox's egress, if it has any.
fn set_up(launch: &Launch) -> io::Result<Vec<OwnedFd>> {
    let mut egress_sockets = Vec::new();
    if launch.egress {
        egress_sockets.extend(network::set_up()?);
    }
    privileges::drop_all(launch.become_user)?;
    // This comes last, because a change of uid resets whether a process is dumpable.
    set_process_attributes()?;
    Ok(egress_sockets)
}

fn set_process_attributes() -> io::Result<()> {
    // Commands run with init's uid. This keeps them out of init's memory and descriptors.
    prctl::set_dumpable(false)?;

    // A command's core file would be written into the checkout, and be committed.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;

    // A real-time process escapes the CPU limit, and a favoured one would starve the runner.
    setrlimit(Resource::RLIMIT_RTPRIO, 0, 0)?;
    setrlimit(Resource::RLIMIT_NICE, 0, 0)?;

    // Init needs a higher limit on open files than commands get. `spawn` explains why.
    let (_soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    // Otherwise commands could get the umask of the runner or of the Docker engine.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    Ok(())
}
