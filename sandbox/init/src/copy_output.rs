//! Copies one of a command's output pipes to the runner. This runs on the host, not in a sandbox.
//!
//! A `splice` or `sendfile` into a pipe holds the pipe's lock while it waits for its source, and a
//! command can make that wait last forever. Whoever then reads or closes the pipe blocks, and
//! cannot even be killed. So neither the runner nor init holds a command's pipe: this process
//! does. The runner stays free to kill the command, which releases the lock.
//!
//! Stdin is the command's pipe. Stdout is a pipe that only the runner reads. Stderr is a socket
//! that the runner closes when the command has ended. The bytes are hostile, and are never parsed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::read;

const BUFFER_BYTES: usize = 64 << 10;
/// The largest capacity that a command can give a pipe.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// Copies until the pipe is closed, or until it is empty after the command has ended.
///
/// The second case is needed because a pipe can stay open after every process is dead: a command
/// can leave the write end queued in a Unix socket.
pub fn run() -> io::Result<()> {
    let command_pipe = io::stdin();
    let control_socket = io::stderr();
    // Unlike `Stdout`, a `File` has no buffer that could delay output.
    let mut runner_pipe = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    fcntl(&command_pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;

    let mut buffer = vec![0; BUFFER_BYTES];
    let mut copied_after_the_end = 0;
    while copied_after_the_end < MAX_PIPE_BYTES {
        let mut watched = [
            PollFd::new(command_pipe.as_fd(), PollFlags::POLLIN),
            PollFd::new(control_socket.as_fd(), PollFlags::POLLIN),
        ];
        poll(&mut watched, PollTimeout::NONE)?;
        let command_has_ended = watched[1].any().unwrap_or(true);

        let count = match read(&command_pipe, &mut buffer) {
            Ok(0) => break,
            Ok(count) => count,
            Err(Errno::EAGAIN) if command_has_ended => break,
            Err(Errno::EAGAIN) => continue,
            Err(errno) => return Err(errno.into()),
        };
        runner_pipe.write_all(&buffer[..count])?;
        if command_has_ended {
            copied_after_the_end += count;
        }
    }
    Ok(())
}
