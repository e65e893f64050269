//! Runs both directions of one relayed connection.
//!
//! The *upload* is what the step sends. It is hostile, and goes through `inspect/`. The *download* is
//! what the server sends, and is forwarded unchanged. Each direction ends by itself, so a peer that
//! has shut its socket for writing can still read.

use std::pin::pin;

use futures_util::FutureExt;
use rustix::net::{Shutdown, shutdown};
use sandstep_policy::AllowedAddress;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::forward::SocketForwarder;
use crate::budget::Budget;
use crate::inspect::{self, Abort, Forward, ForwardError, SERVER_PREFIX_BYTES, Upload};
use crate::limits;
use crate::record::Traffic;

/// The size of each read until the server's prefix is complete.
const FIRST_READ_BYTES: usize = 4096;

/// An established connection to a server, or a tunnel to one.
pub struct Server {
    pub socket: TcpStream,
    /// The policy's permission for it, which says what name TLS and HTTP must carry.
    pub allowed: AllowedAddress,
}

pub struct Duplex<'a> {
    pub client: &'a TcpStream,
    pub server: &'a Server,
    pub traffic: &'a Traffic,
    pub budget: &'a Budget,
}

impl Duplex<'_> {
    /// Returns `Ok` when both directions have reached their end of stream. Calls `on_upload_end` as
    /// soon as nothing more will be sent to the server.
    pub async fn run(&self, on_upload_end: impl FnOnce()) -> Result<(), Abort> {
        // The inspection needs the server's first bytes, to see whether it accepts a WebSocket or
        // asks for a second ClientHello.
        let (prefix_sender, prefix_receiver) = watch::channel(Vec::new());
        let mut upload = pin!(self.upload(prefix_receiver).inspect(|_| on_upload_end()));
        let mut download = pin!(self.download(prefix_sender));
        tokio::select! {
            uploaded = &mut upload => self.finish_download(uploaded, download).await,
            downloaded = &mut download => {
                downloaded?;
                shutdown(self.client, Shutdown::Write).map_err(|_| Abort::ClientGone)?;
                upload.await
            }
        }
    }

    /// Decides what becomes of the download when the upload has ended first.
    async fn finish_download(
        &self,
        uploaded: Result<(), Abort>,
        download: impl Future<Output = Result<(), Abort>>,
    ) -> Result<(), Abort> {
        match uploaded {
            // Nothing reads the step's socket any more, so it is watched for an error instead.
            Ok(()) => tokio::select! {
                downloaded = download => downloaded,
                _ = self.client.ready(Interest::ERROR) => Err(Abort::ClientGone),
            },
            // A server that stops reading has often sent an error message, which the step should
            // get. The wait is bounded, because a step that is blocked in a write never reads it,
            // and only a reset wakes that step.
            Err(Abort::ServerGone) => {
                let _ = timeout(limits::DOWNLOAD_DRAIN_TIMEOUT, download).await;
                Err(Abort::ServerGone)
            }
            Err(abort) => Err(abort),
        }
    }

    async fn upload(&self, server_prefix: watch::Receiver<Vec<u8>>) -> Result<(), Abort> {
        let forwarder = SocketForwarder {
            source: self.client,
            sink: &self.server.socket,
            bytes_written: &self.traffic.bytes_sent,
            budget: self.budget,
        };
        let mut upload = Upload::new(&forwarder, server_prefix, self.budget);
        inspect::check_and_forward(&mut upload, &self.server.allowed).await?;
        shutdown(&self.server.socket, Shutdown::Write).map_err(|_| Abort::ServerGone)
    }

    async fn download(&self, server_prefix: watch::Sender<Vec<u8>>) -> Result<(), Abort> {
        let forwarder = SocketForwarder {
            source: &self.server.socket,
            sink: self.client,
            bytes_written: &self.traffic.bytes_received,
            budget: self.budget,
        };
        let outcome = forward_download(&forwarder, server_prefix).await;
        // A reset may follow, which would discard whatever is still in the socket's send buffer.
        forwarder.flush().await;
        outcome.map_err(|error| match error {
            ForwardError::SourceFailed => Abort::ServerGone,
            ForwardError::SinkFailed => Abort::ClientGone,
        })
    }
}

/// Forwards all that the server sends, and copies the start of it to `server_prefix`. Returning
/// drops that sender, which tells the inspection that no more will come.
async fn forward_download(
    forwarder: &SocketForwarder<'_>,
    server_prefix: watch::Sender<Vec<u8>>,
) -> Result<(), ForwardError> {
    let mut buffer = [0; FIRST_READ_BYTES];
    while server_prefix.borrow().len() < SERVER_PREFIX_BYTES {
        let count = forwarder.read(&mut buffer).await?;
        if count == 0 {
            return Ok(());
        }
        server_prefix
            .send_modify(|prefix| prefix.extend(&buffer[..count.min(SERVER_PREFIX_BYTES)]));
        forwarder.write_all(&buffer[..count]).await?;
    }
    forwarder.copy(u64::MAX).await?;
    Ok(())
}
