//! A command's stdout and stderr, as the runner reads them.
//!
//! A command can lock a pipe, so that everyone who reads or closes it blocks. The runner therefore
//! never keeps a command's pipe. Before the command starts, it gives each pipe to a small process,
//! the *copier*, and reads what that process copies. `init/src/copy_output.rs` is the copier's code.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use sandstep_init::COPY_OUTPUT;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use crate::channel::is_open_and_empty;

/// The output of one command. Its bytes are hostile.
pub struct Output {
    /// Standard output.
    pub stdout: pipe::Receiver,
    /// Standard error.
    pub stderr: pipe::Receiver,
    /// The processes that fill the two pipes. Keep them until the command has ended.
    pub copiers: Copiers,
}

/// The two copiers of a command. When this is dropped, they copy what is left and exit.
pub struct Copiers {
    stdout: Copier,
    stderr: Copier,
}

/// A copier failed or was killed, so some of the command's output may be missing.
#[derive(Debug, PartialEq, Eq)]
pub struct OutputLost;

struct Copier {
    process: Child,
    /// Closing this socket tells the process that the command has ended.
    control_socket: UnixStream,
}

impl Output {
    /// Starts a copier for each of a command's pipes. This blocks while the processes are spawned.
    pub(crate) fn start_copying(
        init_path: &Path,
        command_stdout: OwnedFd,
        command_stderr: OwnedFd,
    ) -> io::Result<Self> {
        let (stdout_copier, stdout) = Copier::start(init_path, command_stdout)?;
        let (stderr_copier, stderr) = Copier::start(init_path, command_stderr)?;
        let copiers = Copiers { stdout: stdout_copier, stderr: stderr_copier };
        Ok(Self { stdout, stderr, copiers })
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.copiers.stdout.is_alive() && self.copiers.stderr.is_alive()
    }
}

impl Copiers {
    /// Waits until all that the command wrote has been copied. Call it when the command has ended,
    /// and keep reading both pipes meanwhile.
    ///
    /// A process that is still running in the sandbox can delay this without limit. What such a
    /// process writes to the pipes afterwards fails with `EPIPE`.
    pub async fn finish(self) -> Result<(), OutputLost> {
        let (stdout, stderr) = tokio::join!(self.stdout.finish(), self.stderr.finish());
        stdout.and(stderr)
    }
}

impl Copier {
    /// Gives `command_pipe` to a new process. Returns the pipe that the process copies it to.
    fn start(init_path: &Path, command_pipe: OwnedFd) -> io::Result<(Self, pipe::Receiver)> {
        let (copy_reader, copy_writer) = io::pipe()?;
        let (control_socket, copiers_control_socket) = UnixStream::pair()?;
        let process = Command::new(init_path)
            .arg(COPY_OUTPUT)
            .env_clear()
            .stdin(command_pipe)
            .stdout(copy_writer)
            .stderr(OwnedFd::from(copiers_control_socket))
            // After Ctrl-C the runner lets running steps finish, so the signal must not reach this.
            .process_group(0)
            .spawn()?;
        let copy = pipe::Receiver::from_owned_fd(copy_reader.into())?;
        Ok((Self { process, control_socket }, copy))
    }

    fn is_alive(&self) -> bool {
        is_open_and_empty(&self.control_socket)
    }

    async fn finish(mut self) -> Result<(), OutputLost> {
        drop(self.control_socket);
        match self.process.wait().await {
            Ok(status) if status.success() => Ok(()),
            _ => Err(OutputLost),
        }
    }
}
