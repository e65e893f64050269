//! Both directions of one connection. Each ends on its own, so half-closes carry through.

use std::pin::pin;

use futures_util::FutureExt;
use rustix::net::{Shutdown, shutdown};
use sandstep_policy::AllowedAddress;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::gate::{Gate, Stop};
use super::pump::{Broken, Pump};
use super::sniff::{Protocol, sniff};
use super::{http, tls};
use crate::budget::Budget;
use crate::ledger::Traffic;
use crate::limits;
use crate::refusal::Reason;

/// Ports on which a server is likely to have many sites, so nothing unchecked may pass.
const WEB_PORTS: [u16; 2] = [80, 443];
/// As much of the server's first answer as any check needs.
const OPENING_BYTES: usize = tls::OPENING_BYTES;

pub struct Conversation<'a> {
    pub client: &'a TcpStream,
    pub server: &'a TcpStream,
    pub dial: &'a AllowedAddress,
    pub traffic: &'a Traffic,
    pub budget: &'a Budget,
}

impl Conversation<'_> {
    /// `Ok` when both sides have closed in good order. Calls `uploaded` as soon as nothing more
    /// will go to the server.
    pub async fn run(&self, uploaded: impl FnOnce()) -> Result<(), Stop> {
        let (tell, opening) = watch::channel(Vec::new());
        let upload = self.upload(opening).inspect(|_| uploaded());
        let (mut upload, mut download) = (pin!(upload), pin!(self.download(tell)));
        tokio::select! {
            sent = &mut upload => match sent {
                Ok(()) => tokio::select! {
                    received = download => received,
                    _ = self.client.ready(Interest::ERROR) => Err(Stop::ClientGone),
                },
                // A server that stops reading has often said why. But a step that is stuck in a
                // write will not read that, and only the reset can wake it.
                Err(Stop::ServerGone) => {
                    let _ = timeout(limits::LAST_ANSWER, download).await;
                    Err(Stop::ServerGone)
                }
                Err(stop) => Err(stop),
            },
            received = &mut download => {
                received?;
                shutdown(self.client, Shutdown::Write).map_err(|_| Stop::ClientGone)?;
                upload.await
            }
        }
    }

    async fn upload(&self, opening: watch::Receiver<Vec<u8>>) -> Result<(), Stop> {
        let Self { client, server, dial, traffic, budget } = *self;
        let pump = Pump { from: client, to: server, written: &traffic.sent, budget };
        let mut gate = Gate::new(pump, opening);
        if dial.required_name().is_none() {
            gate.open().await?;
        } else {
            let web = WEB_PORTS.contains(&dial.port());
            match sniff(&mut gate, web).await? {
                Protocol::Tls => tls::check(&mut gate, dial).await?,
                Protocol::Http => http::check(&mut gate, dial).await?,
                Protocol::Other if web => return Err(Reason::UncheckedProtocol.into()),
                Protocol::Other => gate.open().await?,
                Protocol::Silent => {}
            }
        }
        shutdown(server, Shutdown::Write).map_err(|_| Stop::ServerGone)
    }

    async fn download(&self, tell: watch::Sender<Vec<u8>>) -> Result<(), Stop> {
        let Self { client, server, traffic, budget, .. } = *self;
        let pump = Pump { from: server, to: client, written: &traffic.received, budget };
        let moved = async {
            let mut buffer = [0; 4096];
            while tell.borrow().len() < OPENING_BYTES {
                let count = pump.read(&mut buffer).await?;
                if count == 0 {
                    return Ok(());
                }
                tell.send_modify(|opening| opening.extend(&buffer[..count.min(OPENING_BYTES)]));
                pump.write(&buffer[..count]).await?;
            }
            pump.run(u64::MAX).await.map(drop)
        };
        let moved = moved.await;
        drop(tell);
        // A reset may follow, and would take with it whatever the step has had no room for yet.
        pump.flush().await;
        moved.map_err(|end| match end {
            Broken::Source => Stop::ServerGone,
            Broken::Sink => Stop::ClientGone,
        })
    }
}
