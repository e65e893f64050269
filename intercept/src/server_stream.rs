//! Puts up with two habits of real servers, as their own clients do.
//!
//! - Many close the socket with no closing message of TLS. That counts as the end of the stream.
//!   Hyper still fails a body that is shorter than its length or its chunks say.
//! - Many refuse a large upload by answering and hanging up at once. Hyper would give up at the
//!   failed write, and lose the answer. So such writes are discarded, and reading ends the connection.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct ServerStream<S> {
    stream: S,
    has_hung_up: bool,
}

impl<S: Unpin> ServerStream<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, has_hung_up: false }
    }

    /// Calls `write`, unless the server has hung up. In that case the result is `discarded`.
    fn write_or_discard<T>(
        &mut self,
        discarded: T,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.has_hung_up {
            match ready!(write(Pin::new(&mut self.stream))) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                    ) =>
                {
                    self.has_hung_up = true;
                }
                outcome => return Poll::Ready(outcome),
            }
        }
        Poll::Ready(Ok(discarded))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ServerStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match ready!(Pin::new(&mut self.stream).poll_read(context, buffer)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            outcome => Poll::Ready(outcome),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ServerStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total = slices.iter().map(|slice| slice.len()).sum();
        self.write_or_discard(total, |stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_or_discard((), |stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_or_discard((), |stream| stream.poll_shutdown(context))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn answer_is_read_although_the_server_hung_up_during_the_upload() {
        let (own_end, mut server) = tokio::io::duplex(64);
        server.write_all(b"413").await.unwrap();
        drop(server);
        let mut stream = ServerStream::new(own_end);
        stream.write_all(b"upload").await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "413");
    }
}
