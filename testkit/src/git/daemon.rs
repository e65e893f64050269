//! The `git://` protocol, served by `git daemon`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::command::git_command;
use super::listener::{Listener, run_on_socket, stay_silent};
use super::remote::Remote;

/// `git daemon` with pushes enabled. Drop it to get a dead server.
pub struct GitDaemon {
    listener: Listener,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    stalled: AtomicBool,
}

impl GitDaemon {
    /// Serves `remote`.
    pub fn serve(remote: &Remote) -> Self {
        let root = remote.root().to_owned();
        let state = Arc::new(State::default());
        let shared = state.clone();
        let listener = Listener::start(move |stream| {
            shared.connections.fetch_add(1, Ordering::SeqCst);
            if shared.stalled.load(Ordering::SeqCst) {
                return stay_silent(stream);
            }
            let mut command = git_command(&root);
            command
                .args(["daemon", "--inetd", "--export-all", "--enable=receive-pack"])
                .args(["--informative-errors", "--log-destination=none"])
                .arg(format!("--base-path={}", root.display()));
            run_on_socket(&mut command, stream);
        });
        Self { listener, state }
    }

    /// How many connections have been made so far.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }

    /// Sets whether new connections are accepted and then never answered.
    pub fn stall(&self, stalled: bool) {
        self.state.stalled.store(stalled, Ordering::SeqCst);
    }

    /// The repository's URL.
    pub fn url(&self) -> String {
        format!("git://127.0.0.1:{}/repo.git", self.listener.port())
    }
}
