//! A stand-in for an API that takes a key: `api/server.mjs`, which describes its routes.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::git::Authority;
use crate::process::{Server, find_program};
use crate::wait_for;

/// It listens on ports 80 and 443, so use it in [`crate::net::isolated`].
pub struct ApiServer {
    _process: Server,
    directory: TempDir,
}

impl ApiServer {
    /// A key for tests to give to the runner.
    pub const KEY: &str = "fixture-Key-9f27c1d4e8b35a60";

    /// Returns once it listens, with a certificate for `*.example.com` from `authority`.
    pub fn start(address: &str, authority: &Authority) -> Self {
        let (certificate, key) = authority.issue("DNS:*.example.com");
        Self::with_certificate(address, &certificate, &key)
    }

    /// The same, with the certificate and the private key in these files.
    pub fn with_certificate(address: &str, certificate: &Path, key: &Path) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let log = directory.path().join("requests");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/api/server.mjs");
        let mut command = Command::new(find_program("node"));
        let process = Server::spawn(command.args([script, address]).args([certificate, key, &log]));
        wait_for(|| log.exists().then_some(()).ok_or("the API server does not listen".into()));
        Self { _process: process, directory }
    }

    /// The requests that arrived whole since this was last asked. Each has `method`, `url`,
    /// `version`, `headers`, the `bytes` of its body, and the start of that as `body`.
    pub fn take_requests(&self) -> Vec<Value> {
        let log = self.directory.path().join("requests");
        let lines = fs::read_to_string(&log).expect("read the requests");
        fs::write(log, "").expect("forget the requests");
        lines.lines().map(|line| serde_json::from_str(line).expect("a request")).collect()
    }

    /// One header of each of those requests, or `-` where it was missing.
    pub fn take_header(&self, name: &str) -> Vec<String> {
        let value = |request: &Value| request["headers"][name].as_str().unwrap_or("-").to_owned();
        self.take_requests().iter().map(value).collect()
    }
}
