//! A DNS server that remembers what it was asked, and two web servers, all on loopback.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, Metadata};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub const GREETING: &str = "sandstep doctor";
const SILENCE: Duration = Duration::from_secs(5);

/// They stop when this is dropped.
pub struct Servers {
    /// Resolves every name to loopback, so that only the runner can refuse one.
    pub dns: SocketAddr,
    /// The port that the policy lists.
    pub listed: u16,
    /// One that it does not.
    pub unlisted: u16,
    asked: watch::Sender<BTreeSet<String>>,
    _tasks: JoinSet<()>,
}

impl Servers {
    pub async fn start() -> io::Result<Self> {
        let any_port = (Ipv4Addr::LOCALHOST, 0);
        let socket = UdpSocket::bind(any_port).await?;
        let webs = [TcpListener::bind(any_port).await?, TcpListener::bind(any_port).await?];
        let listed = webs[0].local_addr()?.port();
        let unlisted = webs[1].local_addr()?.port();
        let dns = socket.local_addr()?;
        let asked = watch::Sender::default();
        let mut tasks = JoinSet::new();
        tasks.spawn(resolve(socket, asked.clone()));
        for listener in webs {
            tasks.spawn(greet(listener));
        }
        Ok(Self { dns, listed, unlisted, asked, _tasks: tasks })
    }

    pub fn was_asked_for(&self, name: &str) -> bool {
        self.asked.borrow().contains(name)
    }
}

async fn resolve(socket: UdpSocket, asked: watch::Sender<BTreeSet<String>>) {
    let mut bytes = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut bytes).await {
        let Ok(Message { metadata, queries, .. }) = Message::from_vec(&bytes[..length]) else {
            continue;
        };
        let mut reply = Message::response(metadata.id, metadata.op_code);
        reply.metadata = Metadata::response_from_request(&metadata);
        reply.metadata.recursion_available = true;
        for query in queries {
            let name = query.name.to_ascii().trim_end_matches('.').to_ascii_lowercase();
            asked.send_modify(|names| names.extend([name]));
            if query.query_type == RecordType::A {
                let data = RData::A(Ipv4Addr::LOCALHOST.into());
                reply.add_answer(Record::from_rdata(query.name.clone(), 60, data));
            }
            reply.add_query(query);
        }
        if let Ok(reply) = reply.to_vec() {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

/// Answers whoever sends anything. A client that fails shows in what the probe reports.
async fn greet(listener: TcpListener) {
    let answer = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{GREETING}");
    while let Ok((mut stream, _)) = listener.accept().await {
        if let Ok(Ok(1..)) = tokio::time::timeout(SILENCE, stream.read(&mut [0; 4096])).await {
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    }
}
