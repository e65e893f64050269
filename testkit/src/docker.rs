//! The `docker` command, as a witness that shares no code with the runner.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::process::stdout_of;

/// Runs `docker` and returns what it printed, trimmed. Panics if it fails.
pub fn run(args: &[&str]) -> String {
    stdout_of(Command::new("docker").args(args))
}

/// What `docker KIND inspect NAME` says, or `None` when there is no such object.
pub fn inspect(kind: &str, name: &str) -> Option<Value> {
    let output = Command::new("docker").args([kind, "inspect", name]).output();
    serde_json::from_slice::<Vec<Value>>(&output.expect("run docker").stdout).ok()?.pop()
}

/// The engine's socket.
pub fn socket() -> PathBuf {
    let host = std::env::var("DOCKER_HOST").unwrap_or_default();
    host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock").into()
}

/// The lines that a listing such as `docker ps -q` prints.
pub fn list(args: &[&str]) -> Vec<String> {
    run(args).lines().map(str::to_owned).collect()
}
