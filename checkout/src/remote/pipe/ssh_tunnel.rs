//! Gives `ssh` a tunnel that the runner has opened through the proxy, so that `ssh` never sees the
//! proxy's credentials.
//!
//! `ssh` closes the descriptors that it inherits, so the tunnel is offered on a loopback port. Any
//! user of the host could connect to that port. So it serves one connection, and only if the kernel
//! says that the runner's own user made it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use sandstep_policy::Endpoint;

const SSH_PORT: u16 = 22;
const THREAD_NAME: &str = "git-ssh-tunnel";
/// The kernel's table of IPv4 TCP sockets, which proc_net(5) describes.
const SOCKET_TABLE: &str = "/proc/self/net/tcp";
const STATE_ESTABLISHED: &str = "01";
const UID_COLUMN: usize = 7;
/// One reading of the table can miss a row, if other sockets come and go meanwhile.
const TABLE_READINGS: usize = 3;

/// Offers `tunnel` for `timeout`, and returns the arguments that make `ssh` use it to reach `server`.
pub(super) fn offer(
    tunnel: TcpStream,
    server: &Endpoint,
    timeout: Duration,
) -> io::Result<Vec<String>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // Without the table every connection would be refused, with no explanation.
    File::open(SOCKET_TABLE)
        .map_err(|error| io::Error::other(format!("{SOCKET_TABLE}: {error}")))?;
    let uid = rustix::process::geteuid().as_raw();
    let port = listener.local_addr()?.port();
    // Nobody waits for this thread. If it fails, `ssh` loses its connection and reports that.
    thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
        let ssh = accept_from_user(listener, uid, timeout)?;
        forward_both_ways(&ssh, &tunnel)
    })?;
    // `ssh` connects to loopback, but must look the host key up under the server's real name.
    let known_hosts_name = match server.port {
        SSH_PORT => server.host.to_string(),
        port => format!("[{}]:{port}", server.host),
    };
    Ok(vec![
        "-oHostName=127.0.0.1".into(),
        "-oCheckHostIP=no".into(),
        format!("-oHostKeyAlias={known_hosts_name}"),
        format!("-p{port}"),
    ])
}

/// Returns the first connection that the user `uid` makes. Anyone else's is closed.
fn accept_from_user(listener: TcpListener, uid: u32, timeout: Duration) -> io::Result<TcpStream> {
    let started = Instant::now();
    let own_address = listener.local_addr()?;
    loop {
        let time_left = timeout.checked_sub(started.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        set_socket_timeout(&listener, Timeout::Recv, Some(time_left))?;
        let (stream, peer) = listener.accept()?;
        let peer_uid = (0..TABLE_READINGS).find_map(|_| socket_owner(peer, own_address));
        if peer_uid == Some(uid) {
            return Ok(stream);
        }
    }
}

/// The user whose socket is connected from `local` to `remote`. The table lists a closed socket as
/// root's, so only an established one counts.
fn socket_owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let wanted =
        format!(": {} {} {STATE_ESTABLISHED} ", table_notation(local)?, table_notation(remote)?);
    let table = BufReader::new(File::open(SOCKET_TABLE).ok()?);
    let row = table.lines().map_while(Result::ok).find(|row| row.contains(&wanted))?;
    row.split_whitespace().nth(UID_COLUMN)?.parse().ok()
}

fn table_notation(address: SocketAddr) -> Option<String> {
    let SocketAddr::V4(address) = address else { return None };
    Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port()))
}

/// When either direction ends, both are shut down, so that neither side can keep the threads alive.
fn forward_both_ways(ssh: &TcpStream, tunnel: &TcpStream) -> io::Result<()> {
    ssh.set_nodelay(true)?;
    // The timeout for silence is on the runner's stream to `ssh`. When it runs out, `ssh` is ended.
    ssh.set_read_timeout(None)?;
    tunnel.set_read_timeout(None)?;
    let forward = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = ssh.shutdown(Shutdown::Both);
        let _ = tunnel.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .name(THREAD_NAME.into())
            .spawn_scoped(scope, || forward(tunnel, ssh))?;
        forward(ssh, tunnel);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::sync::mpsc;

    use super::*;

    const LONG_TIMEOUT: Duration = Duration::from_secs(30);

    fn listener_and_client() -> (TcpListener, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (listener, client)
    }

    fn connected_pair() -> (TcpStream, TcpStream) {
        let (listener, client) = listener_and_client();
        (listener.accept().unwrap().0, client)
    }

    #[test]
    fn only_the_runners_user_gets_the_tunnel() {
        let uid = rustix::process::geteuid().as_raw();
        let (listener, _client) = listener_and_client();
        assert!(accept_from_user(listener, uid + 1, Duration::from_millis(200)).is_err());

        let (listener, closed_client) = listener_and_client();
        drop(closed_client);
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let accepted = accept_from_user(listener, uid, LONG_TIMEOUT).unwrap();
        assert_eq!(accepted.peer_addr().unwrap(), client.local_addr().unwrap());
    }

    #[test]
    fn client_that_stays_does_not_outlast_the_tunnel() {
        let (ssh, mut client) = connected_pair();
        let (tunnel, mut server) = connected_pair();
        let (done, ended) = mpsc::sync_channel(1);
        thread::spawn(move || done.send(forward_both_ways(&ssh, &tunnel)));
        server.write_all(b"last words").unwrap();
        drop(server);
        ended.recv_timeout(LONG_TIMEOUT).unwrap().unwrap();
        let mut received = String::new();
        client.read_to_string(&mut received).unwrap();
        assert_eq!(received, "last words");
    }
}
