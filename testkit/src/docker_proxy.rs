//! A way to take Docker away from one runner without touching the engine.

use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::process::Server;
use crate::{docker, wait_for};

/// A second socket for the engine, which a test can stop and start.
pub struct DockerProxy {
    server: Option<Server>,
    directory: TempDir,
}

impl DockerProxy {
    /// Starts the proxy.
    pub fn start() -> Self {
        let directory = TempDir::new().expect("make a directory");
        let mut proxy = Self { server: None, directory };
        proxy.resume();
        proxy
    }

    /// The value for `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.directory.path().display())
    }

    /// Cuts every connection, and refuses new ones.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Serves again at the same path.
    pub fn resume(&mut self) {
        self.stop();
        let socket = self.directory.path().join("docker.sock");
        self.server = Some(Server::spawn(
            Command::new("socat")
                .arg(format!("UNIX-LISTEN:{},fork,unlink-early,mode=600", socket.display()))
                .arg(format!("UNIX-CONNECT:{}", docker::socket().display()))
                .stderr(Stdio::null()),
        ));
        wait_for(|| UnixStream::connect(&socket).map_err(|error| format!("socat: {error}")));
    }
}
