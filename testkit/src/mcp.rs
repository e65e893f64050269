//! A real MCP server: `mcp/server.py`, on the official Python SDK.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Server, python_with};
use crate::wait_for;

/// It has the read-only tools `find`, `repeat`, `blab` and `nest`, and `post`, which writes. A `text`
/// that starts with `fail` makes `find` or `post` fail, and one with `hold` makes it wait.
pub struct McpServer {
    _process: Server,
    directory: TempDir,
    port: u16,
}

impl McpServer {
    /// The key that the `locked` address requires.
    pub const KEY: &str = "fixture-key-mcp-40d1c7";

    /// Installs its packages if they are missing, and returns the Python that has them.
    pub fn install() -> String {
        python_with("mcp")
    }

    /// Returns once it listens.
    pub fn start() -> Self {
        let here = env!("CARGO_MANIFEST_DIR");
        let python = Self::install();
        let directory = TempDir::new().expect("make a directory");
        let script = format!("{here}/mcp/server.py");
        // Isolated, since a variable that forbids cached bytecode would slow every start.
        let mut command = Command::new(python);
        let process =
            Server::spawn(command.args(["-I", &script]).arg(directory.path()).arg(Self::KEY));
        let port = wait_for(|| {
            let text = fs::read_to_string(directory.path().join("port")).unwrap_or_default();
            text.parse().map_err(|_| "the MCP server has no port".into())
        });
        Self { _process: process, directory, port }
    }

    /// Its address for one mode of the protocol: `events`, `json`, `handshake`, `locked` or `busy`.
    pub fn url(&self, mode: &str) -> String {
        format!("http://127.0.0.1:{}/{mode}/mcp", self.port)
    }

    /// `TOOL TEXT` for each call of `find` or `post` since this was last asked.
    pub fn take_calls(&self) -> Vec<String> {
        let lines = self.calls();
        fs::write(self.directory.path().join("calls"), "").expect("forget the calls");
        lines.lines().map(|line| serde_json::from_str(line).expect("a call")).collect()
    }

    /// The same, once this call is among them.
    #[track_caller]
    pub fn wait_for_call(&self, call: &str) -> Vec<String> {
        wait_for(|| match self.calls() {
            calls if calls.contains(&format!("{call:?}\n")) => Ok(()),
            calls => Err(calls),
        });
        self.take_calls()
    }

    /// Lets every held call go on, now and later.
    pub fn release(&self) {
        fs::write(self.directory.path().join("released"), "").expect("release the calls");
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.directory.path().join("calls")).unwrap_or_default()
    }
}
