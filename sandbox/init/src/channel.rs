//! Init's end of the socket to the runner.

use std::io::{self, BufRead, BufReader, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use sandstep_init::{FRAME_BYTES, Order, Report};

pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn connect(socket: &str) -> io::Result<Self> {
        Ok(Self(BufReader::new(UnixStream::connect(socket)?)))
    }

    pub fn send(&self, report: &Report, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = serde_json::to_vec(report)?;
        frame.resize(FRAME_BYTES, b' ');
        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let socket = self.0.get_ref().as_raw_fd();
        sendmsg::<()>(socket, &[IoSlice::new(&frame)], &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    /// The next order, or `None` once the runner has gone.
    pub fn receive(&mut self) -> io::Result<Option<Order>> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Ok(None),
            _ => Ok(Some(serde_json::from_str(&line)?)),
        }
    }

    /// Waits until there is an order to receive (true) or only `other` is readable (false).
    pub fn wait_with(&self, other: BorrowedFd<'_>) -> io::Result<bool> {
        if !self.0.buffer().is_empty() {
            return Ok(true);
        }
        let mut watched =
            [self.0.get_ref().as_fd(), other].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        Ok(watched[0].any().unwrap_or(true))
    }
}
