//! A helper: a child of init that runs one of a session's commands, or reads and writes its files.
//!
//! It has the step's user and no privilege, so it can do nothing that a command could not. A command
//! can stop it, kill it, or make it block on a pipe. That costs the runner one answer, and never
//! holds init up, which is why init does none of this work itself.

mod command;
mod descendants;
mod files;
mod socket;
mod streams;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process;

use nix::unistd::{ForkResult, close, fork, setsid};
use sandstep_init::Report;
use sandstep_init::helper::Request;

use crate::channel::Channel;
use socket::{Frame, Socket};

/// Starts a helper, which reports to the runner by itself. It closes its copy of `signals`.
#[allow(unsafe_code, reason = "there is no safe way to fork")]
pub fn start(number: u64, channel: &Channel, signals: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: init has one thread, so the child inherits no lock that another thread holds.
    match unsafe { fork() } {
        Ok(ForkResult::Parent { .. }) => Ok(()),
        Err(_no_room) => channel.send(&Report::Helper(number)),
        Ok(ForkResult::Child) => {
            let outcome = connect(number, channel, signals).and_then(serve);
            process::exit(i32::from(outcome.is_err()))
        }
    }
}

/// The helper makes the socket itself, so that the kernel tells the runner which process it is.
fn connect(number: u64, channel: &Channel, signals: BorrowedFd<'_>) -> io::Result<Socket> {
    let (own_end, runners_end) = UnixStream::pair()?;
    channel.hand_over(&Report::Helper(number), vec![runners_end.into()])?;
    close(channel.socket().as_raw_fd())?;
    close(signals.as_raw_fd())?;
    setsid()?;
    Ok(Socket::new(own_end))
}

fn serve(mut socket: Socket) -> io::Result<()> {
    while let Some(Frame::Request(request)) = socket.receive()? {
        match request {
            Request::Run(program, input) => return command::run(socket, &program, input),
            request => files::carry_out(&mut socket, request)?,
        }
    }
    Ok(())
}
