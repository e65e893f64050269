//! Init's end of the socket to the runner. Init trusts the orders that arrive on it.

use std::io::{self, BufRead, BufReader, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use sandstep_init::{Order, Report};

pub struct Channel {
    reader: BufReader<UnixStream>,
}

/// What ended a wait.
#[derive(PartialEq, Eq)]
pub enum Wakeup {
    /// An order has arrived, or the runner has closed the socket.
    Order,
    Signal,
}

impl Channel {
    pub fn connect(path: &str) -> io::Result<Self> {
        let socket = UnixStream::connect(path)?;
        Ok(Self { reader: BufReader::new(socket) })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.reader.get_ref().as_fd()
    }

    pub fn send(&self, report: &Report) -> io::Result<()> {
        self.hand_over(report, Vec::new())
    }

    /// Sends a report with `descriptors` attached, and closes init's own copies of them.
    pub fn hand_over(&self, report: &Report, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let frame = report.to_frame()?;
        let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let attachment = [ControlMessage::ScmRights(&numbers)];
        let socket = self.socket().as_raw_fd();
        sendmsg::<()>(socket, &[IoSlice::new(&frame)], &attachment, MsgFlags::empty(), None)?;
        Ok(())
    }

    /// Returns the next order, or `None` when the runner has closed the socket.
    pub fn receive(&mut self) -> io::Result<Option<Order>> {
        let mut line = String::new();
        if self.reader.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&line)?))
    }

    /// Waits until there is an order to receive, or until `signals` is readable.
    pub fn wait_for_order_or(&self, signals: BorrowedFd<'_>) -> io::Result<Wakeup> {
        if !self.reader.buffer().is_empty() {
            return Ok(Wakeup::Order);
        }
        let mut watched = [
            PollFd::new(self.socket(), PollFlags::POLLIN),
            PollFd::new(signals, PollFlags::POLLIN),
        ];
        poll(&mut watched, PollTimeout::NONE)?;
        let socket_is_ready = watched[0].any().unwrap_or(true);
        Ok(if socket_is_ready { Wakeup::Order } else { Wakeup::Signal })
    }
}
