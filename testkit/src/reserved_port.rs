//! A loopback port for a server that cannot choose its own, and takes a while to listen.

use std::net::{TcpListener, TcpStream};

/// An open connection keeps the kernel from giving the port to another test. It does not keep a server
/// that sets `SO_REUSEADDR` from listening on it.
pub(crate) struct ReservedPort {
    pub number: u16,
    _both_ends: [TcpStream; 2],
}

impl ReservedPort {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("find a free port");
        let address = listener.local_addr().expect("the bound address");
        let client = TcpStream::connect(address).expect("connect to the port");
        let (server, _peer) = listener.accept().expect("accept that connection");
        Self { number: address.port(), _both_ends: [client, server] }
    }
}
