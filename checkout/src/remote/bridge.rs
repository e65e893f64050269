//! Hands `ssh` a tunnel that the runner has opened, so that it never sees the proxy's credentials.
//!
//! `ssh` closes the descriptors that it inherits, so the tunnel is offered on a loopback port, for
//! one connection. Whoever else got there first would have only what the server shows anyone.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use sandstep_policy::Endpoint;

const SSH_PORT: u16 = 22;

/// The options that make `ssh` take `tunnel` for `server`. It has `timeout` to do so.
pub(super) fn offer(
    tunnel: TcpStream,
    server: &Endpoint,
    timeout: Duration,
) -> io::Result<Vec<String>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    set_socket_timeout(&listener, Timeout::Recv, Some(timeout))?;
    let port = listener.local_addr()?.port();
    // A failure from here on ends the conversation, which reports it.
    thread::Builder::new().name("git-bridge".into()).spawn(move || join(listener, &tunnel))?;
    let known_as = match server.port {
        SSH_PORT => server.host.to_string(),
        port => format!("[{}]:{port}", server.host),
    };
    let options = ["HostName=127.0.0.1", "CheckHostIP=no", &format!("HostKeyAlias={known_as}")];
    Ok(options.iter().map(|option| format!("-o{option}")).chain([format!("-p{port}")]).collect())
}

fn join(listener: TcpListener, mut tunnel: &TcpStream) -> io::Result<()> {
    let ssh = &listener.accept()?.0;
    drop(listener);
    ssh.set_nodelay(true)?;
    // Silence is timed on the other side of `ssh`, which is ended when that runs out.
    ssh.set_read_timeout(None)?;
    tunnel.set_read_timeout(None)?;
    thread::scope(|scope| {
        thread::Builder::new().name("git-bridge".into()).spawn_scoped(scope, move || {
            let _ = io::copy(&mut { tunnel }, &mut { ssh });
            ssh.shutdown(Shutdown::Write)
        })?;
        let _ = io::copy(&mut { ssh }, &mut tunnel);
        tunnel.shutdown(Shutdown::Both)
    })
}
