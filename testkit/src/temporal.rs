//! Temporal's dev server on loopback, and the programs that talk to it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};

use crate::process::{Server, pid_of, stdout_of};
use crate::reserved_port::ReservedPort;
use crate::wait_for;

/// A dev server that keeps everything in memory.
pub struct Temporal {
    cli: PathBuf,
    port: u16,
    _server: Server,
}

impl Temporal {
    /// Starts one with these dynamic settings, each `KEY=JSON`.
    pub fn start(settings: &[&str]) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/temporal-cli");
        let cli = PathBuf::from(stdout_of(&mut Command::new(script)));
        let reserved = ReservedPort::new();
        let port = reserved.number;
        let mut command = Command::new(&cli);
        command.args(["server", "start-dev", "--headless", "--ip=127.0.0.1", "--log-level=never"]);
        // Or it would ask its makers for the latest version.
        let settings = settings.iter().chain(&["frontend.enableServerVersionCheck=false"]);
        command.args(settings.map(|setting| format!("--dynamic-config-value={setting}")));
        command.arg(format!("--port={port}")).stdout(Stdio::null());
        let server = Self { cli, port, _server: Server::spawn(&mut command) };
        wait_for(|| {
            let answer = server.cli().args(["workflow", "count"]).output().expect("run temporal");
            let stderr = String::from_utf8_lossy(&answer.stderr).into_owned();
            answer.status.success().then_some(()).ok_or(stderr)
        });
        server
    }

    /// Its gRPC port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A command that finds this server, and nothing of the user's own Temporal settings.
    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TEMPORAL_")) {
            command.env_remove(name);
        }
        command.env("TEMPORAL_CONFIG_FILE", "/dev/null");
        command.env("TEMPORAL_ADDRESS", format!("127.0.0.1:{}", self.port));
        command
    }

    /// Temporal's own command.
    pub fn cli(&self) -> Command {
        self.client(&self.cli)
    }
}

/// A program that prints a line once it serves. It is killed when this is dropped.
pub struct Service {
    child: Child,
    /// That line.
    pub greeting: String,
}

impl Service {
    /// Starts it, and waits for the line.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().expect("start the program");
        let line = BufReader::new(child.stdout.take().expect("its stdout")).lines().next();
        let greeting = line.and_then(Result::ok).unwrap_or_default();
        let service = Self { child, greeting };
        assert!(!service.greeting.is_empty(), "{command:?} ended before it served");
        service
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(pid_of(&self.child), signal).expect("signal the program");
    }

    /// Waits for it to exit.
    pub fn wait(mut self) -> ExitStatus {
        wait_for(|| self.child.try_wait().ok().flatten().ok_or("it still runs".into()))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
