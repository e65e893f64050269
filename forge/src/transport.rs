//! The way to a forge's server. The runner provides it, so this crate opens no socket.

use std::time::Duration;

/// The most that a [`Transport`] reads of one answer.
pub const MAX_ANSWER_BYTES: u64 = 16 << 20;

/// Carries requests to one forge's server. Its methods block.
pub trait Transport {
    /// Sends one request, and reads its whole answer. It follows no redirect, and repeats nothing.
    fn send(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, TransportError>;

    /// Waits. It fails as soon as nobody wants the result any more.
    fn sleep(&self, duration: Duration) -> Result<(), TransportError>;
}

/// A request got no whole answer. The server may have acted on it all the same.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransportError {
    /// The cause, for people.
    pub message: String,
    /// Whether the same request may succeed later.
    pub retryable: bool,
}
