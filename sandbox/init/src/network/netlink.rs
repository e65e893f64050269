//! Sends netlink requests to the kernel, and checks its acknowledgements.
//!
//! This takes the place of `ip` and `nft`, since init runs no program of the image.

use std::io;
use std::os::fd::AsRawFd;

use netlink_packet_core::{
    ErrorBuffer, NLM_F_ACK, NLM_F_REQUEST, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// Requests that go to the kernel in one datagram.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// How many of the requests ask for an acknowledgement.
    acknowledgements: usize,
}

impl Batch {
    pub fn push(&mut self, request: impl NetlinkSerializable, flags: u16) {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | flags;
        let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
        message.finalize();
        let start = self.bytes.len();
        self.bytes.resize(start + message.buffer_len(), 0);
        message.serialize(&mut self.bytes[start..]);
        if flags & NLM_F_ACK != 0 {
            self.acknowledgements += 1;
        }
    }

    pub fn send(&self, protocol: SockProtocol) -> io::Result<()> {
        let flags = SockFlag::SOCK_CLOEXEC;
        let kernel = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
        send(kernel.as_raw_fd(), &self.bytes, MsgFlags::empty())?;
        let mut reply = [0; 4096];
        for _ in 0..self.acknowledgements {
            // The kernel answers before `send` returns. If no answer is here now, none will come.
            let length = recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
            check_acknowledgement(&reply[..length])?;
        }
        Ok(())
    }
}

fn check_acknowledgement(reply: &[u8]) -> io::Result<()> {
    let reply = NetlinkBuffer::new_checked(reply).map_err(io::Error::other)?;
    if reply.message_type() != NLMSG_ERROR {
        return Err(io::Error::other("the kernel's reply is not an acknowledgement"));
    }
    match ErrorBuffer::new_checked(reply.payload()).map_err(io::Error::other)?.code() {
        None => Ok(()),
        Some(code) => Err(io::Error::from_raw_os_error(-code.get())),
    }
}
