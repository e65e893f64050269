//! The runner's end of a socket to the launcher or to a monitor, for async code.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{Shutdown, shutdown};
use sandstep_launcher::socket::{self, Received};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

/// The socket carries packets. The stream type only serves to wait until it is ready.
pub struct Socket(UnixStream);

impl Socket {
    /// Returns the runner's end, and the end to pass to the other process.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = socket::pair()?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok((Self(UnixStream::from_std(ours.into())?), theirs))
    }

    pub async fn send(
        &self,
        message: &impl Serialize,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, || socket::send(&self.0, message, descriptor)).await
    }

    /// Returns the next message, or `None` once the other process has gone. It is cancel safe.
    pub async fn receive<T: DeserializeOwned>(&self) -> Option<Received<T>> {
        self.0.async_io(Interest::READABLE, || socket::receive(&self.0)).await.ok().flatten()
    }

    /// Tells the other process that no more messages will come. It can still answer.
    pub fn finish_sending(&self) {
        let _ = shutdown(&self.0, Shutdown::Write);
    }
}
