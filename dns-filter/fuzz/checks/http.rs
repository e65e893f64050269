//! The input is what a step sends to an HTTP server. hyper stands in for that server.

use std::cell::RefCell;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use sandstep_fuzzing::piece_sizes;

use super::in_memory::{Connection, DIALLED_HOST, block_on, stretch};

const ACCEPTS_WEBSOCKET: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\n";
const DECLINES_WEBSOCKET: &[u8] = b"HTTP/1.1 200 OK\r\n";

/// Panics if hyper finds a request for another host in what the relay forwards. On port 80, it also
/// panics if the outcome depends on how the bytes arrive, or if a second relay would change them.
pub fn check(input: &[u8]) {
    let sent = stretch(input);

    let web = Connection { port: 80, step_sends: &sent, server_sends: ACCEPTS_WEBSOCKET };
    let outcome = web.run_however_cut();
    let mut requests = requests_read_by_hyper(&outcome.server_received);
    if let Some(first) = requests.first()
        && let Some(protocol) = first.headers.get("upgrade")
    {
        assert!(protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        // The server has accepted the WebSocket, so what follows is not HTTP.
        requests.truncate(1);
    }
    assert_all_for_dialled_host(&requests);

    // Rewriting can lengthen a head, so one that was near the limit could fail the second time.
    if !outcome.is_refused && sent == input {
        let again = Connection { step_sends: &outcome.server_received, ..web };
        assert_eq!(again.run(usize::MAX), outcome);
    }

    // On another port, a request with a rare method is checked if its first line arrives whole, and
    // refused if it does not. So each way to cut it is judged by itself.
    let other = Connection { port: 8080, step_sends: &sent, server_sends: DECLINES_WEBSOCKET };
    for size in piece_sizes(&sent).into_iter().chain([usize::MAX]) {
        assert_all_for_dialled_host(&requests_read_by_hyper(&other.run(size).server_received));
    }
}

fn assert_all_for_dialled_host(requests: &[Parts]) {
    for (index, request) in requests.iter().enumerate() {
        assert_ne!(request.method, "CONNECT");
        assert!(index == 0 || !request.headers.contains_key("upgrade"));
        let host_fields: Vec<_> = request.headers.get_all("host").iter().collect();
        assert_eq!(host_fields.len(), 1, "{request:?}");
        assert_is_dialled_host(host_fields[0].to_str().expect("the field is ASCII"));
        if let Some(authority) = request.uri.authority() {
            assert_is_dialled_host(authority.as_str());
        }
    }
}

fn assert_is_dialled_host(authority: &str) {
    let (host, port) = authority.split_once(':').unwrap_or((authority, ""));
    assert!(port.bytes().all(|byte| byte.is_ascii_digit()), "{authority}");
    assert_eq!(host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase(), DIALLED_HOST);
}

/// The head of each request that hyper finds in these bytes, up to its first error.
fn requests_read_by_hyper(bytes: &[u8]) -> Vec<Parts> {
    let requests = RefCell::new(Vec::new());
    let service = service_fn(|request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        requests.borrow_mut().push(head);
        async { body.collect().await.map(|_| Response::new(String::new())) }
    });
    let socket = TokioIo::new(tokio::io::join(bytes, tokio::io::sink()));
    let mut server = http1::Builder::new();
    server.half_close(true).auto_date_header(false);
    let _ = block_on(server.serve_connection(socket, service));
    requests.into_inner()
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz"), "http", check);
}

#[test]
fn hyper_reads_past_a_body_to_the_next_request() {
    let first = "POST / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 2\r\n\r\nhi";
    let second = "GET / HTTP/1.1\r\nHost: b.example\r\n\r\n";
    let requests = requests_read_by_hyper([first, second].concat().as_bytes());
    let hosts: Vec<_> = requests.iter().map(|request| &request.headers["host"]).collect();
    assert_eq!(hosts, ["a.example", "b.example"]);
}
