//! Kills and reaps the sandbox's processes.
//!
//! Init is PID 1, so every orphan becomes its child. A dead orphan counts against the sandbox's
//! process limit until init has reaped it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use sandstep_init::Exit;

/// A child that has ended.
pub struct Reaped {
    pub pid: Pid,
    pub exit: Exit,
}

/// Sends `SIGKILL` to every process of the sandbox but init.
pub fn kill_all() {
    // The call fails only if no other process is left.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
}

/// Asks every process of the sandbox but init to end. A stopped one is woken, so that it can.
pub fn terminate_all() {
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        let _ = kill(Pid::from_raw(-1), signal);
    }
}

/// Reaps one child that has already ended, if there is one.
pub fn reap_if_ended() -> io::Result<Option<Reaped>> {
    reap(libc::WNOHANG)
}

/// Whether there is any child, running or ended.
pub fn has_children() -> bool {
    let only_look = WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::__WALL | only_look) != Err(Errno::ECHILD)
}

/// Waits for one child to end, and reaps it. Returns `None` when init has no children.
pub fn wait_and_reap() -> io::Result<Option<Reaped>> {
    reap(0)
}

#[allow(unsafe_code, reason = "nix loses the pid of a process that a real-time signal killed")]
fn reap(flags: libc::c_int) -> io::Result<Option<Reaped>> {
    loop {
        let mut status = 0;
        // SAFETY: `waitpid` writes only to `status`, which lives until the call has returned.
        let outcome = unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL) };
        match Errno::result(outcome) {
            Ok(0) | Err(Errno::ECHILD) => return Ok(None),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
            // A child can make init its tracer, and its stops are then reported too.
            Ok(_) if libc::WIFSTOPPED(status) => {}
            Ok(pid) => {
                let exit = to_exit(ExitStatus::from_raw(status));
                return Ok(Some(Reaped { pid: Pid::from_raw(pid), exit }));
            }
        }
    }
}

fn to_exit(status: ExitStatus) -> Exit {
    match status.signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.code().unwrap_or(1) as u8),
    }
}
