//! A loopback listener that serves each connection on a thread, as inetd would.
//!
//! Binding port 0 here and handing the accepted socket to the real server leaves no moment in
//! which another test could take the port.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

/// Serves a free loopback port until dropped; then the port and every connection are closed.
pub struct Listener {
    port: u16,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    /// Calls `serve` for every connection.
    pub fn start(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind a loopback port");
        let port = socket.local_addr().expect("the bound address").port();
        let stop = Arc::new(AtomicBool::new(false));
        let shared_stop = stop.clone();
        let thread =
            thread::spawn(move || accept_until_stopped(&socket, &shared_stop, Arc::new(serve)));
        Self { port, stop, thread: Some(thread) }
    }

    /// A server that accepts connections and never answers.
    pub fn silent() -> Self {
        Self::start(stay_silent)
    }

    /// Runs a program for every connection, with the socket as its input and output.
    pub(super) fn inetd(program: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self::start(move |stream| run_on_socket(&mut program(), stream))
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }
}

/// A connection that is being served.
struct OpenConnection {
    socket: TcpStream,
    thread: JoinHandle<()>,
}

fn accept_until_stopped(
    listener: &TcpListener,
    stop: &AtomicBool,
    serve: Arc<impl Fn(TcpStream) + Send + Sync + 'static>,
) {
    let mut open: Vec<OpenConnection> = Vec::new();
    for stream in listener.incoming().flatten() {
        if stop.load(Ordering::SeqCst) {
            break;
        }
        open.retain(|connection| !connection.thread.is_finished());
        let _ = stream.set_nodelay(true);
        let Ok(socket) = stream.try_clone() else { continue };
        let Ok(for_serving) = stream.try_clone() else { continue };
        let serve = serve.clone();
        let thread = thread::spawn(move || {
            serve(for_serving);
            // Dropping the socket would not close it, since `open` holds a duplicate.
            let _ = stream.shutdown(Shutdown::Both);
        });
        open.push(OpenConnection { socket, thread });
    }
    for connection in open {
        let _ = connection.socket.shutdown(Shutdown::Both);
    }
}

/// Runs `program` on a connection until it ends.
pub(super) fn run_on_socket(program: &mut Command, stream: TcpStream) {
    let input = OwnedFd::from(stream.try_clone().expect("duplicate the socket"));
    let status = program.stdin(input).stdout(OwnedFd::from(stream)).stderr(Stdio::null()).status();
    status.expect("start the server program");
}

/// Says nothing until the client hangs up.
pub(super) fn stay_silent(mut stream: TcpStream) {
    let _ = std::io::copy(&mut stream, &mut std::io::sink());
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        // Wakes the thread from `accept`.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
