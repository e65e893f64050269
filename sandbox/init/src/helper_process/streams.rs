//! Makes a command's stdin, stdout and stderr: pipes, or one terminal.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc;
use nix::pty::{Winsize, openpty};
use sandstep_init::helper::{Input, Kind, TerminalSize};

use crate::spawn::Streams;

/// The helper's ends of a command's streams. None of them blocks.
pub struct HelperEnds {
    /// `None` if the command has no input, or once that has been closed.
    pub input: Option<File>,
    /// The outputs that are still open, each with the kind of frame that carries it.
    pub outputs: Vec<(Kind, File)>,
}

pub fn open(input: Input) -> io::Result<(Streams, HelperEnds)> {
    if let Input::Terminal(size) = input {
        return open_terminal(size);
    }
    let (stdout_reader, stdout) = io::pipe()?;
    let (stderr_reader, stderr) = io::pipe()?;
    let mut streams = Streams::of_pipes(stdout, stderr);
    let outputs = vec![
        (Kind::Data, non_blocking(stdout_reader.into())?),
        (Kind::Stderr, non_blocking(stderr_reader.into())?),
    ];
    let mut ends = HelperEnds { input: None, outputs };
    if input == Input::Pipe {
        let (stdin, stdin_writer) = io::pipe()?;
        streams.stdin = Some(OwnedFd::from(stdin).into());
        ends.input = Some(non_blocking(stdin_writer.into())?);
    }
    Ok((streams, ends))
}

fn open_terminal(size: TerminalSize) -> io::Result<(Streams, HelperEnds)> {
    let pair = openpty(&window(size), None)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    let terminal = File::from(pair.slave);
    let streams = Streams {
        stdin: Some(terminal.try_clone()?),
        stdout: terminal.try_clone()?,
        stderr: terminal,
        is_terminal: true,
    };
    let master = non_blocking(pair.master)?;
    let ends = HelperEnds { input: Some(master.try_clone()?), outputs: vec![(Kind::Data, master)] };
    Ok((streams, ends))
}

/// Sets a terminal's size. The kernel then sends `SIGWINCH` to its foreground processes.
#[allow(unsafe_code, reason = "nix has no wrapper for this request")]
pub fn resize(terminal: impl AsFd, size: TerminalSize) -> nix::Result<()> {
    let descriptor = terminal.as_fd().as_raw_fd();
    // SAFETY: this request only reads one `winsize`, which lives until the call has returned.
    Errno::result(unsafe { libc::ioctl(descriptor, libc::TIOCSWINSZ, &window(size)) }).map(drop)
}

fn window(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn non_blocking(end: OwnedFd) -> io::Result<File> {
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(end.into())
}
