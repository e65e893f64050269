//! The `git://` protocol, served by `git daemon`.

use super::{Listener, Remote, git_command};

/// `git daemon` with pushes enabled. Drop it to get a dead server.
pub struct GitDaemon {
    listener: Listener,
}

impl GitDaemon {
    /// Serves `remote`.
    pub fn serve(remote: &Remote) -> Self {
        let root = remote.root().to_owned();
        let listener = Listener::inetd(move || {
            let mut command = git_command(&root);
            command
                .args(["daemon", "--inetd", "--export-all", "--enable=receive-pack"])
                .args(["--informative-errors", "--log-destination=none"])
                .arg(format!("--base-path={}", root.display()));
            command
        });
        Self { listener }
    }

    /// The repository's URL.
    pub fn url(&self) -> String {
        format!("git://127.0.0.1:{}/repo.git", self.listener.port())
    }
}
