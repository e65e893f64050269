//! Runs the relay's inspection on a connection to `a.example` that exists only in memory.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use sandstep_fuzzing::piece_sizes;
use sandstep_policy::{AddressRange, AllowedAddress, EgressEntry, EgressMode, EgressRules, Host};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::budget::{Budget, SharedBudget};
use crate::inspect::{Forward, ForwardError, Upload, check_and_forward};
use crate::limits::MAX_HELD_BYTES;

pub const DIALLED_HOST: &str = "a.example";
/// The relay may read this far past its limit on held bytes before it notices.
const MAX_READ_AHEAD_BYTES: usize = 16 << 10;

pub struct Connection<'a> {
    pub port: u16,
    pub step_sends: &'a [u8],
    pub server_sends: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub server_received: Vec<u8>,
    pub is_refused: bool,
}

/// A step that sends its bytes in pieces of one size, and a server that keeps what it receives.
struct MemoryForwarder<'a> {
    unread: Cell<&'a [u8]>,
    piece_bytes: usize,
    read_since_last_write: Cell<usize>,
    written: RefCell<Vec<u8>>,
}

impl Connection<'_> {
    pub fn run(&self, piece_bytes: usize) -> Outcome {
        let forwarder = MemoryForwarder {
            unread: Cell::new(self.step_sends),
            piece_bytes,
            read_since_last_write: Cell::new(0),
            written: RefCell::default(),
        };
        let budget = Budget::new(Arc::new(SharedBudget::new(0)));
        let (_, server_prefix) = watch::channel(self.server_sends.to_vec());
        let mut upload = Upload::new(&forwarder, server_prefix, &budget);
        let is_refused =
            block_on(check_and_forward(&mut upload, &allowed_address(self.port))).is_err();
        Outcome { server_received: forwarder.written.take(), is_refused }
    }

    /// Runs the connection with the step's bytes whole and in pieces. The outcomes must be equal.
    pub fn run_however_cut(&self) -> Outcome {
        let whole = self.run(usize::MAX);
        for size in piece_sizes(self.step_sends) {
            assert_eq!(self.run(size), whole, "in pieces of {size}");
        }
        whole
    }
}

impl Forward for MemoryForwarder<'_> {
    async fn read(&self, buffer: &mut [u8]) -> Result<usize, ForwardError> {
        let count = buffer.len().min(self.piece_bytes).min(self.unread.get().len());
        let (piece, rest) = self.unread.get().split_at(count);
        buffer[..count].copy_from_slice(piece);
        self.unread.set(rest);
        self.read_since_last_write.update(|read| read + count);
        assert!(self.read_since_last_write.get() <= MAX_HELD_BYTES + MAX_READ_AHEAD_BYTES);
        Ok(count)
    }

    async fn write_all(&self, bytes: &[u8]) -> Result<(), ForwardError> {
        self.read_since_last_write.set(0);
        self.written.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }

    async fn copy(&self, count: u64) -> Result<u64, ForwardError> {
        let count = count.min(self.unread.get().len() as u64);
        let (copied, rest) = self.unread.get().split_at(count as usize);
        self.unread.set(rest);
        self.write_all(copied).await?;
        Ok(count)
    }
}

/// The permission to connect to [`DIALLED_HOST`], whose address is not allowed by itself.
fn allowed_address(port: u16) -> AllowedAddress {
    let entries = vec![EgressEntry::parse(DIALLED_HOST).expect("a valid entry")];
    let private_ranges = vec![AddressRange::parse("127.0.0.1").expect("a valid range")];
    let rules = EgressRules::new(entries, EgressMode::Enforce, private_ranges);
    let host = Host::parse(DIALLED_HOST).expect("a valid name");
    let permit = rules.admit_connection(&host, port).expect("the name is listed");
    let address = IpAddr::V4(Ipv4Addr::LOCALHOST);
    rules.admit_address(&permit, address, &[]).expect("the address is in a private range")
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: Runtime = Builder::new_current_thread().build().expect("a runtime");
    }
    RUNTIME.with(|runtime| runtime.block_on(future))
}

/// Replaces each `<8k>` with 8,000 letters, so that a short input can reach the limits on size.
pub fn stretch(input: &[u8]) -> Vec<u8> {
    let mut stretched = Vec::new();
    let mut rest = input;
    while let Some((first, after_first)) = rest.split_first() {
        match rest.strip_prefix(b"<8k>") {
            Some(after_mark) if stretched.len() < 2 * MAX_HELD_BYTES => {
                stretched.extend([b'x'; 8000]);
                rest = after_mark;
            }
            _ => {
                stretched.push(*first);
                rest = after_first;
            }
        }
    }
    stretched
}
