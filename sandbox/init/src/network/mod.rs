//! Makes every outbound connection of the sandbox arrive at sockets that the runner serves.
//!
//! None of this is the boundary. The namespace has no interface but loopback, so without these
//! rules there is no way out at all.

mod netlink;
mod redirect;
mod route;

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use nix::sys::socket::{Backlog, listen};

/// The sandbox's own address, the source of its outbound connections.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Both ports lie above the ephemeral range, and far from those that servers favour.
const DNS_PORT: u16 = 65_053;
const RELAY_PORT: u16 = 65_054;

/// Returns the DNS UDP socket, the DNS TCP listener and the relay's listener.
pub fn set_up() -> io::Result<[OwnedFd; 3]> {
    route::add().map_err(failed("cannot add the sandbox's address and route"))?;
    redirect::add().map_err(failed(
        "cannot add the sandbox's nftables rules; egress needs a kernel with nf_tables, \
         nft_chain_nat and nft_redir",
    ))?;
    bind().map_err(failed("cannot bind the sandbox's egress sockets"))
}

fn bind() -> io::Result<[OwnedFd; 3]> {
    // Bound to 0.0.0.0, the DNS socket would reply from the wrong address.
    let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))?;
    Ok([dns.into(), listener(DNS_PORT)?, listener(RELAY_PORT)?])
}

fn listener(port: u16) -> io::Result<OwnedFd> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    // A connection that overflows the backlog waits a second before it tries again.
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener.into())
}

fn failed(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{what} ({cause})"))
}
