//! As much of a Redis server as `redis-cli --tls PING` needs.

use std::io::{BufRead, BufReader, Write};

use super::Server;
use crate::git::Authority;

/// Serves on `IP:PORT`, with a certificate for `*.example.com` from `authority`.
pub fn redis_over_tls(address: &str, authority: &Authority) -> Server {
    let tls = authority.acceptor("DNS:*.example.com");
    Server::start_after_first_byte(address, move |stream| {
        let Ok(mut stream) = tls.accept(stream) else { return };
        let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        if lines.any(|line| line == "PING") {
            let _ = stream.write_all(b"+PONG\r\n");
        }
    })
}
