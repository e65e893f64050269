//! Moves bytes from one socket to another, without looking at them.
//!
//! Small amounts are copied through a buffer. A bulk transfer switches to `splice`, which moves the
//! bytes through a pipe inside the kernel. Every socket and pipe here is non-blocking.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::poll::PollFlags;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::task::{coop, yield_now};
use tokio::time::timeout;

use crate::budget::{Budget, Lease};
use crate::inspect::{Forward, ForwardError};
use crate::limits;
use crate::socket::is_ready;

const BUFFER_BYTES: usize = 32 << 10;
/// The buffer of a transfer whose sandbox has used up its full-sized ones.
const SMALL_BUFFER_BYTES: usize = 8 << 10;
/// If the source is silent for this long, the pipe is closed so that another transfer can have one.
const PIPE_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// After splicing this much, a transfer yields to the runner's other tasks.
const BYTES_BETWEEN_YIELDS: usize = 4 << 20;

/// One direction of a relayed connection.
pub struct SocketForwarder<'a> {
    pub source: &'a TcpStream,
    pub sink: &'a TcpStream,
    /// The counter in the record for this direction.
    pub bytes_written: &'a AtomicU64,
    pub budget: &'a Budget,
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _lease: Lease,
}

impl Forward for SocketForwarder<'_> {
    async fn read(&self, buffer: &mut [u8]) -> Result<usize, ForwardError> {
        // The first try bypasses Tokio, so a source that always has data would never yield.
        coop::consume_budget().await;
        let mut try_read = || -> io::Result<usize> {
            let (count, _) = recv(self.source, &mut *buffer, RecvFlags::empty())?;
            Ok(count)
        };
        // The read is tried before waiting. `splice` stops at TCP urgent data as if the socket were
        // empty, after which Tokio would wait for an event that never comes.
        let outcome = match try_read() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.source.async_io(Interest::READABLE, try_read).await
            }
            outcome => outcome,
        };
        outcome.map_err(|_| ForwardError::SourceFailed)
    }

    async fn write_all(&self, mut bytes: &[u8]) -> Result<(), ForwardError> {
        while !bytes.is_empty() {
            let count = self.write_once(|| send(self.sink, bytes, SendFlags::NOSIGNAL)).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    async fn copy(&self, count: u64) -> Result<u64, ForwardError> {
        let buffer_lease = self.budget.try_copy_buffer();
        let buffer_bytes = if buffer_lease.is_some() { BUFFER_BYTES } else { SMALL_BUFFER_BYTES };
        let mut buffer = vec![0; at_most(count, buffer_bytes)];
        let mut remaining = count;
        while remaining > 0 {
            let read = self.read(&mut buffer[..at_most(remaining, buffer_bytes)]).await?;
            if read == 0 {
                break;
            }
            self.write_all(&buffer[..read]).await?;
            remaining -= read as u64;

            let is_bulk_transfer = read == buffer_bytes && remaining > buffer_bytes as u64;
            if is_bulk_transfer && let Some(pipe) = Pipe::open(self.budget) {
                remaining -= self.splice_until_idle(&pipe, remaining).await?;
            }
        }
        Ok(count - remaining)
    }
}

impl SocketForwarder<'_> {
    /// Waits until the kernel has sent all that was written, or the sink has failed. Nothing may be
    /// written afterwards.
    pub async fn flush(&self) {
        // With `TCP_NOTSENT_LOWAT` at 1, a socket is writable only when it holds no unsent byte.
        if SockRef::from(self.sink).set_tcp_notsent_lowat(1).is_err() {
            return;
        }
        let check_all_sent = || {
            if is_ready(self.sink, PollFlags::POLLOUT) {
                Ok(())
            } else {
                Err(io::ErrorKind::WouldBlock.into())
            }
        };
        let _ = self.sink.async_io(Interest::WRITABLE, check_all_sent).await;
    }

    /// Moves up to `count` bytes, and returns how many it moved. It stops early, with the pipe empty,
    /// if the source pauses or seems to have ended. The caller's next read tells which it was.
    async fn splice_until_idle(&self, pipe: &Pipe, count: u64) -> Result<u64, ForwardError> {
        let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
        let mut moved = 0;
        let mut moved_since_yield = 0;
        while moved < count {
            let wanted = at_most(count - moved, limits::PIPE_BYTES);
            let fill_pipe = || Ok(splice(self.source, None, &pipe.writer, None, wanted, flags)?);
            let filling = self.source.async_io(Interest::READABLE, fill_pipe);
            let mut in_pipe = match timeout(PIPE_IDLE_TIMEOUT, filling).await {
                Ok(Ok(0)) | Err(_) => break,
                Ok(Ok(filled)) => filled,
                Ok(Err(_)) => return Err(ForwardError::SourceFailed),
            };
            moved += in_pipe as u64;
            moved_since_yield += in_pipe;

            while in_pipe > 0 {
                let drain_pipe = || splice(&pipe.reader, None, self.sink, None, in_pipe, flags);
                in_pipe -= self.write_once(drain_pipe).await?;
            }
            if moved_since_yield >= BYTES_BETWEEN_YIELDS {
                moved_since_yield = 0;
                yield_now().await;
            }
        }
        Ok(moved)
    }

    /// Calls `write` when the sink has room, and adds what it wrote to the record.
    async fn write_once(
        &self,
        write: impl Fn() -> rustix::io::Result<usize>,
    ) -> Result<usize, ForwardError> {
        match self.sink.async_io(Interest::WRITABLE, || Ok(write()?)).await {
            Ok(0) | Err(_) => Err(ForwardError::SinkFailed),
            Ok(count) => {
                self.bytes_written.fetch_add(count as u64, Relaxed);
                Ok(count)
            }
        }
    }
}

impl Pipe {
    /// `None` if the budget or the kernel has none to give.
    fn open(budget: &Budget) -> Option<Self> {
        let lease = budget.try_pipe()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // If the kernel refuses this size, the pipe still works, only more slowly.
        let _ = fcntl_setpipe_size(&writer, limits::PIPE_BYTES);
        Some(Self { reader, writer, _lease: lease })
    }
}

fn at_most(count: u64, limit: usize) -> usize {
    count.min(limit as u64) as usize
}
