//! The runner's end of the socket to init.
//!
//! What arrives on it is hostile. A report has a fixed size, and the number of descriptors that
//! come with it is bounded, so a sandbox cannot make the runner's memory or its open files grow.

use std::io::{self, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};
use sandstep_init::{FRAME_BYTES, Order, Report};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// The most descriptors that are kept from one report. Any others are closed.
const MAX_DESCRIPTORS: usize = 8;

pub struct Channel {
    socket: UnixStream,
    /// What has arrived of the next report. It is kept here so that `receive` can be cancelled.
    partial: PartialMessage,
}

/// A report, and the descriptors that were attached to it.
pub struct Message {
    pub report: Report,
    pub descriptors: Vec<OwnedFd>,
}

#[derive(Default)]
struct PartialMessage {
    frame: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, partial: PartialMessage::default() }
    }

    /// The host's process id of init, as the kernel reports it.
    pub fn peer_pid(&self) -> Option<u32> {
        let pid = self.socket.peer_cred().ok()?.pid()?;
        u32::try_from(pid).ok()
    }

    pub fn is_open_and_empty(&self) -> bool {
        is_open_and_empty(&self.socket)
    }

    /// Whether init has not closed its end, although it may have sent something that is unread.
    pub fn is_open(&self) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())) != Ok(1)
    }

    pub async fn send(&mut self, order: &Order) -> io::Result<()> {
        let mut line = serde_json::to_vec(order)?;
        line.push(b'\n');
        self.socket.write_all(&line).await
    }

    /// Waits for the next report. It is cancel safe.
    pub async fn receive(&mut self) -> io::Result<Message> {
        while self.partial.frame.len() < FRAME_BYTES {
            let read_more = || self.partial.read_more(&self.socket);
            self.socket.async_io(Interest::READABLE, read_more).await?;
        }
        let PartialMessage { frame, descriptors } = mem::take(&mut self.partial);
        Ok(Message { report: Report::from_frame(&frame)?, descriptors })
    }
}

impl PartialMessage {
    /// Reads once from the socket, and never past the end of the current frame.
    fn read_more(&mut self, socket: &UnixStream) -> io::Result<()> {
        let mut buffer = [0; FRAME_BYTES];
        let missing = &mut buffer[self.frame.len()..];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut attachments = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(socket, &mut [IoSliceMut::new(missing)], &mut attachments, flags)?;

        for attachment in attachments.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = attachment {
                self.descriptors.extend(descriptors);
            }
        }
        self.descriptors.truncate(MAX_DESCRIPTORS);

        if received.bytes == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "init has gone"));
        }
        self.frame.extend(&missing[..received.bytes]);
        Ok(())
    }
}

/// Whether the other end of a socket is still open, and has sent nothing that is unread.
pub fn is_open_and_empty(socket: impl AsFd) -> bool {
    recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN)
}
