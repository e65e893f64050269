//! A helper's end of its socket to the runner. It trusts the frames that arrive.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use sandstep_init::helper::{HEADER_BYTES, Kind, Reply, Request, frame, parse_header};

/// It has no buffer, so that `poll` tells whether a frame is waiting.
pub struct Socket(UnixStream);

pub enum Frame {
    Request(Request),
    Data(Vec<u8>),
}

impl Socket {
    pub fn new(stream: UnixStream) -> Self {
        Self(stream)
    }

    /// Returns the next frame, or `None` when the runner has shut its side.
    pub fn receive(&mut self) -> io::Result<Option<Frame>> {
        use ErrorKind::{ConnectionReset, UnexpectedEof};
        match self.read_frame() {
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn read_frame(&mut self) -> io::Result<Frame> {
        let mut header = [0; HEADER_BYTES];
        self.0.read_exact(&mut header)?;
        let (kind, length) = parse_header(header).ok_or(ErrorKind::InvalidData)?;
        let mut content = vec![0; length];
        self.0.read_exact(&mut content)?;
        match kind {
            Kind::Message => Ok(Frame::Request(serde_json::from_slice(&content)?)),
            Kind::Data | Kind::Stderr => Ok(Frame::Data(content)),
        }
    }

    pub fn send(&mut self, kind: Kind, content: &[u8]) -> io::Result<()> {
        self.0.write_all(&frame(kind, content))
    }

    pub fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.send(Kind::Message, &serde_json::to_vec(reply)?)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
