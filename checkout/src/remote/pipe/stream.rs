//! The bytes of one conversation with `git daemon`, `ssh` or `git`.
//!
//! Every read and write has a timeout, so a silent server cannot hold a thread. Dropping the stream
//! ends the conversation, and the program if there is one.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{Shutdown, shutdown};

use crate::remote::dial::socket_io;
use crate::remote::failure::is_hang_up;

/// How long a program gets to exit by itself once its conversation has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(in crate::remote) struct PipeStream {
    /// A TCP socket or a Unix socket. `File` reads and writes either kind.
    socket: BufReader<File>,
    child: Option<Child>,
}

impl PipeStream {
    pub(super) fn from_socket(socket: OwnedFd, timeout: Duration) -> io::Result<Self> {
        set_socket_timeout(&socket, Timeout::Recv, Some(timeout))?;
        set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
        Ok(Self { socket: BufReader::new(socket.into()), child: None })
    }

    /// Starts `command` with the other end of the stream as its input and output.
    pub(super) fn spawn(command: &mut Command, timeout: Duration) -> io::Result<Self> {
        // This is a socket because a pipe can have no timeout.
        let (our_end, child_end) = UnixStream::pair()?;
        let mut stream = Self::from_socket(our_end.into(), timeout)?;
        let child_end = OwnedFd::from(child_end);
        stream.child = Some(command.stdin(child_end.try_clone()?).stdout(child_end).spawn()?);
        Ok(stream)
    }
}

impl Read for PipeStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = socket_io(|| self.socket.read(buffer));
        let has_hung_up = match &result {
            Ok(length) => *length == 0 && !buffer.is_empty(),
            Err(error) => is_hang_up(error),
        };
        // `ssh` may still be printing why it hung up, and the caller is about to read that.
        if has_hung_up && let Some(child) = &mut self.child {
            let _ = shutdown(self.socket.get_ref(), Shutdown::Write);
            wait_for_exit(child);
        }
        result
    }
}

impl Write for PipeStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        socket_io(|| self.socket.get_mut().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for PipeStream {
    fn drop(&mut self) {
        let _ = shutdown(self.socket.get_ref(), Shutdown::Both);
        let Some(mut child) = self.child.take() else { return };
        // The program is not killed at once: `git receive-pack` may have lock files to remove.
        let reaper = thread::Builder::new().name("git-reaper".into()).spawn(move || {
            wait_for_exit(&mut child);
            let _ = child.kill();
            let _ = child.wait();
        });
        if let Err(error) = reaper {
            tracing::warn!(%error, "cannot start a thread to wait for a git transport");
        }
    }
}

/// Waits for at most [`EXIT_TIMEOUT`].
fn wait_for_exit(child: &mut Child) {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(EXIT_POLL_INTERVAL);
    }
}
