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
    inspect_all(kind, &[name.to_owned()]).pop()
}

/// What `docker KIND inspect` says of those of `names` that exist.
pub fn inspect_all(kind: &str, names: &[String]) -> Vec<Value> {
    if names.is_empty() {
        return Vec::new();
    }
    let output = Command::new("docker").args([kind, "inspect"]).args(names).output();
    serde_json::from_slice(&output.expect("run docker").stdout).unwrap_or_default()
}

/// How many processes a container has, or `None` when it does not run.
pub fn process_count(container: &str) -> Option<usize> {
    let output = Command::new("docker").args(["top", container]).output().expect("run docker");
    if !output.status.success() {
        return None;
    }
    let rows_below_heading = String::from_utf8_lossy(&output.stdout).lines().skip(1).count();
    Some(rows_below_heading)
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
