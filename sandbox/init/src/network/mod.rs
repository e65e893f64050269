//! Makes every outbound connection of the sandbox arrive at sockets that the runner serves.
//!
//! The sandbox's network namespace has no interface but loopback, so no packet can leave it. That is
//! the security boundary, and it holds even if the rules made here are wrong. Init binds three
//! sockets on loopback, redirects outbound traffic to them, and sends them to the runner. The
//! runner's `dns-filter` crate then opens connections from the host, to allowed names only.

mod addresses;
mod netlink;
mod redirect;
mod route;

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use nix::sys::socket::{Backlog, listen};

use addresses::{DNS_PORT, RELAY_PORT};

/// Returns the DNS UDP socket, the DNS TCP listener and the relay's listener.
pub fn set_up() -> io::Result<[OwnedFd; 3]> {
    route::add().map_err(with_context("cannot add the sandbox's address and route"))?;
    redirect::add().map_err(with_context(
        "cannot add the sandbox's nftables rules; egress needs a kernel with nf_tables, \
         nft_chain_nat and nft_redir",
    ))?;
    bind().map_err(with_context("cannot bind the sandbox's egress sockets"))
}

fn bind() -> io::Result<[OwnedFd; 3]> {
    // If the DNS socket were bound to 0.0.0.0, it would reply from the wrong address.
    let dns_udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))?;
    let dns_tcp = listener(DNS_PORT)?;
    let relay = listener(RELAY_PORT)?;
    Ok([dns_udp.into(), dns_tcp, relay])
}

fn listener(port: u16) -> io::Result<OwnedFd> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    // A connection that overflows the backlog waits a second before it tries again.
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener.into())
}

/// Puts `what` in front of an error's message.
fn with_context(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{what} ({cause})"))
}
