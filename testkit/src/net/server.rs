//! A TCP server on a chosen address that counts what reaches it.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use nix::sys::socket::{Backlog, listen};

use crate::wait_for;

/// Serves each connection on a thread.
pub struct Server {
    address: SocketAddr,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    opened: AtomicUsize,
    closed: AtomicUsize,
    with_data: AtomicUsize,
}

impl Server {
    /// Listens on `IP:PORT`, and calls `serve` for every connection.
    pub fn start(address: &str, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        Self::listen(address, move |stream, _| serve(stream))
    }

    /// As [`Self::start`], but only once a client has sent a byte; see [`Self::connections_with_data`].
    pub fn start_after_first_byte(
        address: &str,
        serve: impl Fn(TcpStream) + Send + Sync + 'static,
    ) -> Self {
        Self::listen(address, move |stream, counts| {
            if stream.peek(&mut [0]).is_ok_and(|count| count > 0) {
                counts.with_data.fetch_add(1, SeqCst);
                serve(stream);
            }
        })
    }

    fn listen(address: &str, serve: impl Fn(TcpStream, &Counts) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap_or_else(|e| panic!("bind {address}: {e}"));
        // Hundreds of clients may come at once, and one that finds the backlog full waits a second.
        listen(&listener, Backlog::MAXCONN).expect("widen the backlog");
        let address = listener.local_addr().expect("the bound address");
        let counts = Arc::new(Counts::default());
        let serve = Arc::new(serve);
        let server = Self { address, counts: counts.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                counts.opened.fetch_add(1, SeqCst);
                let _ = stream.set_nodelay(true);
                let counts = counts.clone();
                let serve = serve.clone();
                thread::spawn(move || {
                    serve(stream, &counts);
                    counts.closed.fetch_add(1, SeqCst);
                });
            }
        });
        server
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections it has taken.
    pub fn connections(&self) -> usize {
        self.counts.opened.load(SeqCst)
    }

    /// Waits until every connection has ended.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        wait_for(|| {
            if self.counts.closed.load(SeqCst) < self.connections() {
                return Err(format!("{} has open connections", self.address));
            }
            Ok(())
        });
    }

    /// How many connections carried any byte, once all have ended. Only a server that
    /// [`Self::start_after_first_byte`] made counts them.
    #[track_caller]
    pub fn connections_with_data(&self) -> usize {
        self.wait_until_idle();
        self.counts.with_data.load(SeqCst)
    }
}
