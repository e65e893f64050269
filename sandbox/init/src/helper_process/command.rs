//! Runs one command of a session, and carries its input and its output.
//!
//! The helper outlives the command if that leaves processes behind. It then reads and drops what they
//! print, since a server would die of `SIGPIPE` if its output were closed.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sandstep_init::helper::{Input, PIECE_BYTES, Reply, Request};
use sandstep_init::{Command, Exit};

use super::descendants;
use super::socket::{Frame, Socket};
use super::streams::{self, HelperEnds};
use crate::processes::{self, Reaped};
use crate::spawn::{Child, Spawned, spawn};

/// After the exit, at most this many more pieces of each output are sent. They hold the largest pipe.
/// A process that was left behind could otherwise delay the answer for ever.
const MAX_PIECES_AFTER_EXIT: usize = 256;

struct Helper {
    /// `None` once the runner has gone.
    socket: Option<Socket>,
    ends: HelperEnds,
    is_terminal: bool,
    /// Input that the command has not taken yet. While there is any, no more is received.
    unwritten_input: Vec<u8>,
    /// `None` once its exit has been reported.
    child: Option<Child>,
    buffer: Vec<u8>,
}

pub fn run(socket: Socket, command: &Command, input: Input) -> io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
    let (streams, ends) = streams::open(input)?;
    let is_terminal = streams.is_terminal;
    let directory = Path::new(&command.directory);
    let spawned = spawn(command, directory, streams, &[socket.as_fd(), signals.as_fd()])?;

    let mut helper = Helper {
        socket: Some(socket),
        ends,
        is_terminal,
        unwritten_input: Vec::new(),
        child: None,
        buffer: vec![0; PIECE_BYTES],
    };
    match spawned {
        Spawned::Child(child) => helper.child = Some(child),
        Spawned::ForkFailed(errno) => helper.report_exit(Exit::NotStarted(errno as i32), false),
    }
    while helper.socket.is_some() || processes::has_children() {
        helper.wait_and_act(&signals)?;
    }
    Ok(())
}

impl Helper {
    fn wait_and_act(&mut self, signals: &SignalFd) -> io::Result<()> {
        let from_runner = self.wait(signals)?;
        signals.read_signal()?;
        while let Some(reaped) = processes::reap_if_ended()? {
            if let Some(exit) = self.exit_of_command(&reaped) {
                self.report_exit(exit, false);
            }
        }

        // This is seen even if input that the command does not read is waiting in the socket.
        let runner_has_shut = from_runner.intersects(PollFlags::RDHUP | PollFlags::HUP);
        if runner_has_shut && self.child.is_some() {
            self.kill_all()?;
        } else if !from_runner.is_empty() {
            self.receive()?;
        }
        self.write_input();
        self.copy_output(self.child.is_some());
        Ok(())
    }

    /// Waits until there is anything to do. Returns what has happened on the runner's socket.
    fn wait(&self, signals: &SignalFd) -> io::Result<PollFlags> {
        let has_unwritten_input = !self.unwritten_input.is_empty();
        let mut watched = vec![PollFd::new(signals, PollFlags::IN)];
        watched.extend(self.ends.outputs.iter().map(|(_, end)| PollFd::new(end, PollFlags::IN)));
        if let Some(input) = self.ends.input.as_ref().filter(|_| has_unwritten_input) {
            watched.push(PollFd::new(input, PollFlags::OUT));
        }
        let frames = if has_unwritten_input { PollFlags::empty() } else { PollFlags::IN };
        watched.extend(self.socket.iter().map(|it| PollFd::new(it, frames | PollFlags::RDHUP)));

        retry_on_intr(|| poll(&mut watched, None))?;
        let of_socket = watched.last().filter(|_| self.socket.is_some());
        Ok(of_socket.map_or(PollFlags::empty(), PollFd::revents))
    }

    fn receive(&mut self) -> io::Result<()> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        match socket.receive()? {
            Some(Frame::Data(bytes)) => self.unwritten_input = bytes,
            Some(Frame::Request(Request::EndOfData)) => self.ends.input = None,
            Some(Frame::Request(Request::Resize(size))) => {
                if let Some(terminal) = &self.ends.input {
                    let _ = streams::resize(terminal, size);
                }
            }
            Some(Frame::Request(Request::KillTheRest)) => {
                self.kill_all()?;
                self.reply(&Reply::Done);
            }
            Some(Frame::Request(_)) => return Err(ErrorKind::InvalidData.into()),
            None if self.child.is_some() => self.kill_all()?,
            None => self.socket = None,
        }
        Ok(())
    }

    /// Input that the command no longer wants is dropped.
    fn write_input(&mut self) {
        if self.unwritten_input.is_empty() {
            return;
        }
        // A terminal that has lost its last process takes nothing more, and yet reports no error.
        let is_hung_up = self.is_terminal && self.ends.outputs.is_empty();
        let input = self.ends.input.as_mut().filter(|_| !is_hung_up);
        match input.map(|input| input.write(&self.unwritten_input)) {
            Some(Ok(count)) => drop(self.unwritten_input.drain(..count)),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(Err(_)) | None => self.unwritten_input.clear(),
        }
    }

    /// Reads one piece of each output, and sends it if it `is_wanted`. Returns whether there was any.
    fn copy_output(&mut self, is_wanted: bool) -> bool {
        let mut has_read = false;
        self.ends.outputs.retain_mut(|(kind, end)| match end.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                has_read = true;
                if let Some(socket) = self.socket.as_mut().filter(|_| is_wanted) {
                    // If the runner has gone, the next `wait` says so.
                    let _ = socket.send(*kind, &self.buffer[..count]);
                }
                true
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            // A terminal gives an error where a pipe gives an end.
            Ok(0) | Err(_) => false,
        });
        has_read
    }

    fn kill_all(&mut self) -> io::Result<()> {
        let mut command_exit = None;
        descendants::kill_and_reap(|reaped| {
            command_exit = command_exit.or(self.exit_of_command(&reaped));
        })?;
        if let Some(exit) = command_exit {
            self.report_exit(exit, true);
        }
        Ok(())
    }

    fn exit_of_command(&self, reaped: &Reaped) -> Option<Exit> {
        let child = self.child.as_ref().filter(|child| child.pid == reaped.pid)?;
        Some(child.exit_to_report(reaped.exit))
    }

    fn report_exit(&mut self, exit: Exit, was_killed: bool) {
        for _ in 0..MAX_PIECES_AFTER_EXIT {
            let is_wanted = true;
            if !self.copy_output(is_wanted) {
                break;
            }
        }
        self.child = None;
        self.ends.input = None;
        self.unwritten_input.clear();
        self.reply(&Reply::Exited { exit, was_killed });
    }

    fn reply(&mut self, reply: &Reply) {
        if let Some(socket) = &mut self.socket {
            let _ = socket.reply(reply);
        }
    }
}
