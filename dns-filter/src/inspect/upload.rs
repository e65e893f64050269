//! The bytes that a step sends on one connection, held back until a check has passed them.
//!
//! A check reads ahead with [`Upload::hold`], looks at [`Upload::held`], and then forwards, replaces
//! or discards those bytes. The server gets nothing in any other way. The step decides how much a
//! check has to read, so the held bytes are bounded here.

use tokio::sync::watch;

use super::abort::Abort;
use crate::budget::{Budget, Lease};
use crate::limits;
use crate::refusal::Reason;

const READ_BYTES: usize = 8 << 10;

/// One direction of a connection, from a source to a sink. `relay/forward.rs` implements it for
/// sockets, and the fuzz targets for bytes in memory.
pub trait Forward {
    /// Reads some bytes from the source. Returns 0 at the end of the stream.
    async fn read(&self, buffer: &mut [u8]) -> Result<usize, ForwardError>;

    /// Writes bytes to the sink.
    async fn write_all(&self, bytes: &[u8]) -> Result<(), ForwardError>;

    /// Moves `count` bytes from the source to the sink, and returns how many it moved. That is fewer
    /// only if the stream has ended.
    async fn copy(&self, count: u64) -> Result<u64, ForwardError>;
}

pub enum ForwardError {
    SourceFailed,
    SinkFailed,
}

/// Whether the step sent all of the bytes that a check asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Received {
    All,
    /// The step shut its side of the connection first.
    EndOfStream,
}

pub struct Upload<'a, F> {
    /// Its source is the step, and its sink is the server.
    forwarder: &'a F,
    budget: &'a Budget,
    /// The held bytes are `buffer[start..end]`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The right to a buffer of more than twice [`READ_BYTES`], which few connections have at once.
    large_buffer: Option<Lease>,
    /// The first bytes that the server has sent.
    server_prefix: watch::Receiver<Vec<u8>>,
}

impl<'a, F: Forward> Upload<'a, F> {
    pub fn new(
        forwarder: &'a F,
        server_prefix: watch::Receiver<Vec<u8>>,
        budget: &'a Budget,
    ) -> Self {
        let buffer = Vec::new();
        Self { forwarder, budget, buffer, start: 0, end: 0, large_buffer: None, server_prefix }
    }

    /// The bytes that have been read from the step, and neither forwarded nor discarded.
    pub fn held(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads until at least `count` bytes are held. If `count` is over the limit, the connection is
    /// refused for the reason `if_too_long`.
    pub async fn hold(&mut self, count: usize, if_too_long: Reason) -> Result<Received, Abort> {
        if count > limits::MAX_HELD_BYTES {
            return Err(Abort::Refused(if_too_long));
        }
        while self.held().len() < count {
            self.move_held_to_front();
            if self.end > READ_BYTES && self.large_buffer.is_none() {
                self.large_buffer = Some(self.budget.wait_for_large_buffer().await);
            }
            self.buffer.resize(self.end + READ_BYTES, 0);
            let read = self.forwarder.read(&mut self.buffer[self.end..]).await?;
            if read == 0 {
                return Ok(Received::EndOfStream);
            }
            self.end += read;
        }
        Ok(Received::All)
    }

    /// Reads until the HTTP line that begins at `line_start` of the held bytes is complete. Returns
    /// the offset after its line feed, or `None` if the stream ends first.
    pub async fn hold_line(&mut self, line_start: usize) -> Result<Option<usize>, Abort> {
        let mut searched = line_start;
        while self.hold(searched + 1, Reason::BadHttp).await? == Received::All {
            // A read can overshoot the limit. A line feed beyond the limit must not count.
            let searchable = self.held().len().min(limits::MAX_HELD_BYTES);
            let unsearched = &self.held()[searched..searchable];
            if let Some(offset) = unsearched.iter().position(|byte| *byte == b'\n') {
                return Ok(Some(searched + offset + 1));
            }
            searched = searchable;
        }
        Ok(None)
    }

    /// Drops the first `count` held bytes, so that the server never gets them.
    pub fn discard(&mut self, count: usize) {
        self.start += count;
    }

    /// Sends `replacement` to the server in place of the first `count` held bytes.
    pub async fn replace(&mut self, count: usize, replacement: &[u8]) -> Result<(), Abort> {
        self.discard(count);
        Ok(self.forwarder.write_all(replacement).await?)
    }

    /// Sends the next `count` bytes to the server: first those that are held, then those to come.
    pub async fn forward(&mut self, count: u64) -> Result<Received, Abort> {
        let from_held = count.min(self.held().len() as u64);
        self.forwarder.write_all(&self.held()[..from_held as usize]).await?;
        self.discard(from_held as usize);
        self.release_large_buffer();

        let to_come = count - from_held;
        let copied = self.forwarder.copy(to_come).await?;
        Ok(if copied == to_come { Received::All } else { Received::EndOfStream })
    }

    /// Ends the checks, and sends everything to the server until the step stops sending.
    pub async fn forward_rest(&mut self) -> Result<(), Abort> {
        self.forward(u64::MAX).await?;
        Ok(())
    }

    /// Waits for the server's first `count` bytes. Returns fewer if the server never sends that many.
    pub async fn server_prefix(&mut self, count: usize) -> Vec<u8> {
        let _ = self.server_prefix.wait_for(|prefix| prefix.len() >= count).await;
        self.server_prefix.borrow().clone()
    }

    fn move_held_to_front(&mut self) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
    }

    /// A connection that once sent a large head should not keep that memory for its whole life.
    fn release_large_buffer(&mut self) {
        if self.large_buffer.is_some() && self.held().len() <= READ_BYTES {
            self.buffer = self.held().to_vec();
            self.start = 0;
            self.end = self.buffer.len();
            self.large_buffer = None;
        }
    }
}

/// This is right for an upload only, whose source is the step.
impl From<ForwardError> for Abort {
    fn from(error: ForwardError) -> Self {
        match error {
            ForwardError::SourceFailed => Self::ClientGone,
            ForwardError::SinkFailed => Self::ServerGone,
        }
    }
}
