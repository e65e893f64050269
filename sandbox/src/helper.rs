//! The runner's end of the socket to a *helper*: a child of init that runs one of a session's commands,
//! or reads and writes its files. `sandbox/init/src/helper.rs` has the messages.
//!
//! What arrives is hostile. A frame has a bounded size, and no descriptor is taken from the socket.
//! The helper holds the command's pipes, so a command cannot make the runner block on one.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketType, sockopt};
use sandstep_init::helper::{HEADER_BYTES, Kind, PIECE_BYTES, Reply, Request, frame, parse_header};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

/// A helper that waits for its first request. Dropping it ends the helper.
pub struct Helper {
    /// What the runner sends.
    pub input: HelperInput,
    /// What the helper sends.
    pub output: HelperOutput,
}

/// The helper was killed, or sent something that it never should.
#[derive(Debug, PartialEq, Eq)]
pub struct HelperLost;

/// Sends frames. Its methods are cancel safe: a frame that was begun is finished before the next.
pub struct HelperInput {
    socket: OwnedWriteHalf,
    unsent: Vec<u8>,
}

/// Receives frames. It is cancel safe.
pub struct HelperOutput {
    socket: OwnedReadHalf,
    received: Vec<u8>,
}

/// What a helper has sent.
#[derive(Debug, PartialEq, Eq)]
pub enum HelperFrame {
    /// A message.
    Reply(Reply),
    /// Bytes of a file, or of stdout.
    Data(Vec<u8>),
    /// Bytes of stderr.
    Stderr(Vec<u8>),
}

impl Helper {
    /// Returns the helper and its process id on the host. It accepts only a Unix stream socket, since
    /// any other kind of descriptor could block a thread of the runner.
    pub(crate) fn from_descriptor(descriptor: OwnedFd) -> io::Result<(Self, Option<u32>)> {
        let is_unix = sockopt::socket_domain(&descriptor)? == AddressFamily::UNIX;
        if !is_unix || sockopt::socket_type(&descriptor)? != SocketType::STREAM {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let socket = std::os::unix::net::UnixStream::from(descriptor);
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        let pid = socket.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok());

        let (reader, writer) = socket.into_split();
        let input = HelperInput { socket: writer, unsent: Vec::new() };
        let output = HelperOutput { socket: reader, received: Vec::new() };
        Ok((Self { input, output }, pid))
    }
}

impl HelperInput {
    /// Sends a request.
    pub async fn request(&mut self, request: &Request) -> Result<(), HelperLost> {
        let json = serde_json::to_vec(request).map_err(|_| HelperLost)?;
        self.send(Kind::Message, &json).await
    }

    /// Sends bytes of a file or of stdin. It waits while the helper cannot pass them on.
    pub async fn data(&mut self, bytes: &[u8]) -> Result<(), HelperLost> {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.send(Kind::Data, piece).await?;
        }
        Ok(())
    }

    /// Has the helper kill its command and the command's children. Nothing can be sent afterwards.
    pub async fn kill_command(&mut self) {
        let _ = self.socket.shutdown().await;
    }

    async fn send(&mut self, kind: Kind, content: &[u8]) -> Result<(), HelperLost> {
        self.unsent.extend(frame(kind, content));
        while !self.unsent.is_empty() {
            let count = self.socket.write(&self.unsent).await.map_err(|_| HelperLost)?;
            self.unsent.drain(..count);
        }
        Ok(())
    }
}

impl HelperOutput {
    /// Waits for the next frame. It has no time limit of its own.
    pub async fn next(&mut self) -> Result<HelperFrame, HelperLost> {
        loop {
            let missing_bytes = match take_frame(&mut self.received)? {
                Taken::Frame(frame) => return Ok(frame),
                Taken::Lacks(bytes) => bytes,
            };
            self.received.reserve_exact(missing_bytes.max(MIN_READ_BYTES));
            if !matches!(self.socket.read_buf(&mut self.received).await, Ok(1..)) {
                return Err(HelperLost);
            }
        }
    }
}

/// Most commands print little, and an open session should not hold a large buffer for each.
const MIN_READ_BYTES: usize = 1024;

enum Taken {
    Frame(HelperFrame),
    /// The first frame lacks at least this many bytes.
    Lacks(usize),
}

/// Removes the first frame from `received`, if it is whole.
fn take_frame(received: &mut Vec<u8>) -> Result<Taken, HelperLost> {
    let Some(header) = received.first_chunk() else { return Ok(Taken::Lacks(HEADER_BYTES)) };
    let (kind, length) = parse_header(*header).ok_or(HelperLost)?;
    if length > PIECE_BYTES {
        return Err(HelperLost);
    }
    let end = HEADER_BYTES + length;
    let Some(content) = received.get(HEADER_BYTES..end) else {
        return Ok(Taken::Lacks(end - received.len()));
    };
    let frame = match kind {
        Kind::Message => HelperFrame::Reply(serde_json::from_slice(content).or(Err(HelperLost))?),
        Kind::Data => HelperFrame::Data(content.to_vec()),
        Kind::Stderr => HelperFrame::Stderr(content.to_vec()),
    };
    received.drain(..end);
    Ok(Taken::Frame(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames in `bytes`, when they arrive in pieces of `piece_length`.
    fn frames_in(bytes: &[u8], piece_length: usize) -> Result<Vec<HelperFrame>, HelperLost> {
        let mut received = Vec::new();
        let mut frames = Vec::new();
        for piece in bytes.chunks(piece_length) {
            received.extend(piece);
            while let Taken::Frame(frame) = take_frame(&mut received)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn frames_read_the_same_wherever_they_are_cut_and_however_they_are_damaged() {
        let whole = [
            frame(Kind::Data, b"out"),
            frame(Kind::Stderr, b""),
            frame(Kind::Message, b"\"Done\""),
        ]
        .concat();
        let expected = [
            HelperFrame::Data(b"out".into()),
            HelperFrame::Stderr(Vec::new()),
            HelperFrame::Reply(Reply::Done),
        ];
        assert_eq!(frames_in(&whole, 1).unwrap(), expected);

        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            assert_eq!(frames_in(&damaged, random.usize(1..9)), frames_in(&damaged, whole.len()));
        }
    }

    #[test]
    fn a_frame_over_the_limit_is_refused_by_its_header() {
        let header_of = |length| frame(Kind::Data, &vec![0; length])[..HEADER_BYTES].to_vec();
        assert_eq!(frames_in(&header_of(PIECE_BYTES), 1), Ok(Vec::new()));
        assert_eq!(frames_in(&header_of(PIECE_BYTES + 1), 1), Err(HelperLost));
    }

    #[tokio::test]
    async fn only_a_unix_stream_socket_is_taken_for_a_helper() {
        let (pipe, _writer) = io::pipe().unwrap();
        assert!(Helper::from_descriptor(pipe.into()).is_err());
        let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        assert_eq!(Helper::from_descriptor(socket.into()).unwrap().1, Some(std::process::id()));
    }
}
