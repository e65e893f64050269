//! The launcher: the only code of Sandstep that makes namespaces, and the mounts in them.
//!
//! The runner starts it once, as a program of its own, so it is small and has one thread, and can
//! fork safely and quickly. It trusts the runner. It reads no file of an image, and follows no link
//! in one. A request gives it ids and limits, and never a path.
//!
//! ```text
//! runner ── launcher ─┬─ monitor ── init ── the step's commands
//!                     └─ monitor ── init ── …
//! ```
//!
//! | File | What it does |
//! |---|---|
//! | `monitor` | Makes one sandbox's cgroup, starts its first process, and removes both at the end |
//! | `container` | What that first process does before it becomes init, in order |
//! | `root`, `kernel_files`, `mounts` | The sandbox's files |
//! | `devices`, `privileges`, `access_rules`, `seccomp` | What the sandbox is denied |
//! | `overlay` | Checkouts that are overlays |
//! | `system_calls` | All of the `unsafe` code |

mod access_rules;
mod container;
mod devices;
mod kernel_files;
mod monitor;
mod mounts;
mod overlay;
mod privileges;
mod root;
mod seccomp;
mod system_calls;

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::process::{self, ExitCode};

use rustix::fs::Mode;
use rustix::process::{WaitOptions, wait};
use sandstep_launcher::socket::{self, Received};
use sandstep_launcher::{Context, Failure, Greeting, Reply, Settings, StartRequest};

use seccomp::Filters;
use system_calls::Forked;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("sandstep-launcher: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Failure> {
    let Some(Received { message: settings, .. }) = receive::<Settings>()? else { return Ok(()) };
    let filters = match get_ready(&settings) {
        Ok(filters) => filters,
        Err(failure) => return greet(&Greeting::Failed(failure.to_string())),
    };
    let no_overlays_because = overlay::probe(&settings).err().map(|failure| failure.to_string());
    greet(&Greeting::Ready { no_overlays_because })?;

    while let Some(Received { message, descriptor }) = receive::<StartRequest>()? {
        let socket = descriptor.ok_or(ErrorKind::InvalidData).to("take a sandbox's socket")?;
        start_monitor(&settings, &filters, &message, socket);
    }

    // The runner has stopped, or was killed. Each monitor has noticed that too. This wait ends
    // when the last of them has removed its sandbox.
    let _ = wait(WaitOptions::empty());

    if another_runner_has_taken_over(&settings) {
        return Ok(());
    }
    settings.cgroup.remove()
}

/// Stdout is the runner's record of its cgroup. A new runner that has tired of waiting for this
/// launcher replaces the record, and uses the cgroup itself. A private runner's record can also be
/// gone because its whole state directory is.
fn another_runner_has_taken_over(settings: &Settings) -> bool {
    let record_is_gone = rustix::fs::fstat(io::stdout()).is_ok_and(|record| record.st_nlink == 0);
    record_is_gone && settings.sandboxes_directory.exists()
}

fn get_ready(settings: &Settings) -> Result<Filters, Failure> {
    // Nothing that the runner has inherited may reach a sandbox.
    system_calls::close_all_but_standard_descriptors().to("close inherited descriptors")?;
    system_calls::reset_signals();
    // With a stricter mask, a step could not read the limits in its own cgroup.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    system_calls::leave_real_time().to("leave the real-time scheduler")?;
    system_calls::reap_children_automatically(true).to("ignore SIGCHLD")?;
    // This leaves the runner's terminal, so that Ctrl-C does not end running steps.
    rustix::process::setsid().to("start a session")?;
    Filters::compile(&settings.seccomp_profile).to("compile the seccomp profile")
}

fn start_monitor(settings: &Settings, filters: &Filters, request: &StartRequest, socket: OwnedFd) {
    match system_calls::fork().to("start a monitor process") {
        Ok(Forked::Parent(())) => {}
        Ok(Forked::Child) => {
            monitor::run(settings, filters, request, &socket);
            process::exit(0);
        }
        Err(failure) => {
            let _ = socket::send(&socket, &Reply::Failed(failure.to_string()), None);
        }
    }
}

fn receive<T: serde::de::DeserializeOwned>() -> Result<Option<Received<T>>, Failure> {
    match socket::receive(io::stdin()) {
        // The runner was killed before it had read the greeting.
        Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(None),
        outcome => outcome.to("read the runner's message"),
    }
}

fn greet(greeting: &Greeting) -> Result<(), Failure> {
    socket::send(io::stdin(), greeting, None).to("answer the runner")
}
