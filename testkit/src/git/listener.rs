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
        let (stopped, serve) = (stop.clone(), Arc::new(serve));
        let thread = thread::spawn(move || {
            let mut open: Vec<(TcpStream, JoinHandle<()>)> = Vec::new();
            for stream in socket.incoming().flatten() {
                if stopped.load(Ordering::SeqCst) {
                    break;
                }
                open.retain(|(_, thread)| !thread.is_finished());
                let _ = stream.set_nodelay(true);
                let (Ok(kept), Ok(closer)) = (stream.try_clone(), stream.try_clone()) else {
                    continue;
                };
                let serve = serve.clone();
                let thread = thread::spawn(move || {
                    serve(stream);
                    let _ = closer.shutdown(Shutdown::Both);
                });
                open.push((kept, thread));
            }
            for (stream, _) in open {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
        Self { port, stop, thread: Some(thread) }
    }

    /// A server that accepts connections and never answers.
    pub fn silent() -> Self {
        Self::start(ignore)
    }

    /// Runs a program for every connection, with the socket as its input and output.
    pub(super) fn inetd(program: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self::start(move |stream| attach(&mut program(), stream))
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }
}

/// Runs `program` on a connection until it ends.
pub(super) fn attach(program: &mut Command, stream: TcpStream) {
    let input = OwnedFd::from(stream.try_clone().expect("duplicate the socket"));
    let status = program.stdin(input).stdout(OwnedFd::from(stream)).stderr(Stdio::null()).status();
    status.expect("start the server program");
}

/// Says nothing until the client hangs up.
pub(super) fn ignore(mut stream: TcpStream) {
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
