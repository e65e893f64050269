//! The socket calls and options that the DNS server and the relay use.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long a relayed socket is idle before TCP keepalive probes start.
///
/// Towards the step, a probe tells a socket that was closed from one that was only shut for writing.
/// Towards the server, probes keep a NAT from forgetting the connection, since the step's own probes
/// end at the relay.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

/// Waits for the next connection. An error, such as a lack of descriptors, is temporary, so it only
/// delays the next try.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

/// Sets the options of a relayed connection's socket, on the step's side or on the server's.
///
/// From here until [`allow_orderly_close`], closing the socket sends a reset, even if the runner is
/// killed. Otherwise a step could take a download that was cut short for a complete one, and a
/// server could do the same with an upload.
pub fn configure_for_relay(socket: &TcpStream) -> rustix::io::Result<()> {
    sockopt::set_socket_linger(socket, Some(Duration::ZERO))?;
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_IDLE)?;
    sockopt::set_socket_keepalive(socket, true)
}

/// Makes closing the socket an ordinary end of stream again, in place of a reset.
pub fn allow_orderly_close(socket: &TcpStream) {
    let _ = sockopt::set_socket_linger(socket, None);
}

/// Whether the socket is ready right now. This asks the kernel, because Tokio knows only the last
/// event that it received. It does not wait, and an error counts as ready.
pub fn is_ready(socket: &impl AsFd, wanted: PollFlags) -> bool {
    let ready_count = poll(&mut [PollFd::new(socket.as_fd(), wanted)], PollTimeout::ZERO);
    ready_count != Ok(0)
}
