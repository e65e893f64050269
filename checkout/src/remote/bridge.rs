//! Hands `ssh` a tunnel that the runner has opened, so that it never sees the proxy's credentials.
//!
//! `ssh` closes the descriptors that it inherits, so the tunnel is offered on a loopback port, for
//! one connection by the runner's own user.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use sandstep_policy::Endpoint;

const SSH_PORT: u16 = 22;
const SOCKETS: &str = "/proc/self/net/tcp";
/// The kernel can pass over a row while other sockets come and go.
const READINGS: usize = 3;

/// The options that make `ssh` take `tunnel` for `server`. It has `timeout` to do so.
pub(super) fn offer(
    tunnel: TcpStream,
    server: &Endpoint,
    timeout: Duration,
) -> io::Result<Vec<String>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    File::open(SOCKETS).map_err(|error| io::Error::other(format!("{SOCKETS}: {error}")))?;
    let user = rustix::process::geteuid().as_raw();
    let port = listener.local_addr()?.port();
    // A failure from here on ends the conversation, which reports it.
    thread::Builder::new()
        .name("git-bridge".into())
        .spawn(move || join(&accept_from(listener, user, timeout)?, &tunnel))?;
    let known_as = match server.port {
        SSH_PORT => server.host.to_string(),
        port => format!("[{}]:{port}", server.host),
    };
    let options = ["HostName=127.0.0.1", "CheckHostIP=no", &format!("HostKeyAlias={known_as}")];
    Ok(options.iter().map(|option| format!("-o{option}")).chain([format!("-p{port}")]).collect())
}

/// The first connection that `user` makes. Anyone else's is closed.
fn accept_from(listener: TcpListener, user: u32, timeout: Duration) -> io::Result<TcpStream> {
    let (start, here) = (Instant::now(), listener.local_addr()?);
    loop {
        let left = timeout.checked_sub(start.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        set_socket_timeout(&listener, Timeout::Recv, Some(left))?;
        let (stream, peer) = listener.accept()?;
        if (0..READINGS).find_map(|_| owner(peer, here)) == Some(user) {
            return Ok(stream);
        }
    }
}

/// Whose socket is connected from `from` to `to`. One that was closed is listed as root's, so only
/// an established one counts.
fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let [from, to] = [from, to].map(|address| match address {
        SocketAddr::V4(v4) => {
            Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(v4.ip().octets()), v4.port()))
        }
        SocketAddr::V6(_) => None,
    });
    let established = format!(": {} {} 01 ", from?, to?);
    let mut rows = BufReader::new(File::open(SOCKETS).ok()?).lines().map_while(Result::ok);
    rows.find(|row| row.contains(&established))?.split_whitespace().nth(7)?.parse().ok()
}

/// The end of either direction ends both, so that neither side can keep the threads.
fn join(ssh: &TcpStream, tunnel: &TcpStream) -> io::Result<()> {
    ssh.set_nodelay(true)?;
    // Silence is timed on the other side of `ssh`, which is ended when that runs out.
    ssh.set_read_timeout(None)?;
    tunnel.set_read_timeout(None)?;
    let carry = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = (ssh.shutdown(Shutdown::Both), tunnel.shutdown(Shutdown::Both));
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .name("git-bridge".into())
            .spawn_scoped(scope, || carry(tunnel, ssh))?;
        carry(ssh, tunnel);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::sync::mpsc;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn dialled() -> (TcpListener, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (listener, client)
    }

    #[test]
    fn only_the_runners_user_gets_the_tunnel() {
        let user = rustix::process::geteuid().as_raw();
        let (listener, _client) = dialled();
        assert!(accept_from(listener, user + 1, Duration::from_millis(200)).is_err());

        let (listener, gone) = dialled();
        drop(gone);
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let taken = accept_from(listener, user, PATIENCE).unwrap();
        assert_eq!(taken.peer_addr().unwrap(), client.local_addr().unwrap());
    }

    #[test]
    fn client_that_stays_does_not_outlast_the_tunnel() {
        let pair = |(listener, client): (TcpListener, _)| (listener.accept().unwrap().0, client);
        let ((ssh, mut client), (tunnel, mut server)) = (pair(dialled()), pair(dialled()));
        let (done, ended) = mpsc::sync_channel(1);
        thread::spawn(move || done.send(join(&ssh, &tunnel)));
        server.write_all(b"last words").unwrap();
        drop(server);
        ended.recv_timeout(PATIENCE).unwrap().unwrap();
        let mut heard = String::new();
        client.read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "last words");
    }
}
