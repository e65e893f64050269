//! What a server receives through the relay, over sockets on loopback, however the step's bytes are
//! cut into pieces.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use fastrand::Rng;
use sandstep_policy::{AddressRange, EgressMode, EgressRules, Host};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::duplex::{Duplex, Server};
use crate::budget::{Budget, SharedBudget};
use crate::inspect::Abort;
use crate::inspect::tls::RETRY_REQUEST_RANDOM;
use crate::record::Traffic;

const GOOD: &str = "GET / HTTP/1.1\r\nHost: a.example\r\n\r\n";
const BAD: &str = "GET / HTTP/1.1\r\nHost: b.example\r\n\r\n";
const POST: &str = "POST / HTTP/1.1\r\nHost: a.example\r\n";

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    near.set_nodelay(true).unwrap();
    (near, listener.accept().await.unwrap().0)
}

/// The step dials a.example and sends `pieces`, and the server sends `answer`. Returns what the server
/// received, and either "passed" or the code of the refusal.
async fn relay_pieces(port: u16, pieces: &[&[u8]], answer: &[u8]) -> (Vec<u8>, &'static str) {
    let loopback = vec![AddressRange::parse("127.0.0.1").unwrap()];
    let entries = vec!["a.example".parse().unwrap()];
    let rules = EgressRules::new(entries, EgressMode::Enforce, loopback);
    let permit = rules.admit_connection(&Host::parse("a.example").unwrap(), port).unwrap();
    let allowed = rules.admit_address(&permit, IpAddr::V4(Ipv4Addr::LOCALHOST), &[]).unwrap();
    let (mut step, client) = socket_pair().await;
    let (socket, mut site) = socket_pair().await;

    let relay = async move {
        let duplex = Duplex {
            client: &client,
            server: &Server { socket, allowed },
            traffic: &Traffic::default(),
            budget: &Budget::new(Arc::new(SharedBudget::new(1024))),
        };
        match duplex.run(|| ()).await {
            Ok(()) => "passed",
            Err(Abort::Policy(refusal)) => refusal.reason.code(),
            Err(Abort::Refused(reason)) => reason.code(),
            Err(Abort::ClientGone | Abort::ServerGone) => "broken",
        }
    };
    let send = async {
        for piece in pieces {
            let _ = step.write_all(piece).await;
            tokio::task::yield_now().await;
        }
        let _ = step.shutdown().await;
    };
    let serve = async move {
        let mut seen = Vec::new();
        let _ = site.write_all(answer).await;
        let _ = site.read_to_end(&mut seen).await;
        seen
    };
    let (ending, (), seen) = tokio::join!(relay, send, serve);
    (seen, ending)
}

/// The outcome must be the same however the bytes are cut up.
async fn expect(port: u16, sent: &[u8], answer: &[u8], seen: &[u8], ending: &str) {
    let mut rng = Rng::with_seed(sent.len() as u64);
    for size in [sent.len(), 1 + sent.len() / 300, rng.usize(1..=sent.len())] {
        let outcome = relay_pieces(port, &sent.chunks(size).collect::<Vec<_>>(), answer).await;
        let shown = sent[..sent.len().min(200)].escape_ascii();
        assert_eq!(outcome.1, ending, "{shown} on {port} in pieces of {size}");
        assert!(outcome.0 == seen, "{shown} gave {}", outcome.0.escape_ascii());
    }
}

async fn expect_text(sent: &str, seen: &str, ending: &str) {
    for port in [80, 8080] {
        expect(port, sent.as_bytes(), b"", seen.as_bytes(), ending).await;
    }
}

#[tokio::test]
async fn honest_requests_pass_unchanged() {
    let large = "x".repeat(3 << 20);
    for request in [
        GOOD.repeat(3),
        format!("{POST}Cookie: {}\r\n\r\n{GOOD}", "x".repeat(40_000)).repeat(2),
        "GET http://A.example.:80/x HTTP/1.0\r\nhost: A.EXAMPLE.:80\r\n\r\n".into(),
        format!("{POST}Content-Length: {}\r\n\r\n{BAD}{GOOD}", BAD.len()),
        format!("{POST}Content-Length: {}\r\n\r\n{large}{GOOD}", large.len()),
        format!("{POST}Transfer-Encoding: chunked\r\n\r\n23\r\n{BAD}\r\n0\r\nSum: 1\r\n\r\n{GOOD}"),
    ] {
        expect_text(&request, &request, "passed").await;
    }
}

#[tokio::test]
async fn request_for_another_host_is_never_sent() {
    let huge = format!("{POST}X: {}\r\n\r\n", "x".repeat(70_000));
    for (request, ending) in [
        (BAD, "name_mismatch"),
        ("GET http://b.example/ HTTP/1.1\r\nHost: a.example\r\n\r\n", "name_mismatch"),
        ("GET / HTTP/1.1\r\nHost: [::1]:80\r\n\r\n", "name_mismatch"),
        ("CONNECT b.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n", "name_mismatch"),
        ("CONNECT a.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n", "unchecked_protocol"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "unchecked_protocol"),
        ("GET / HTTP/1.0\r\n\r\n", "name_missing"),
        ("GET http://b.example/\r\n\r\n", "bad_http"),
        ("GET http://a.example@b.example/ HTTP/1.1\r\nHost: a.example\r\n\r\n", "bad_http"),
        ("GET  /  http/1.1\r\nHost: b.example\r\n\r\n", "bad_http"),
        ("GET / HTTP/1.1\r\nHost: [a.example]\r\n\r\n", "bad_http"),
        ("GET / HTTP/1.1\r\nHost: a.example\0.b.example\r\n\r\n", "bad_http"),
        ("GET / HTTP/1.1\r\nHost: a.example:80@b.example\r\n\r\n", "bad_http"),
        ("GET / HTTP/1.1\r\nHost: ａ.example\r\n\r\n", "bad_http"),
        (&format!("{POST}Host: b.example\r\n\r\n"), "bad_http"),
        (&format!("{POST}Host : b.example\r\n\r\n"), "bad_http"),
        (&format!("{POST} .b.example\r\n\r\n"), "bad_http"),
        (&format!("{POST}X: 1\rHost: b.example\r\n\r\n"), "bad_http"),
        (&format!("{POST}Connection: close, Host\r\n\r\n"), "bad_http"),
        (&format!("{POST}Content-Length: 1\r\nContent-Length: 1\r\n\r\nx"), "bad_http"),
        (&format!("{POST}Content-Length: +1\r\n\r\nx"), "bad_http"),
        (&format!("{POST}Content-Length: 010\r\n\r\nx"), "bad_http"),
        (&format!("{POST}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"), "bad_http"),
        (&format!("{POST}Transfer-Encoding: chunked, identity\r\n\r\n"), "bad_http"),
        (&huge, "bad_http"),
    ] {
        expect_text(request, "", ending).await;
        expect_text(&format!("{GOOD}{request}"), GOOD, ending).await;
    }
}

#[tokio::test]
async fn chunks_have_one_reading() {
    let head = format!("{POST}Transfer-Encoding: chunked\r\n\r\n");
    for (body, seen, ending) in [
        ("01;a=\"b\"\r\nx\r\n0\r\n\r\n", "1\r\nx\r\n0\r\n\r\n", "passed"),
        ("1;\nx\r\n", "", "bad_http"),
        ("\r\n\r\n", "", "bad_http"),
        ("ffffffffffffffff\r\n", "", "bad_http"),
        ("1\r\nxyz0\r\n\r\n", "1\r\nx", "bad_http"),
        ("0\r\nHost: b.example\r\n\r\n", "0\r\n", "bad_http"),
    ] {
        expect_text(&format!("{head}{body}"), &format!("{head}{seen}"), ending).await;
    }
}

#[tokio::test]
async fn only_an_accepted_websocket_ends_the_checks() {
    let offer = |to| format!("GET / HTTP/1.1\r\nHost: a.example\r\nUpgrade: {to}\r\n\r\n");
    let websocket = offer("websocket");
    let yes = "HTTP/1.1 101 \r\n\r\n";
    let no = "HTTP/1.1 200 OK\r\n";
    for (first, answer, seen, ending) in [
        (websocket.clone(), yes, format!("{websocket}{BAD}"), "passed"),
        (websocket.clone(), no, websocket.clone(), "name_mismatch"),
        (format!("{GOOD}{websocket}"), yes, GOOD.repeat(2), "name_mismatch"),
        (offer("h2c"), yes, GOOD.into(), "name_mismatch"),
    ] {
        let sent = format!("{first}{BAD}");
        expect(80, sent.as_bytes(), answer.as_bytes(), seen.as_bytes(), ending).await;
    }
}

#[tokio::test]
async fn other_protocols_pass_untouched_except_on_web_ports() {
    let bulk: Vec<u8> = (0..5 << 20).map(|n: u32| (n % 251) as u8).collect();
    let others: [&[u8]; 7] =
        [b"SSH-2.0-x\r\n", b"GET key\r\n", b"\r\nhello", b"GE", b"\x16", b"\x16\0\0\x01", &bulk];
    for sent in others {
        expect(5432, sent, b"hello", sent, "passed").await;
        for port in [80, 443] {
            expect(port, sent, b"", b"", "unchecked_protocol").await;
        }
    }
}

#[tokio::test]
async fn binary_first_word_is_refused_for_one_reason_however_it_arrives() {
    expect(80, b"ABC\xfd / HTTP/1.1", b"", b"", "unchecked_protocol").await;
}

#[tokio::test]
async fn rare_method_or_blank_lines_do_not_hide_a_request() {
    for request in [BAD.replace("GET", "PROPFIND"), format!("\r\n\r\n{BAD}")] {
        for size in 1..=request.len() {
            let pieces: Vec<_> = request.as_bytes().chunks(size).collect();
            let (seen, ending) = relay_pieces(8080, &pieces, b"").await;
            assert!(ending != "passed" && !seen.trim_ascii_start().contains(&b'\n'), "{size}");
        }
    }
}

/// A ClientHello in records of `size` bytes.
fn hello(name: Option<&str>, size: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let mut extensions = vec![0, 13, 0, 4, 0, 2, 4, 3];
    if let Some(name) = name {
        let entry = [&[0], &sized(name.as_bytes())[..]].concat();
        extensions.extend([&[0, 0], &sized(&sized(&entry))[..]].concat());
    }
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &sized(&extensions)].concat();
    let message = [&[1, 0], &sized(&body)[..]].concat();
    message.chunks(size).flat_map(|part| [&[22, 3, 1], &sized(part)[..]].concat()).collect()
}

#[tokio::test]
async fn client_hello_must_name_the_dialled_host() {
    for (port, size) in [(443, 1000), (443, 5), (8443, 1000)] {
        let good = [hello(Some("A.example"), size), b"anything".into()].concat();
        expect(port, &good, &[0; 43], &good, "passed").await;
        for (sent, ending) in [
            (hello(Some("b.example"), size), "name_mismatch"),
            (hello(None, size), "name_missing"),
            (hello(Some("a.example\0.b.example"), size), "bad_tls"),
            ([&[21, 3, 1, 0, 2, 1, 90], &good[..]].concat(), "bad_tls"),
            (good[..30].into(), "bad_tls"),
        ] {
            expect(port, &sent, b"", b"", ending).await;
        }
    }
}

#[tokio::test]
async fn second_client_hello_is_checked_too() {
    let retry = [&[22, 3, 3, 0, 88, 2, 0, 0, 84, 3, 3][..], &RETRY_REQUEST_RANDOM].concat();
    let first = [hello(Some("a.example"), 1000), vec![20, 3, 3, 0, 1, 1]].concat();
    let [good, bad] =
        ["a.example", "b.example"].map(|name| [first.clone(), hello(Some(name), 1000)].concat());
    expect(443, &good, &retry, &good, "passed").await;
    expect(443, &bad, &retry, &first, "name_mismatch").await;
}

#[tokio::test]
async fn nothing_rides_in_the_record_that_ends_a_client_hello() {
    let [good, bad] = ["a.example", "b.example"].map(|name| hello(Some(name), 1000).split_off(5));
    for rider in [&bad[..], &bad[..2]] {
        let length = (good.len() + rider.len()) as u16;
        let record = [&[22, 3, 1], &length.to_be_bytes()[..], &good, rider].concat();
        expect(443, &record, &[0; 43], b"", "bad_tls").await;
    }
}

#[tokio::test]
async fn odd_blanks_do_not_hide_a_request() {
    for blank in ["\t", "\x0b", "\x0c", "\r"] {
        for line in ["_GET / HTTP/1.1", "GET_/ HTTP/1.1", "GET /_HTTP/1.1", "GET_http://b.example/"]
        {
            let request = format!("{}\r\nHost: b.example\r\n\r\n", line.replace('_', blank));
            for size in [1, 4, request.len()] {
                let pieces: Vec<_> = request.as_bytes().chunks(size).collect();
                let (seen, ending) = relay_pieces(8080, &pieces, b"").await;
                assert!(ending != "passed" && !seen.contains(&b'\n'), "{request:?} by {size}");
            }
        }
    }
}
