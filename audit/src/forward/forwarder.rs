//! The queue of entries for one receiver, and the thread that empties it.
//!
//! While the receiver is slow or absent, entries wait and are tried again. When the queue is full,
//! its oldest entries are dropped. The newest one is always kept, so a receiver that comes back sees
//! a gap in `seq`.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;

use super::message::Receiver;
use crate::entry::Line;

/// The most text that waits for one receiver. It is more than the longest entry.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// How long one send waits for a full receiver, and the pause after any other failure.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Sends entries to one receiver. A clone shares the same queue.
#[derive(Clone)]
pub struct Forwarder {
    receiver: Receiver,
    shared: Arc<Shared>,
}

/// The entries that a receiver has not got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// How many it may still get.
    pub waiting: u64,
    /// How many it will never get.
    pub missed: u64,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The number and the line of each entry, oldest first.
    entries: VecDeque<(u64, String)>,
    bytes: usize,
    /// The thread has taken an entry out, and has not sent all of it yet.
    is_sending: bool,
    missed: u64,
    is_closed: bool,
}

impl Forwarder {
    /// Starts to send to the datagram socket at `path`, which need not exist yet.
    pub fn start(receiver: Receiver, path: &Path) -> io::Result<Self> {
        let address = SocketAddr::from_pathname(path)?;
        // The socket is never connected, so it finds a receiver that has been restarted.
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(RETRY_INTERVAL))?;
        let shared = Arc::new(Shared::default());
        let sender = Sender { receiver, socket, address, shared: shared.clone() };
        thread::Builder::new().name(format!("audit-{receiver}")).spawn(move || sender.run())?;
        Ok(Self { receiver, shared })
    }

    /// What it sends to.
    pub fn receiver(&self) -> Receiver {
        self.receiver
    }

    /// Counts the entries that the receiver has not got.
    pub fn backlog(&self) -> Backlog {
        let queue = self.shared.lock();
        Backlog { waiting: queue.waiting(), missed: queue.missed }
    }

    /// Blocks for up to `limit` while entries wait, and then stops sending.
    pub fn close(&self, limit: Duration) {
        let has_work = |queue: &mut Queue| queue.waiting() > 0;
        let waited = self.shared.changed.wait_timeout_while(self.shared.lock(), limit, has_work);
        let (mut queue, _timed_out) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.is_closed = true;
        let missed = queue.missed + queue.waiting();
        drop(queue);
        self.shared.changed.notify_all();
        if missed > 0 {
            tracing::warn!(receiver = %self.receiver, missed, "audit entries were not forwarded");
        }
    }

    /// Queues an entry. It never waits for the receiver.
    pub(crate) fn push(&self, line: &Line) {
        let text = String::from_utf8_lossy(&line.text).into_owned();
        let mut queue = self.shared.lock();
        queue.bytes += text.len();
        queue.entries.push_back((line.entry.seq, text));
        while queue.bytes > MAX_QUEUED_BYTES {
            queue.take_oldest();
            queue.missed += 1;
        }
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    fn waiting(&self) -> u64 {
        self.entries.len() as u64 + u64::from(self.is_sending)
    }

    fn take_oldest(&mut self) -> Option<(u64, String)> {
        let (seq, text) = self.entries.pop_front()?;
        self.bytes -= text.len();
        Some((seq, text))
    }
}

/// The thread's end of the queue.
struct Sender {
    receiver: Receiver,
    socket: UnixDatagram,
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Sender {
    fn run(self) {
        while let Some((seq, line)) = self.next_entry() {
            let datagrams = self.receiver.datagrams(seq, &line);
            let was_sent = datagrams.iter().all(|datagram| self.send(datagram));
            let mut queue = self.shared.lock();
            queue.is_sending = false;
            queue.missed += u64::from(!was_sent);
            self.shared.changed.notify_all();
        }
    }

    /// Waits for an entry. There is none once the forwarder is closed.
    fn next_entry(&self) -> Option<(u64, String)> {
        let is_idle = |queue: &mut Queue| queue.entries.is_empty() && !queue.is_closed;
        let waited = self.shared.changed.wait_while(self.shared.lock(), is_idle);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.is_closed {
            return None;
        }
        queue.is_sending = true;
        queue.take_oldest()
    }

    /// Tries until the receiver has the datagram, and says whether it has.
    fn send(&self, datagram: &str) -> bool {
        let mut has_warned = false;
        while let Err(error) = self.socket.send_to_addr(datagram.as_bytes(), &self.address) {
            // A full receiver is not logged, since the runner's own log may go to the same one.
            if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                if !has_warned {
                    tracing::warn!(socket = ?self.address, %error, "cannot forward audit entries");
                    has_warned = true;
                }
                thread::sleep(RETRY_INTERVAL);
            }
            let can_never_fit = error.raw_os_error() == Some(Errno::EMSGSIZE as i32);
            if can_never_fit || self.shared.lock().is_closed {
                return false;
            }
        }
        true
    }
}
