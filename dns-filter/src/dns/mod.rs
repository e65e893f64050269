//! The sandbox's DNS server. This file receives queries over UDP and TCP, and bounds their number
//! and size. `answer.rs` decides on each one. Every query comes from the step and is hostile.
//!
//! The hickory library reads and writes the messages. Its own server is not used, because that
//! starts a task for every query, with no bound.

pub mod answer;
pub mod message;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::answer::answer;
use crate::limits;
use crate::lock::lock;
use crate::socket::accept;
use crate::state::FilterState;

pub async fn serve_udp(socket: UdpSocket, state: Arc<FilterState>) {
    let socket = Arc::new(socket);
    let pending_queries = Arc::new(Semaphore::new(limits::MAX_PENDING_QUERIES));
    let mut buffer = vec![0; limits::MAX_QUERY_BYTES];
    while let Ok(permit) = Arc::clone(&pending_queries).acquire_owned().await {
        wait_for_rate_limit(&state).await;
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let query = buffer[..length].to_vec();
        let socket = Arc::clone(&socket);
        let task_state = Arc::clone(&state);
        state.spawn(async move {
            if let Some(reply) = answer(&query, &task_state).await {
                // If the reply is lost, the client asks again.
                let _ = socket.send_to(&reply, client).await;
            }
            drop(permit);
        });
    }
}

pub async fn serve_tcp(listener: TcpListener, state: Arc<FilterState>) {
    loop {
        let stream = accept(&listener).await;
        wait_for_rate_limit(&state).await;
        // Over the limit, the connection is closed unanswered.
        let Some(lease) = state.budget.try_dns_connection() else { continue };
        let task_state = Arc::clone(&state);
        state.spawn(async move {
            serve_tcp_connection(stream, &task_state).await;
            drop(lease);
        });
    }
}

/// Answers queries until the client closes the connection, stalls, or sends something else.
async fn serve_tcp_connection(mut stream: TcpStream, state: &FilterState) {
    let _ = stream.set_nodelay(true);
    loop {
        let exchange = answer_next_tcp_query(&mut stream, state);
        let Ok(Ok(())) = timeout(limits::DNS_EXCHANGE_TIMEOUT, exchange).await else { return };
    }
}

/// Over TCP, each message follows its length in two bytes.
async fn answer_next_tcp_query(stream: &mut TcpStream, state: &FilterState) -> io::Result<()> {
    let length = usize::from(stream.read_u16().await?);
    if length > limits::MAX_QUERY_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length];
    stream.read_exact(&mut query).await?;
    wait_for_rate_limit(state).await;

    let reply = answer(&query, state).await.ok_or(io::ErrorKind::InvalidData)?;
    let mut framed = (reply.len() as u16).to_be_bytes().to_vec();
    framed.extend(reply);
    stream.write_all(&framed).await
}

async fn wait_for_rate_limit(state: &FilterState) {
    // The lock is released at the end of this statement, before the wait.
    let delay = lock(&state.query_rate).acquire();
    delay.await;
}
