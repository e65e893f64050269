//! How connections end: with the step, with the server, and with the filter.

use std::net::{self, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use rustix::net::sockopt;
use sandstep_policy::{EgressEntry, EgressMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::*;

/// Turns a hang into a failure. A test that passes never waits for it.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);
/// With this drain timeout, a filter finishes only when its uploads have ended.
const NO_DRAIN_TIMEOUT: Duration = Duration::MAX;

/// A filter that allows 127.0.0.1, and the address of its resolver.
fn filter() -> (Filter, SocketAddr) {
    let udp = || net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let dns_tcp = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = udp();
    let resolver = dns_tcp.local_addr().unwrap();
    let sockets = Sockets { dns_udp: udp().into(), dns_tcp: dns_tcp.into(), relay: relay.into() };
    let entries = vec![EgressEntry::parse("127.0.0.1").unwrap()];
    let rules = Arc::new(EgressRules::new(entries, EgressMode::Enforce, Vec::new()));
    let upstream = Upstream::new(server.local_addr().ok()).unwrap();
    let (filter, mut contacts) =
        Filter::start(sockets, rules, None, &upstream, None, Vec::new()).unwrap();
    tokio::spawn(async move {
        while let Some(batch) = contacts.next().await {
            batch.confirm();
        }
    });
    (filter, resolver)
}

/// The step's end of a connection that the relay has just taken, and the server's listener.
async fn dial(filter: &Filter) -> (TcpStream, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let step = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
    let client = listener.accept().await.unwrap().0;
    sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
    relay::relay_or_refuse(client, SocketAddrV4::new(Ipv4Addr::LOCALHOST, port), &filter.state)
        .await;
    (step, listener)
}

/// Writes until every buffer on the way is full.
///
/// The relay runs on the test's thread, so each yield lets it move whatever it can. The buffers are
/// full when many yields in a row have made no room.
async fn fill(stream: &TcpStream, filter: &Filter) {
    while lock(&filter.state.record).report().reached.is_empty() {
        yield_now().await;
    }
    let mut yields_without_room = 0;
    while yields_without_room < 100 {
        match rustix::io::write(stream, &[0; 1 << 16]) {
            Ok(_) => yields_without_room = 0,
            Err(rustix::io::Errno::AGAIN) => yields_without_room += 1,
            Err(error) => panic!("{error}"),
        }
        yield_now().await;
    }
}

#[tokio::test]
async fn dropping_a_filter_cuts_its_connections() {
    let (filter, resolver) = filter();
    let mut step = TcpStream::connect(resolver).await.unwrap();
    let query = b"\0\x13\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01x\0\0\x01\0\x01";
    step.write_all(query).await.unwrap();
    step.read_exact(&mut [0; 21]).await.unwrap();
    drop(filter);
    assert_eq!(step.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn message_sent_just_before_the_step_ends_is_delivered() {
    let (filter, _) = filter();
    let (step, listener) = dial(&filter).await;
    rustix::io::write(&step, b"done").unwrap();
    drop(step);
    let egress = timeout(HANG_TIMEOUT, filter.finish_within(NO_DRAIN_TIMEOUT)).await.unwrap();
    let sent: Vec<_> = egress.reached.iter().map(|row| row.bytes_sent).collect();
    assert_eq!(sent, [4]);

    let mut seen = Vec::new();
    listener.accept().await.unwrap().0.read_to_end(&mut seen).await.unwrap();
    assert_eq!(seen, b"done");
}

#[tokio::test]
async fn download_does_not_hold_the_end_up() {
    let (filter, _) = filter();
    let (mut step, listener) = dial(&filter).await;
    let site = listener.accept().await.unwrap().0;
    step.shutdown().await.unwrap();
    fill(&site, &filter).await;
    timeout(HANG_TIMEOUT, filter.finish_within(NO_DRAIN_TIMEOUT)).await.unwrap();
}

#[tokio::test]
async fn stalled_upload_is_reset_and_does_not_hold_the_end_up() {
    let (filter, _) = filter();
    let (step, listener) = dial(&filter).await;
    let mut site = listener.accept().await.unwrap().0;
    fill(&step, &filter).await;
    drop(step);
    timeout(HANG_TIMEOUT, filter.finish()).await.unwrap();
    assert!(site.read_to_end(&mut Vec::new()).await.is_err(), "a cut upload looks whole");
}

#[tokio::test]
async fn answer_that_reached_the_relay_survives_the_servers_reset() {
    const BYTES: usize = 512 << 10;
    for closes_first in [false, true] {
        let (filter, _) = filter();
        let (mut step, listener) = dial(&filter).await;
        let mut site = listener.accept().await.unwrap().0;
        site.write_all(&vec![0; BYTES]).await.unwrap();
        let received =
            || lock(&filter.state.record).report().reached.pop().map(|r| r.bytes_received);
        while received() != Some(BYTES as u64) {
            yield_now().await;
        }
        if !closes_first {
            sockopt::set_socket_linger(&site, Some(Duration::ZERO)).unwrap();
        }
        drop(site);
        // A client that is still reading may keep writing, as HTTP/2 does with window updates.
        for _ in 0..100 {
            let _ = step.write_all(b"more").await;
            yield_now().await;
        }
        let mut seen = Vec::new();
        let _ = timeout(HANG_TIMEOUT, step.read_to_end(&mut seen)).await.unwrap();
        assert_eq!(seen.len(), BYTES);
    }
}

#[tokio::test]
async fn step_that_only_writes_learns_that_the_server_is_gone() {
    let (filter, _) = filter();
    let (mut step, listener) = dial(&filter).await;
    let site = listener.accept().await.unwrap().0;
    fill(&site, &filter).await;
    fill(&step, &filter).await;
    drop(site);
    // The clock is simulated from here on, so these are not real seconds.
    tokio::time::pause();
    for _ in 0..600 {
        if let Ok(Err(_)) = timeout(Duration::from_secs(1), step.write(&[0; 1 << 16])).await {
            return;
        }
    }
    panic!("the step still waits");
}
