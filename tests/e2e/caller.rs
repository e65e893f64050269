//! The `sandstep` command as a caller of a site's runner, for tests of what it sends.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sandstep_testkit::stdout_of;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::Site;

pub struct Caller {
    pub home: TempDir,
    pub socket: PathBuf,
}

impl Caller {
    pub fn for_site(site: &Site) -> Self {
        Self { home: TempDir::new().expect("make a directory"), socket: site.runner.socket() }
    }

    pub fn sandstep(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandstep"));
        command.current_dir(&self.home).env_clear().env("HOME", self.home.path()).args(args);
        command
    }

    /// A command that works on the connection `site`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandstep(args);
        command.args(["--connection", "site", "--socket"]).arg(&self.socket);
        command
    }

    /// Runs `nodes` from the first, with these tables as the catalog. The node `end` is added, and
    /// gives what all others did as `result.nodes`.
    pub fn run(&self, mut nodes: Value, tables: &str) -> Command {
        let entry = nodes.as_object().and_then(|nodes| nodes.keys().next()).cloned();
        nodes["end"] = json!({"type": "terminate", "status": "SUCCESS", "result": {"nodes": {"from": "nodes"}}});
        let spec = json!({"schemaVersion": 1, "name": "test", "entry": entry, "nodes": nodes});
        let write =
            |name, text| fs::write(self.home.path().join(name), text).expect("write a file");
        write("spec.json", spec.to_string());
        write("catalog.toml", format!("version = 1\n{tables}"));
        self.command(&["run", "spec.json", "--catalog", "catalog.toml"])
    }
}

#[track_caller]
pub fn printed_json(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command)).expect("JSON")
}
