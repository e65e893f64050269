//! The sandbox's DNS server, on UDP and TCP.
//!
//! hickory reads and writes the messages. Its own server is not used, because that starts a task
//! for every query with no bound.

mod answer;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::context::{Context, accept, lock};
use crate::limits;
use answer::answer;

pub async fn serve_udp(socket: UdpSocket, context: Arc<Context>) {
    let socket = Arc::new(socket);
    let open = Arc::new(Semaphore::new(limits::OPEN_QUERIES));
    let mut buffer = vec![0; limits::QUERY_BYTES];
    while let Ok(slot) = Arc::clone(&open).acquire_owned().await {
        wait_for_turn(&context).await;
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let (query, socket, shared) = (buffer[..length].to_vec(), socket.clone(), context.clone());
        context.spawn(async move {
            if let Some(reply) = answer(&query, &shared).await {
                // A reply that is lost is asked for again.
                let _ = socket.send_to(&reply, client).await;
            }
            drop(slot);
        });
    }
}

pub async fn serve_tcp(listener: TcpListener, context: Arc<Context>) {
    loop {
        let mut stream = accept(&listener).await;
        wait_for_turn(&context).await;
        let Some(lease) = context.budget.dns_connection() else { continue };
        let _ = stream.set_nodelay(true);
        let shared = Arc::clone(&context);
        context.spawn(async move {
            while let Ok(Ok(())) =
                timeout(limits::DNS_EXCHANGE, exchange(&mut stream, &shared)).await
            {}
            drop(lease);
        });
    }
}

async fn exchange(stream: &mut TcpStream, context: &Context) -> io::Result<()> {
    let length = usize::from(stream.read_u16().await?);
    if length > limits::QUERY_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length];
    stream.read_exact(&mut query).await?;
    wait_for_turn(context).await;
    let reply = answer(&query, context).await.ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await
}

fn wait_for_turn(context: &Context) -> impl Future<Output = ()> + use<> {
    lock(&context.queries).turn()
}
